"""Measures cuhost against its peers. docs/performance.md gives the method and the latest figures."""

import argparse
import subprocess
import tempfile
from pathlib import Path

from bench import footprint, storm, train

GPU_PARTS = ["storm", "train", "python", "memory", "size"]


def describe_machine() -> None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    print(subprocess.check_output(query, text=True).strip(), cpu.split(": ")[1], sep="; ")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(GPU_PARTS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each tracer gets (default: 7)")
    parser.add_argument("--copies", type=int, default=4, help="training processes per tracer (default: 4)")
    parser.add_argument("--without", action="append", default=[], metavar="TRACER", help="leave a tracer out")
    args = parser.parse_args()

    def chosen(tracers: list[str]) -> list[str]:
        return [tracer for tracer in tracers if tracer == "bare" or tracer not in args.without]

    describe_machine()
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        folder = Path(name)
        parts = {
            "storm": lambda: storm.measure(chosen(storm.TRACERS), args.rounds, folder).print(),
            "train": lambda: train.measure(chosen(train.TRACERS), args.rounds, args.copies, folder).print(),
            "python": lambda: train.measure(chosen(train.PYTHON_OPTIONS), args.rounds, args.copies, folder).print(),
            "memory": lambda: footprint.memory(folder),
            "size": lambda: footprint.recording_size(folder),
        }
        if unknown := set(args.parts) - set(parts):
            parser.error(f"no part is named {', '.join(unknown)}")
        for part in args.parts or parts:
            parts[part]()


main()
