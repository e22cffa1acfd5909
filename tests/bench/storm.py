"""Whole runs of launch_storm, report included, under each tracer in turn."""

import json
import random
import re
import sys
import time
from collections import defaultdict
from pathlib import Path

from bench.figures import Round, Samples
from bench.tracers import APP_CORES, Traced, launch_storm, pinned

KERNELS = 202_500


def measure(tracers: list[str], rounds: int, folder: Path) -> dict[str, Samples]:
    figures: dict[str, Samples] = defaultdict(Samples)
    app = pinned(APP_CORES, [launch_storm()])
    runs = [Traced(tracer, app, folder / f"storm-{tracer}") for tracer in tracers]
    for run in runs:
        run.command()  # Builds the null client, outside the timing.
    if "cuhost" in tracers:
        Traced("cuhost", ["true"], folder / "warm-up").start().wait()  # Fills the cache of compiled plugins.
    order = random.Random(0)
    for _ in range(rounds):
        played: dict[str, Round] = defaultdict(lambda: dict.fromkeys(tracers, 0.0))
        for run in order.sample(runs, len(runs)):
            start = time.perf_counter()
            run.start().wait()
            wall_ms = (time.perf_counter() - start) * 1e3
            line = re.search(r'\{"launch_ns.*\}', run.output()) or sys.exit(f"bench: {run.tracer}:\n{run.output()}")
            if run.tracer == "cuhost" and run.kernels() != KERNELS:
                sys.exit(f"bench: cuhost reported {run.kernels()} kernels of {KERNELS}")
            for name, value in (json.loads(line[0]) | {"whole_run_ms": wall_ms}).items():
                played[name][run.tracer] = value
            if run.tracer == "nsys":
                time.sleep(0.5)  # Its helper processes may outlive it.
        for name, values in played.items():
            figures[name].sets.append([values])
    return figures
