"""Explains jobs of more and more ranks, checks every rank's figures, and gives cuhost's time and memory.

Each rank is a file with 10 steps, of 99 kernels and an all-reduce. Rank 5 idles for 20 ms of each step, and the others
wait for it. Plugins are always built with optimisation, so their figures hold for a debug build of cuhost too.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from bench.figures import number, print_table
from bench.tracers import CUHOST
from support.binary import Report
from support.late_rank import LateRankJob

MIB = 1 << 20


def measure(job: LateRankJob) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        job.write(Path(folder))
        report = Report(subprocess.check_output([CUHOST, "explain", folder, "--format", "json"], text=True), None)
    if job.figures_in(report) != job.true_figures():
        raise SystemExit(f"bench: a wrong answer for {job.ranks} ranks: {json.dumps(report['findings'])}")

    kernels = report["run"]["events"]["kernel"]
    cost = report["run"]["cost"]
    plugins_ns = sum(plugin["time_ns"] for plugin in cost["plugins"])
    plugins_bytes = sum(plugin["memory_bytes"] for plugin in cost["plugins"])
    figures = [cost["wall_ns"] / kernels, plugins_ns / kernels, cost["peak_memory_bytes"] / MIB, plugins_bytes / MIB]
    return [f"{job.ranks:,}", f"{kernels:,}", *map(number, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.explain_ranks", description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[64, 512, 4096], help="default: 64, 512 and 4096")
    parser.add_argument("--steps", type=int, default=10, help="for each rank (default: 10)")
    parser.add_argument("--kernels", type=int, default=99, help="in a step, before its all-reduce (default: 99)")
    args = parser.parse_args()
    rows = [measure(LateRankJob(ranks, args.steps, args.kernels)) for ranks in sorted(args.ranks)]
    columns = ["ranks", "kernels", "cuhost, ns a kernel", "plugins, ns a kernel", "cuhost, MiB", "plugins, MiB"]
    print_table("explain", columns, rows)


if __name__ == "__main__":
    main()
