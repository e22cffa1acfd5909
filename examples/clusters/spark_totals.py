"""Sums GPU time by kernel with Spark in local mode, and checks the sums against kernel_stats.

Needs Java and `pip install pyspark`. docs/guide/clusters.md gives the commands that make its inputs.
"""

import argparse
import json
from pathlib import Path

from pyspark.sql import SparkSession

TOTALS = "SELECT name, count(*) AS calls, coalesce(sum(duration), 0) AS total_ns FROM kernel GROUP BY name"
BY_RANK = """
SELECT rank, count(*) AS kernels, sum(duration) AS gpu_ns,
       sum(duration) FILTER (WHERE array_contains(scope, 'backward')) AS backward_ns
FROM kernel GROUP BY rank ORDER BY rank
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path, help="the folder that `cuhost export` wrote")
    parser.add_argument("report", type=Path, help="the JSON report of `cuhost replay` on the same files")
    args = parser.parse_args()

    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    spark = builder.config("spark.driver.host", "127.0.0.1").getOrCreate()
    spark.read.parquet(str(args.export / "kernel")).createTempView("kernel")
    spark.sql(BY_RANK).show()

    totals = {row.name: (row.calls, row.total_ns) for row in spark.sql(TOTALS).collect()}
    rows = json.loads(args.report.read_text())["plugins"][0]["tables"][0]["rows"]
    if totals != {row["name"]: (row["calls"], row["total_ns"]) for row in rows}:
        raise SystemExit("Spark's totals differ from kernel_stats's")
    print(f"Spark {spark.version} and kernel_stats agree on {len(totals)} kernels")


if __name__ == "__main__":
    main()
