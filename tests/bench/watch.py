"""What `--watch` costs before its first window, and after it."""

import signal
import statistics
import time

from bench.figures import Round, Samples
from bench.turns import Player, Table

TRACERS = ["bare", "cuhost-watch", "cuhost-watch-closed", "cuhost-watch-calls-closed"]

STEP = "launch_bound_step_ms"
# As long as the time between two readings of the GPU.
TURN_SECONDS = 1.0


def open_and_close_windows(table: Table, measures: list[str]) -> None:
    for player in table.players():
        if player.run.tracer.endswith("-closed"):
            player.play_in_a_window(measures)


def cost_of_looking(table: Table, rounds: int) -> Samples:
    """What cuhost's own process adds by reading NVML and sampling stacks.

    The usual turns can't show that: a call into the driver holds up every player alike, and medians hide it. So one
    player's mean step is compared with its cuhost running and stopped, while all other cuhosts are stopped.
    """
    watched = [player for player in table.players() if player.run.tracer != "bare"]
    chosen = table.sets[0]["cuhost-watch"]
    signals = {"bare": signal.SIGSTOP, "cuhost-watch": signal.SIGCONT}
    played = []
    try:
        for player in watched:
            player.process.send_signal(signal.SIGSTOP)
        for _ in range(rounds):
            means: Round = dict.fromkeys(signals, 0.0)
            for state in table.order.sample(list(signals), len(signals)):
                chosen.process.send_signal(signals[state])
                means[state] = mean_step(chosen)
            played.append(means)
    finally:
        for player in watched:
            player.process.send_signal(signal.SIGCONT)
    return Samples([played])


def mean_step(player: Player) -> float:
    end = time.monotonic() + TURN_SECONDS
    steps = [player.turn(STEP)]
    while time.monotonic() < end:
        steps.append(player.turn(STEP))
    return statistics.fmean(steps)
