"""Times diagnose, timeline and `cuhost export` beside kernel_stats, on a training run and on one ten times as long.

A figure is the CPU time of the whole command on one core, in user space and in the system. The longer run is also
given every core, and then timed by the clock. Runs of other shapes follow, at the longer size. Needs no GPU.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import shapes
from bench.figures import number, print_table
from bench.tracers import CORES, CUHOST

TARGETS = {"diagnose": 5e6, "timeline": 2e6, "export": 2e6}
"""In kernels a second."""
ANALYSES = ["kernel_stats", *TARGETS]
RATE = "million kernels a second"


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    elapsed_seconds: float
    peak_bytes: int


Round = dict[str, Usage]
"""One run of each analysis."""


@dataclass(frozen=True)
class Recording:
    path: Path
    kernels: int


def record(cuhost: Path, shape: str, kernels: int, folder: Path) -> Recording:
    text, exact_kernels = shapes.scenario(shape, kernels)
    scenario = folder / f"{shape}.scenario"
    scenario.write_text(text)
    path = folder / f"{shape}_{kernels}.cuhost"
    subprocess.run([cuhost, "replay", scenario, "--record", path], check=True, capture_output=True)
    return Recording(path, exact_kernels)


def check(analysis: str, recording: Recording, is_whole: bool) -> None:
    """A command that skipped some kernels would look quick."""
    if not is_whole:
        raise SystemExit(f"bench: {analysis} did not get through all {recording.kernels:,} kernels")


def run(cuhost: Path, analysis: str, recording: Recording) -> Usage:
    output = recording.path.with_name("output")
    arguments: list[str | Path] = ["export", recording.path, "--output", output]
    if analysis != "export":
        arguments = ["replay", recording.path, "--plugin", analysis, "--output-dir", output, "--format", "json"]
    with tempfile.TemporaryFile("w+") as printed:
        began = time.perf_counter()
        process = subprocess.Popen([cuhost, *arguments], stdout=printed, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, process.args)
        printed.seek(0)
        text = printed.read()
    shutil.rmtree(output, ignore_errors=True)

    if analysis == "export":
        check(analysis, recording, bool(re.search(rf"^ *{recording.kernels} .*/kernel$", text, re.MULTILINE)))
        # An export has no report. The system's figure is never less than this process's own peak.
        peak_bytes = usage.ru_maxrss * 1024
    else:
        report = json.loads(text)
        has_all_kernels = report["run"]["events"]["kernel"] == recording.kernels
        check(analysis, recording, has_all_kernels and report["plugins"][0]["status"] == "ok")
        peak_bytes = report["run"]["cost"]["peak_memory_bytes"]
    return Usage(usage.ru_utime + usage.ru_stime, elapsed, peak_bytes)


def play(cuhost: Path, recording: Recording, cores: list[int], count: int) -> list[Round]:
    # The commands inherit this.
    os.sched_setaffinity(0, cores)
    return [{analysis: run(cuhost, analysis, recording) for analysis in ANALYSES} for _ in range(count)]


def one_core_row(analysis: str, kernels: int, rounds: list[Round]) -> list[str]:
    own = [played[analysis] for played in rounds]
    cpu_seconds = statistics.median(usage.cpu_seconds for usage in own)
    ratio = statistics.median(played[analysis].cpu_seconds / played["kernel_stats"].cpu_seconds for played in rounds)
    peak_megabytes = statistics.median(usage.peak_bytes for usage in own) / 1e6
    rate = kernels / cpu_seconds
    outcome = ""
    if analysis in TARGETS:
        outcome = f"{TARGETS[analysis] / 1e6:g}: {'met' if rate >= TARGETS[analysis] else 'missed'}"
    figures = [cpu_seconds, rate / 1e6, ratio, peak_megabytes]
    return [analysis, f"{kernels:,}", *map(number, figures), outcome]


def all_cores_row(analysis: str, kernels: int, rounds: list[Round]) -> list[str]:
    own = [played[analysis] for played in rounds]
    elapsed_seconds = statistics.median(usage.elapsed_seconds for usage in own)
    busy_cores = statistics.median(usage.cpu_seconds / usage.elapsed_seconds for usage in own)
    figures = [elapsed_seconds, kernels / elapsed_seconds / 1e6, busy_cores]
    return [analysis, f"{kernels:,}", *map(number, figures)]


def shape_row(shape: str, kernels: int, rounds: list[Round]) -> list[str]:
    seconds = [statistics.median(played[analysis].cpu_seconds for played in rounds) for analysis in ANALYSES]
    peak_bytes = max(usage.peak_bytes for played in rounds for usage in played.values())
    return [shape, *(number(kernels / each / 1e6) for each in seconds), number(peak_bytes / 1e6)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.analyses", description=__doc__)
    parser.add_argument("--cuhost", type=Path, default=CUHOST, help="the binary (default: the release build)")
    parser.add_argument("--kernels", type=int, default=260_000, help="of the shorter run (default: 260,000)")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each analysis gets (default: 3)")
    args = parser.parse_args()
    rows: list[list[str]] = []
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        sizes = (args.kernels, 10 * args.kernels)
        shorter, longer = (record(args.cuhost, "training", size, Path(name)) for size in sizes)
        # Compiling the plugins is left out of the rounds.
        play(args.cuhost, shorter, CORES, 1)
        on_one_core = {each: play(args.cuhost, each, CORES[-1:], args.rounds) for each in (shorter, longer)}
        for recording, rounds in on_one_core.items():
            rows.extend(one_core_row(analysis, recording.kernels, rounds) for analysis in ANALYSES)
        header = ["analysis", "kernels", "CPU time, s", RATE, "times kernel_stats's", "peak, MB", "target"]
        print_table("the heavy analyses, on one core", header, rows)

        rounds = play(args.cuhost, longer, CORES, args.rounds)
        rows = [all_cores_row(analysis, longer.kernels, rounds) for analysis in ANALYSES]
        print_table(f"the same, on {len(CORES)} cores", ["analysis", "kernels", "elapsed, s", RATE, "busy cores"], rows)

        rows = [shape_row("training", longer.kernels, on_one_core[longer])]
        for shape in shapes.SHAPES:
            if shape != "training":
                recording = record(args.cuhost, shape, longer.kernels, Path(name))
                rounds = play(args.cuhost, recording, CORES[-1:], args.rounds)
                rows.append(shape_row(shape, recording.kernels, rounds))
        print_table(f"{RATE} by the run's shape, on one core", ["shape", *ANALYSES, "highest peak, MB"], rows)


if __name__ == "__main__":
    main()
