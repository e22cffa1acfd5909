"""What sampling stacks adds to the launch-bound step.

Two processes of one program differ by more than sampling costs, and so do two seconds of one process. So a process is
compared with itself, step by step: for one step of each pair its cuhost is stopped, and with it the sampler. With
`cuhost-no-stacks` that measures the rest of cuhost's process. `bench probes` compares whole processes, and so includes
what the collector does for launch stacks.
"""

import argparse
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

from bench import turns
from bench.figures import Round, Samples

MEASURE = "launch_bound_step_ms"
TRACERS = ["cuhost-no-stacks", "cuhost-stacks", "cuhost-stacks-no-perf"]


def stop_between_samples(player: turns.Player) -> None:
    """Without perf events, a cuhost that is stopped in the middle of a sample would hold the app's thread."""
    app = player.launching_threads.split(",")[0]
    while True:
        player.process.send_signal(signal.SIGSTOP)
        os.waitpid(player.process.pid, os.WUNTRACED)
        if all("TracerPid:\t0\n" in status.read_text() for status in Path(f"/proc/{app}/task").glob("*/status")):
            return
        player.process.send_signal(signal.SIGCONT)
        time.sleep(0.001)


def play_pair(player: turns.Player, stopped_first: bool) -> Round:
    times = {}
    for is_stopped in (stopped_first, not stopped_first):
        if is_stopped:
            stop_between_samples(player)
        else:
            player.process.send_signal(signal.SIGCONT)
        # Stopping takes longer than continuing, and a core that has idled for longer is slower at first.
        player.turn(MEASURE)
        times["bare" if is_stopped else player.run.tracer] = player.turn(MEASURE)
    player.process.send_signal(signal.SIGCONT)
    return {name: times[name] for name in ("bare", player.run.tracer)}


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.stack_cost", description=__doc__)
    parser.add_argument("tracers", nargs="*", default=TRACERS, help=f"default: {' '.join(TRACERS)}")
    parser.add_argument("--seconds", type=float, default=20, help="how long each tracer plays (default: 20)")
    parser.add_argument("--await-line", action="store_true", help="after warming up, wait for a line on stdin")
    args = parser.parse_args()

    with (
        tempfile.TemporaryDirectory() as folder,
        turns.Table(turns.train_worker, args.tracers, 1, Path(folder)) as table,
    ):
        if args.await_line:
            sys.stdin.readline()
        for player in table.players():
            pairs = []
            end = time.monotonic() + args.seconds
            while time.monotonic() < end:
                pairs.append(play_pair(player, stopped_first=table.order.random() < 0.5))
            Samples([pairs]).print("a launch-bound step in ms, where bare is with cuhost stopped")


main()
