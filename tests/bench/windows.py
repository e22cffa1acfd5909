"""Checks that capture windows take linear time and flat memory, live and on replay. Needs no GPU.

The live runs use the stand-in driver, and are recorded. Each size is ten times the one before. Only the two largest
are compared, because a short run ends before a backlog has filled cuhost's queues, whose size is limited.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from bench.figures import number, print_table
from bench.tracers import CUHOST
from support.standin_fixture import Standin

# Quadratic time would make each window ten times as slow at the next size. These leave room for noise.
ALLOWED_TIME_GROWTH = 2
ALLOWED_MEMORY_GROWTH = 1.25


@dataclass(frozen=True)
class Cost:
    windows: int
    seconds: float
    peak_bytes: int

    def seconds_per_window(self) -> float:
        return self.seconds / self.windows


def measure(arguments: list[str], windows: int, kernels: int, environment: dict[str, str]) -> Cost:
    """A live run prints a report for each window, so the reports are read a line at a time and not kept."""
    counted = 0
    peak_bytes = 0
    began = time.perf_counter()
    with subprocess.Popen([CUHOST, *arguments], stdout=subprocess.PIPE, text=True, env=environment) as cuhost:
        assert cuhost.stdout
        for line in cuhost.stdout:
            for key, value in re.findall(r'"(calls|peak_memory_bytes)": ?(\d+)', line):
                if key == "calls":
                    counted += int(value)
                else:
                    peak_bytes = max(peak_bytes, int(value))
    seconds = time.perf_counter() - began
    if cuhost.returncode != 0 or counted != kernels:
        raise SystemExit(f"bench: {arguments} exited with {cuhost.returncode}, with {counted} of {kernels} kernels")
    return Cost(windows, seconds, peak_bytes)


def measure_size(windows: int, folder: Path) -> dict[str, Cost]:
    """Each window holds one kernel, and another is launched between the windows."""
    standin = Standin("13.0")
    environment = os.environ | standin.env
    recording = str(folder / f"{windows}.cuhost")
    script = f"init; repeat {windows} {{ profiler start; kernel inside; sync; profiler stop; kernel outside }}; sync"
    live = ["--capture-range", "cuda", "--output", "/dev/stdout", "--format", "json", *standin.arguments(script)]
    replay = ["replay", "--format", "json", recording]
    costs = {"live": measure(["--record", recording, *live], windows, windows, environment)}
    costs["replay"] = measure(replay, windows, windows, environment)
    costs["replay, the last window"] = measure([*replay, "--window", str(windows)], windows, 1, environment)
    second = str(folder / f"{windows}-second.cuhost")
    measure(["--record", second, *live], windows, windows, environment)
    costs["replay, two files merged"] = measure([*replay, second], windows, 2 * windows, environment)
    return costs


def problems(smaller: Cost, larger: Cost) -> list[str]:
    found = []
    if larger.seconds_per_window() > ALLOWED_TIME_GROWTH * smaller.seconds_per_window():
        found.append("time is not linear")
    if larger.peak_bytes > ALLOWED_MEMORY_GROWTH * smaller.peak_bytes:
        found.append("memory is not flat")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.windows", description=__doc__)
    parser.add_argument("--windows", type=int, default=100_000, help="the largest size (default: 100000)")
    args = parser.parse_args()
    if args.windows < 100:
        parser.error("--windows must be at least 100")

    costs: dict[str, list[Cost]] = defaultdict(list)
    with tempfile.TemporaryDirectory(prefix="bench") as folder:
        # This run compiles the plugin, which takes time and memory that later ones don't.
        measure_size(1, Path(folder))
        for windows in (args.windows // 100, args.windows // 10, args.windows):
            for case, cost in measure_size(windows, Path(folder)).items():
                costs[case].append(cost)

    rows = []
    failed = False
    for case, sizes in costs.items():
        found = problems(sizes[-2], sizes[-1])
        failed = failed or bool(found)
        for cost in sizes:
            figures = [cost.seconds, cost.seconds_per_window() * 1e6, cost.peak_bytes / 1e6]
            outcome = ", ".join(found) if cost is sizes[-1] else ""
            rows.append([case, f"{cost.windows:,}", *map(number, figures), outcome])
    print_table("capture windows", ["case", "windows", "time, s", "µs a window", "peak memory, MB", "problems"], rows)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
