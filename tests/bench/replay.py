"""Times a replay through kernel_stats against DuckDB's same query on the same rows as Parquet, on one core.

cuhost is timed as a whole process. DuckDB is timed inside this one, already started, on the files that
`cuhost export` writes and on a copy that it wrote itself, with only the columns that the query reads.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from bench.figures import number, print_table
from bench.tracers import CORES, CUHOST, PYTHON, WORKLOADS, launch_storm

QUERY = """
SELECT name, count(*), sum(duration), avg(duration), min(duration), max(duration), stddev_pop(duration),
       {quantile}(duration, [0.5, 0.95, 0.99])
FROM (SELECT name, "end" - start AS duration FROM read_parquet($files)) GROUP BY name
"""


def record_workloads(folder: Path) -> list[Path]:
    commands = {
        folder / "launch_storm.cuhost": [launch_storm(), "25"],
        folder / "train_step.cuhost": [PYTHON, str(WORKLOADS / "train_step.py"), "--steps", "2000"],
    }
    for path, command in commands.items():
        subprocess.run([CUHOST, "--record", path, "--", *command], check=True, capture_output=True)
    return list(commands)


def replay(recording: Path) -> list[tuple[Any, ...]]:
    report = json.loads(subprocess.check_output([CUHOST, "replay", recording, "--format", "json"]))
    return [(row["name"], row["calls"], row["total_ns"]) for row in report["plugins"][0]["tables"][0]["rows"]]


def query(database: duckdb.DuckDBPyConnection, quantile: str, files: str) -> list[tuple[Any, ...]]:
    return database.execute(QUERY.format(quantile=quantile), {"files": files}).fetchall()


def measure(recording: Path, folder: Path, rounds: int) -> None:
    subprocess.run([CUHOST, "export", recording, "--output", folder], check=True, capture_output=True)
    exported, own = str(folder / "kernel/*/*.parquet"), str(folder / "own.parquet")
    database = duckdb.connect(config={"threads": 1})
    database.read_parquet(exported).select('name, start, "end"').write_parquet(own)

    contestants: dict[str, Callable[[], list[tuple[Any, ...]]]] = {"cuhost replay": partial(replay, recording)}
    for quantile in ("quantile_disc", "approx_quantile"):
        for name, files in (("the export", exported), ("its own file", own)):
            contestants[f"DuckDB, {quantile}, {name}"] = partial(query, database, quantile, files)

    expected = sorted(replay(recording))
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, run in contestants.items():
            start = time.perf_counter()
            rows = run()
            seconds[name].append(time.perf_counter() - start)
            if sorted(row[:3] for row in rows) != expected:
                raise SystemExit(f"bench: {name} gave other totals")

    ours = statistics.median(seconds["cuhost replay"])
    lines = [
        [
            name,
            number(statistics.median(times) * 1e3),
            f"{number(min(times) * 1e3)} to {number(max(times) * 1e3)}",
            number(statistics.median(times) / ours),
        ]
        for name, times in seconds.items()
    ]
    title = f"{recording.name}: {sum(row[1] for row in expected):,} kernels, DuckDB {duckdb.__version__}"
    print_table(title, ["", "median, ms", "range", "times cuhost's"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.replay", description=__doc__)
    parser.add_argument("recordings", nargs="*", type=Path, help="default: record two workloads on the GPU")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each contestant gets (default: 5)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        recordings = args.recordings or record_workloads(Path(name))
        os.sched_setaffinity(0, CORES[-1:])
        for place, recording in enumerate(recordings):
            measure(recording, Path(name) / str(place), args.rounds)


if __name__ == "__main__":
    main()
