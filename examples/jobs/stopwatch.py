"""What the Python jobs share: taking turns on the GPU, and timing their own steps.

Nothing here launches work or waits for the GPU, so `--python-lines` names only the jobs' own lines.
"""

import fcntl
import importlib
import itertools
import json
import os
import signal
import statistics
import sys
import time
from typing import Any

LONGEST_TURN_SECONDS = 60


def take_turn() -> None:
    """Waits for the lock file that JOB_LOCK names, if any, and holds it until the process ends."""
    path = os.environ.get("JOB_LOCK")
    if path is None:
        return
    if "torch" in sys.modules:
        # The first optimizer would import this, which takes seconds of the turn.
        importlib.import_module("torch._dynamo")
    fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX)
    # A job that hangs must not keep the others from their turns.
    signal.alarm(LONGEST_TURN_SECONDS)


class Stopwatch:
    """Times a loop from the start of one step to the start of the next.

    The host's clock suits a loop that waits for the GPU. Where the host can run ahead, pass `torch.cuda.Event` as
    `event_type`, and let the GPU finish before calling `report`.
    """

    def __init__(self, warm_up: int, event_type: Any = None) -> None:
        self.warm_up = warm_up
        self.event_type = event_type
        self.created = time.perf_counter()
        self.host_starts: list[float] = []
        self.events: list[Any] = []

    def start_step(self) -> None:
        self.host_starts.append(time.perf_counter())
        if self.event_type is not None:
            event = self.event_type(enable_timing=True)
            event.record()
            self.events.append(event)

    def step_times_ms(self) -> list[float]:
        if self.events:
            return [start.elapsed_time(end) for start, end in itertools.pairwise(self.events)]
        return [(end - start) * 1000 for start, end in itertools.pairwise(self.host_starts)]

    def summary(self) -> dict[str, float]:
        steady = self.step_times_ms()[self.warm_up :]
        return {
            "steps": len(self.host_starts),
            "step_ms": round(statistics.median(steady), 4),
            "mean_ms": round(statistics.mean(steady), 4),
            "total_ms": round((time.perf_counter() - self.created) * 1000, 1),
        }

    def report(self, **other_loops: "Stopwatch") -> None:
        """Prints the job's answer as one line of JSON, with any other loop's under its keyword."""
        others = {name: loop.summary() for name, loop in other_loops.items()}
        print(json.dumps({**self.summary(), **others}), flush=True)
