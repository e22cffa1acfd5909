"""Times the import of torch.profiler's traces against HTA's loading of the same files, and measures memory.

cuhost is timed as a whole process, through kernel_stats. HTA is timed from after its own imports until its trace is
loaded, with no analysis. Both are timed by the CPU time of all their threads and children.
"""

import argparse
import gzip
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.figures import number, print_table
from bench.tracers import CUHOST

ROOT = Path(__file__).resolve().parents[2]
SAMPLE = ROOT / "tests/data/imports/train.pt.trace.json.gz"
PUBLIC = ROOT.parent / "shared/traces"
PUBLIC_TRACES = ["hta-single/df_index_resolver.json.gz", "hta-single/nccl_data.json.gz"]

# The sample is shorter than 100 ms, and has fewer ids than this.
COPY_US = 100_000
COPY_IDS = 10_000

HTA = """
import os, sys
from hta.trace_analysis import TraceAnalysis
before = os.times()
TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))
print(sum(os.times()[:4]) - sum(before[:4]))
"""


@dataclass
class Cost:
    output: bytes
    cpu_seconds: float
    peak_bytes: int


def run(command: Sequence[str | Path]) -> Cost:
    """The peak is at least this process's own size as it forks."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"bench: {command[0]} failed on {command[-1]}")
    return Cost(output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def generate(path: Path, size: float) -> int:
    """Writes copies of a real trace, one after another in time. Returns how many kernels they have.

    The events of each copy are shuffled, and so are the copies. Each copy differs only in the leading digits of its
    times and ids, so making one is a single replacement in its text.
    """
    chance = random.Random(0)
    trace = json.loads(gzip.decompress(SAMPLE.read_bytes()))
    events = [event for event in trace.pop("traceEvents") if event["ph"] != "M" and event.get("cat") != "Trace"]
    chance.shuffle(events)
    origin = min(event["ts"] for event in events)
    for event in events:
        event["ts"] = f"@{(event['ts'] - origin) % COPY_US:09.3f}"
        for holder, key in [
            (event, "id"),
            (event.get("args", {}), "correlation"),
            (event.get("args", {}), "External id"),
        ]:
            if key in holder:
                holder[key] = f"@{holder[key] % COPY_IDS:04}"
    # HTA's time grows with the steps times the events, which would be unfair to it here.
    text = ",\n".join(json.dumps(event) for event in events).replace("ProfilerStep#", "step ")
    parts = re.sub(r'"(@[\d.]+)"', r"\1", text).encode().split(b"@")

    copies = list(range(100_000, 100_000 + max(1, round(size / len(text) / 1.01))))
    chance.shuffle(copies)
    with path.open("wb") as file:
        file.write(json.dumps(trace)[:-1].encode() + b', "traceEvents": [\n')
        for place, copy in enumerate(copies):
            file.write(b",\n" if place else b"")
            file.write((b"%d" % copy).join(parts))
        file.write(b"]}\n")
    return len(copies) * sum(event.get("cat") == "kernel" for event in events)


def replay(path: Path, kernels: int | None = None) -> Cost:
    cost = run([CUHOST, "replay", "--format", "json", path])
    summary = json.loads(cost.output)["run"]
    if not summary["complete"] or kernels not in (None, summary["events"]["kernel"]):
        raise SystemExit(f"bench: cuhost did not read all of {path}")
    return cost


def compare(path: Path, hta_python: Path, rounds: int) -> list[str]:
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(replay(path))
        theirs.append(run([hta_python, "-c", HTA, path]))
    our_seconds = statistics.median(cost.cpu_seconds for cost in ours)
    their_seconds = statistics.median(float(cost.output.split()[-1]) for cost in theirs)
    peaks = [number(max(cost.peak_bytes for cost in costs) / 1e6) for costs in (ours, theirs)]
    sizes_and_times = [path.stat().st_size / 1e6, our_seconds, their_seconds, their_seconds / our_seconds]
    return [path.name, *map(number, sizes_and_times), *peaks]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.imports", description=__doc__)
    parser.add_argument("hta_python", type=Path, help="a Python that has HolisticTraceAnalysis")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each contestant gets (default: 3)")
    parser.add_argument("--large-gb", type=float, default=5, help="the trace that only cuhost reads (default: 5)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        generated = Path(name) / "generated.json"
        # This also compiles the plugin.
        replay(generated, generate(generated, 100e6))
        paths = [generated, *(PUBLIC / trace for trace in PUBLIC_TRACES if (PUBLIC / trace).exists())]
        header = ["trace", "MB on disk", "cuhost, s", "HTA, s", "times as fast", "cuhost, MB", "HTA, MB"]
        print_table("Import", header, [compare(path, args.hta_python, args.rounds) for path in paths])

        if args.large_gb > 0:
            kernels = generate(generated, args.large_gb * 1e9)
            megabytes = generated.stat().st_size / 1e6
            cost = replay(generated, kernels)
            figures = [megabytes, kernels, cost.cpu_seconds, megabytes / cost.cpu_seconds, cost.peak_bytes / 1e6]
            header = ["MB", "kernels", "CPU, s", "MB/s", "peak memory, MB"]
            print_table("A large trace, out of order", header, [list(map(number, figures))])


if __name__ == "__main__":
    main()
