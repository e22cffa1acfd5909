"""A plugin ten times slower than the producer, beside kernel_stats. Needs no GPU.

Arguments: the `producers` example and unruly.wasm.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.figures import number, print_table
from bench.tracers import CUHOST

RATE = 5_000_000
# More than ten: the calibration overestimates what a round costs by up to 15%.
SLOWDOWN = 12


def run(producers: str, seconds: int, plugins: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives what the app printed, and the report."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        options = ["--plugin", "kernel_stats", *plugins, "--format", "json", "--output", str(report)]
        app = [producers, f"--rate={RATE}", f"--seconds={seconds}", "--processes=4"]
        done = subprocess.run([CUHOST, *options, "--", *app], stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout), json.loads(report.read_text())


def main() -> None:
    producers, unruly = sys.argv[1:]

    def slow(effort: int) -> list[str]:
        return ["--plugin", unruly, "--opt", f"effort={effort}"]

    cost = run(producers, 1, slow(1000))[1]["run"]["cost"]["plugins"][1]
    effort = round(1000 * SLOWDOWN * 1e9 / RATE / (cost["time_ns"] / cost["events"]))
    rows = []
    for seconds, plugins in [(4, []), (1, slow(effort)), (4, slow(effort))]:
        app, report = run(producers, seconds, plugins)
        cost = report["run"]["cost"]
        fast, *slower = cost["plugins"]
        figures = [app["seconds"], fast["time_ns"] / fast["events"], cost["peak_memory_bytes"] / 1e6]
        row = [f"{app['kernels']:,}", f"{report['run']['lost_events']:,}", *map(number, figures), "-", "-", "-"]
        for plugin in slower:
            row[-3:] = [f"{plugin['events']:,}", number(plugin["time_ns"] / 1e9), number(plugin["spooled_bytes"] / 1e6)]
        rows.append(row)
    heading = ["kernels", "lost", "app, s", "kernel_stats, ns each", "peak, MB", "slow: got", "took, s", "spooled, MB"]
    print_table("a slow plugin beside kernel_stats", heading, rows)


if __name__ == "__main__":
    main()
