"""Which libraries the launching threads spend their time in, by `perf`'s samples."""

import re
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from bench.figures import Samples, number, print_table
from bench.turns import Table

# The first whose text is in a library's name takes its samples.
GROUPS = {"libcuhost": "collector", "libcupti": "CUPTI", "libcuda.": "driver", "libc.": "libc", "[": "kernel, vdso"}
HEADINGS = [*GROUPS.values(), "the rest"]
UNPROFILED = ["nsys", "proton", "torch"]
PERF_START_SECONDS = 0.5
ROUNDS = 12


def shares(data: Path) -> list[float]:
    command = ["perf", "report", "--stdio", "-n", "--sort", "dso", "-i", str(data)]
    report = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout
    counts: Counter[str] = Counter()
    for count, library in re.findall(r"^ +[\d.]+% +(\d+) +(\S+)", report, re.MULTILINE):
        counts[next((group for text, group in GROUPS.items() if text in library), "the rest")] += int(count)
    return [counts[heading] / max(1, counts.total()) for heading in HEADINGS]


def profile(table: Table, measure: str, timed: Samples) -> None:
    """Sampling slows a thread, so its shares are applied to the times that were taken without it."""
    players = {tracer: table.sets[0][tracer] for tracer in timed.tracers() if tracer not in UNPROFILED}
    files = {tracer: table.folder / f"{measure}-{tracer}.perf" for tracer in players}
    record = ["perf", "record", "--quiet", "--no-buildid", "--event", "cpu-clock", "--freq", "10000"]
    recorders = [
        subprocess.Popen([*record, "--tid", player.launching_threads, "--output", files[tracer]])
        for tracer, player in players.items()
    ]
    time.sleep(PERF_START_SECONDS)
    for _ in range(ROUNDS):
        table.round(players, measure, list(players))
    for recorder in recorders:
        recorder.send_signal(signal.SIGINT)
    for recorder in recorders:
        recorder.wait()
    rows = [[tracer, *(number(share * timed.median(tracer)) for share in shares(files[tracer]))] for tracer in players]
    print_table(f"{measure}, by library", ["tracer", *HEADINGS], rows)
