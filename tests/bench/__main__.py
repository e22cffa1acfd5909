"""Measures cuhost against its peers. docs/reference/performance.md gives the method and the latest figures."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import footprint, libraries, storm, targets, turns, watch
from bench.figures import Samples
from bench.tracers import BUFFER_SIZES, CUPTI_NEWEST

NEWEST = ["cuhost-newest", "cuhost-newest-fixed"] if CUPTI_NEWEST else []
PEERS = ["bare", "null", "nsys", "cuhost", *NEWEST]
ALWAYS_ON = ["cuhost-graphs", "cuhost-paused", "cuhost-late", "cuhost-closed"]
# Clients that show how much of those modes' cost is CUPTI's.
FLOORS = ["null+graphs", "null+subscribe_only"]
PROBES = ["explain", "diagnose", "calls", "lines", "pytorch", "tensors", "shapes", "operators"]
PROBES += ["stacks", "stacks-no-perf", "launch-stacks"]
# A GPU gives its counters to one process at a time.
COUNTER_PROBES = ["metrics", "pc-sampling", "counters"]
TUNINGS = ["no_callbacks", "pooled", "zeroed", "small", "shared", "pinned", "system_ids", "counter"]
IDEAS = [
    "bare",
    "null",
    *(f"null+{tuning}" for tuning in TUNINGS),
    *(["null+newest", "null+newest+few_fields"] if CUPTI_NEWEST else []),
    *(f"cuhost-{size}" for size in BUFFER_SIZES),
]


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.played: list[tuple[str, Samples]] = []

    def chosen(self, tracers: list[str]) -> list[str]:
        return [tracer for tracer in tracers if tracer == "bare" or tracer not in self.args.without]

    def rounds(self, usual: int) -> int:
        return max(2, round(usual * self.args.scale))

    def table(self, worker: Callable[[], list[str]], tracers: list[str]) -> turns.Table:
        return turns.Table(worker, self.chosen(tracers), self.args.sets, self.folder)

    def play(self, table: turns.Table, measure: str, rounds: int, tracers: list[str] | None = None) -> Samples:
        samples = table.play(measure, self.rounds(rounds), tracers)
        samples.print(measure)
        self.played.append((measure, samples))
        return samples

    def play_and_profile(self, table: turns.Table, measure: str, rounds: int, tracers: list[str] | None = None) -> None:
        samples = self.play(table, measure, rounds, tracers)
        if self.args.profile:
            libraries.profile(table, measure, samples)

    def storm(self) -> None:
        with self.table(turns.storm_worker, PEERS + ALWAYS_ON + FLOORS) as table:
            self.play_and_profile(table, "launch_ns", 280, PEERS)
            self.play_and_profile(table, "graph_node_ns", 160, PEERS)
            self.play_and_profile(table, "nvtx_range_ns", 60, ["bare", "nsys", "cuhost"])
            self.play(table, "two_clock_readings_ns", 24, ["bare"])
            self.play(table, "threaded_launch_ns", 60, PEERS)
            self.play_and_profile(table, "graph_node_ns", 24, ["bare", *ALWAYS_ON, *FLOORS])
            self.play(table, "launch_ns", 32, ["bare", *ALWAYS_ON])

    def whole(self) -> None:
        # nsys takes longer than all the others together, so most rounds go without it.
        for tracers, rounds in ((["bare", "null", "cuhost", *NEWEST], 15), (PEERS, 5)):
            if set(tracers) - set(NEWEST) - set(self.chosen(tracers)):
                continue
            for measure, samples in storm.measure(self.chosen(tracers), self.rounds(rounds), self.folder).items():
                samples.print(f"launch_storm, {measure}")
                self.played.append((f"{measure}, in whole runs", samples))

    def train(self) -> None:
        with self.table(turns.train_worker, [*PEERS, "proton", "torch"]) as table:
            self.play_and_profile(table, "launch_bound_ms", 160)
            self.play(table, "launch_bound_run_ms", 12, PEERS)
            table.dismiss(keep=1)  # The GPU-bound step needs 11 GB in each process.
            self.play(table, "gpu_bound_ms", 24)

    def explain(self) -> None:
        """The tracers with a target on the launch-bound step. Being few, each can have many processes."""
        with self.table(turns.train_worker, ["bare", "null", "cuhost", "cuhost-shapes", "cuhost-explain"]) as table:
            self.play(table, "launch_bound_run_ms", 16)
            self.play(table, "launch_bound_ms", 320)

    def explain_parts(self) -> None:
        """Each tracer adds to the one before: blocking calls, then tensors, then stacks."""
        tracers = ["cuhost-shapes", "cuhost-shapes-diagnose", "cuhost-explain-no-stacks", "cuhost-explain"]
        with self.table(turns.train_worker, ["bare", *tracers]) as table:
            self.play(table, "launch_bound_ms", 320)

    def probes(self) -> None:
        with self.table(turns.train_worker, ["bare", "cuhost", *(f"cuhost-{probe}" for probe in PROBES)]) as table:
            self.play(table, "launch_bound_ms", 96)
            table.dismiss(keep=1)
            self.play(table, "gpu_bound_ms", 12, ["bare", "cuhost-explain"])

    def counter_probes(self) -> None:
        for probe in COUNTER_PROBES:
            with turns.Table(turns.train_worker, ["bare", f"cuhost-{probe}"], 1, self.folder) as table:
                self.play(table, "launch_bound_ms", 24)
                self.play(table, "gpu_bound_ms", 12)

    def watch(self) -> None:
        with self.table(turns.storm_worker, watch.TRACERS) as table:
            watch.open_and_close_windows(table, ["launch_ns", "graph_node_ns"])
            self.play(table, "graph_node_ns", 24)
            self.play(table, "launch_ns", 48)
        with self.table(turns.train_worker, watch.TRACERS) as table:
            watch.open_and_close_windows(table, ["launch_bound_ms", "graph_replays_ms"])
            self.play(table, "launch_bound_ms", 160)
            self.play(table, "launch_bound_run_ms", 12)
            self.play(table, "graph_replays_ms", 80)
            watch.cost_of_looking(table, self.rounds(8)).print("mean launch-bound step, with cuhost stopped or not")

    def ideas(self) -> None:
        with self.table(turns.storm_worker, IDEAS) as table:
            self.play(table, "launch_ns", 40)
            self.play(table, "graph_node_ns", 32)

    def memory(self) -> None:
        footprint.memory(self.folder)

    def size(self) -> None:
        footprint.recording_size(self.folder)


USUAL_PARTS = [Bench.storm, Bench.whole, Bench.train, Bench.explain, Bench.probes, Bench.counter_probes]
USUAL_PARTS += [Bench.watch, Bench.memory, Bench.size]
PARTS = {part.__name__: part for part in USUAL_PARTS}
EXTRA_PARTS = {"ideas": Bench.ideas, "explain_parts": Bench.explain_parts}


def describe_machine() -> None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    print(subprocess.check_output(query, text=True).strip(), cpu.split(": ")[1], sep="; ")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"{', '.join(PARTS)} (the default), or {', '.join(EXTRA_PARTS)}")
    parser.add_argument("--scale", type=float, default=1, help="play this many times the usual rounds (default: 1)")
    parser.add_argument("--sets", type=int, default=4, help="processes for each tracer (default: 4)")
    parser.add_argument("--without", action="append", default=[], metavar="TRACER", help="leave a tracer out")
    parser.add_argument("--profile", action="store_true", help="also split the times by library; needs perf")
    args = parser.parse_args()
    parts = PARTS | EXTRA_PARTS
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no part is named {', '.join(unknown)}")
    if args.sets < 1:
        parser.error("--sets must be at least 1")

    describe_machine()
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        bench = Bench(args, Path(name))
        for part in args.parts or PARTS:
            parts[part](bench)
    targets.print_verdicts(bench.played)


main()
