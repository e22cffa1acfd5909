"""Compares the live ingest and the replay of two builds of cuhost, in alternating rounds. Needs no GPU.

Each build comes with its own `producers` example, because the collector's protocol is private to a build.
"""

import argparse
import json
import os
import shlex
import signal
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from bench.figures import Estimate, Round, Samples, number, print_table
from bench.targets import verdict
from bench.tracers import CORES, STATS

ALLOWED_RATIO = 1.05
MIN_ROUNDS = 3
RECORDED_SECONDS = 2
MEMORY = "peak memory, MB"

Figures = dict[str, float]
"""What one run measured, by the name of each measure. Lower is better for all of them."""


@dataclass(frozen=True)
class Build:
    name: str
    cuhost: Path
    producers: Path


@dataclass(frozen=True)
class Load:
    processes: int
    kernels_per_second: int
    seconds: int = 1


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[[Build], Figures]
    share_of_time: float


class WrongCount(Exception):
    """A run did not count every kernel, so its time can't be compared."""


def check_count(build: Build, report: dict[str, Any], expected: int) -> None:
    counted = sum(row["calls"] for row in report["plugins"][0]["tables"][0]["rows"])
    if counted != expected:
        raise WrongCount(f"the {build.name} build counted {counted:,} of {expected:,} kernels")


def peak_megabytes(report: dict[str, Any]) -> float:
    return report["run"]["cost"]["peak_memory_bytes"] / 1e6


def trace(build: Build, load: Load, folder: Path, options: list[str]) -> tuple[int, Figures]:
    """Returns the number of kernels, and what they cost.

    The producers keep to a set rate, so the elapsed time shows only whether cuhost falls behind, and its CPU time is
    the finer measure. They connect to `cuhost listen`, because the CPU time of a child would count as cuhost's own.
    """
    output = folder / "report.json"
    # A large queue turns a hiccup of the machine into a delay, where the default one would lose events.
    listen = ["listen", *STATS, "--queue-size", "1GiB", "--format", "json", "--output", str(output), *options]
    rate = [f"--processes={load.processes}", f"--rate={load.kernels_per_second}", f"--seconds={load.seconds}"]
    cuhost = subprocess.Popen([build.cuhost, *listen], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    try:
        environment = os.environ | listening_environment(cuhost)
        began = time.perf_counter()
        sent = json.loads(subprocess.check_output([build.producers, *rate], env=environment))
    finally:
        os.kill(cuhost.pid, signal.SIGTERM)
    _, status, usage = os.wait4(cuhost.pid, 0)
    elapsed = time.perf_counter() - began
    cuhost.returncode = os.waitstatus_to_exitcode(status)
    if cuhost.returncode != 0:
        raise subprocess.CalledProcessError(cuhost.returncode, cuhost.args)

    kernels = sent["kernels"]
    report = json.loads(output.read_text())
    check_count(build, report, kernels)
    return kernels, {
        "CPU time, ns a kernel": (usage.ru_utime + usage.ru_stime) * 1e9 / kernels,
        "time until the report, ms": elapsed * 1e3,
        MEMORY: peak_megabytes(report),
    }


def listening_environment(cuhost: subprocess.Popen[str]) -> dict[str, str]:
    """The producers need only the socket."""
    assert cuhost.stdout
    for line in cuhost.stdout:
        name, _, value = shlex.split(line)[-1].partition("=")
        if name == "CUHOST_SOCKET":
            return {name: value}
    raise SystemExit(f"bench: this command did not start listening: {cuhost.args!r}")


def ingest(load: Load, folder: Path, build: Build) -> Figures:
    _, figures = trace(build, load, folder, [])
    return figures


def replay(arguments: list[str], kernels: int, build: Build) -> Figures:
    """Runs on one core, so that the elapsed time holds the work of every thread."""
    began = time.perf_counter()
    printed = subprocess.check_output(
        [build.cuhost, "replay", "--format", "json", *arguments],
        preexec_fn=lambda: os.sched_setaffinity(0, CORES[-1:]),
    )
    elapsed = time.perf_counter() - began
    report = json.loads(printed)
    check_count(build, report, kernels)
    return {"time, ns a kernel": elapsed * 1e9 / kernels, MEMORY: peak_megabytes(report)}


def cases(baseline: Build, scale: float, folder: Path) -> list[Case]:
    """The baseline makes the recordings, since a later build can read them but the reverse is not promised."""
    recordings = [str(folder / f"{name}.cuhost") for name in ("first", "second")]
    recorded_load = Load(2, round(2_000_000 * scale), RECORDED_SECONDS)
    for recording in recordings:
        kernels, _ = trace(baseline, recorded_load, folder, ["--record", recording])
    one_process = Load(1, round(2_000_000 * scale))
    eight_processes = Load(8, round(12_000_000 * scale))
    return [
        Case("ingest, 1 process", partial(ingest, one_process, folder), 0.35),
        Case("ingest, 8 processes", partial(ingest, eight_processes, folder), 0.35),
        Case("replay, kernel_stats", partial(replay, recordings[:1], kernels), 0.1),
        Case("replay, with nvtx_stats", partial(replay, [recordings[0], *STATS], kernels), 0.1),
        Case("replay, two files merged", partial(replay, recordings, 2 * kernels), 0.1),
    ]


def play(case: Case, builds: list[Build], seconds: float) -> dict[str, list[Round]]:
    """Returns the rounds of each measure. The builds take turns to go first, so that a drift favours neither."""
    rounds: dict[str, list[Round]] = defaultdict(list)
    deadline = time.monotonic() + seconds
    order = list(builds)
    played = 0
    while played < MIN_ROUNDS or time.monotonic() < deadline:
        figures = {build.name: case.run(build) for build in order}
        for measure in figures["baseline"]:
            rounds[measure].append({name: figures[name][measure] for name in figures})
        order.reverse()
        played += 1
    return rounds


def median_ratio(rounds: list[Round]) -> float:
    return statistics.median(played["current"] / played["baseline"] for played in rounds)


def compare(rounds: list[Round]) -> Estimate:
    return Samples([rounds]).estimate(median_ratio)


def table_row(case: Case, measure: str, rounds: list[Round]) -> list[str]:
    samples = Samples([rounds])
    ratio = compare(rounds)
    medians = [number(samples.median(build)) for build in ("baseline", "current")]
    outcome = "" if measure == MEMORY else verdict(ratio, ALLOWED_RATIO)
    return [case.name, measure, str(len(rounds)), *medians, ratio.text("{:.3f}".format), outcome]


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench.baseline", description=__doc__)
    for name in ("baseline", "current"):
        parser.add_argument(f"--{name}", nargs=2, type=Path, required=True, metavar=("CUHOST", "PRODUCERS"))
    parser.add_argument("--seconds", type=float, default=65, help="the time for all rounds together (default: 65)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rates; use 0.1 on two cores")
    args = parser.parse_args()
    builds = []
    for name in ("baseline", "current"):
        cuhost, producers = getattr(args, name)
        builds.append(Build(name, cuhost.resolve(), producers.resolve()))

    rows = []
    failures = []
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        folder = Path(name)
        # Compiling the plugins is left out of the rounds.
        os.environ["CUHOST_CACHE"] = str(folder / "cache")
        for build in builds:
            ingest(Load(1, 10_000), folder, build)
        for case in cases(builds[0], args.scale, folder):
            try:
                measures = play(case, builds, args.seconds * case.share_of_time)
            except WrongCount as cause:
                failures.append(f"{case.name}: {cause}")
                continue
            for measure, rounds in measures.items():
                rows.append(table_row(case, measure, rounds))

    header = ["case", "measure", "rounds", "baseline", "current", "ratio (95% interval)", f"at most {ALLOWED_RATIO}"]
    print_table(f"the current build against the baseline, on {len(CORES)} cores", header, rows)
    for failure in failures:
        print(f"not measured: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
