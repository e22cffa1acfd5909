"""How fast cuhost takes in kernels from synthetic producers, and how its memory and exit delay grow. Needs no GPU."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.figures import number, print_table
from bench.tracers import CUHOST, STATS

# Kernels a second over all processes, seconds, and processes.
RUNS = [
    (10_000, 1, 1),
    (2_000_000, 5, 1),
    (8_000_000, 1, 8),
    (8_000_000, 10, 8),
    (12_000_000, 2, 8),
]


def measure(producers: str, rate: int, seconds: int, processes: int, report: Path) -> list[str]:
    options = [*STATS, "--format", "json", "--output", str(report)]
    app = [producers, f"--rate={rate}", f"--seconds={seconds}", f"--processes={processes}"]
    with subprocess.Popen([CUHOST, *options, "--", *app], stdout=subprocess.PIPE) as cuhost:
        assert cuhost.stdout
        sent = json.loads(cuhost.stdout.readline())
        app_ended = time.monotonic()
    exit_delay = time.monotonic() - app_ended
    result = json.loads(report.read_text())
    delivered = sum(row["calls"] for row in result["plugins"][0]["tables"][0]["rows"])
    figures = [
        delivered / (sent["seconds"] + exit_delay) / 1e6,
        exit_delay * 1e3,
        result["run"]["cost"]["peak_memory_bytes"] / 1e6,
    ]
    counts = [processes, rate, sent["kernels"], sent["kernels"] - delivered]
    return [*(f"{count:,}" for count in counts), *map(number, figures)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(sys.argv[1], *run, Path(folder, "report.json")) for run in RUNS]
    heading = ["processes", "offered per s", "kernels", "lost", "taken, M/s", "exit delay, ms", "peak memory, MB"]
    print_table("live ingest, with kernel_stats and nvtx_stats", heading, rows)


if __name__ == "__main__":
    main()
