"""One process of the training benchmark: warms up, then times steps whenever it is given a turn."""

import contextlib
import os
import sys
from multiprocessing.connection import Client
from pathlib import Path

import torch
from train_step import median_ms, start_peer, training_step

SHAPES = {"launch_bound_ms": (256, 4, 64), "gpu_bound_ms": (2048, 16, 1024)}


def pin_threads(cores: list[int]) -> None:
    """Puts the two threads that launch, which never run at once, on one core, and the rest on the others."""
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            launches = int(thread.name) == os.getpid() or "autograd" in (thread / "comm").read_text()
            os.sched_setaffinity(int(thread.name), cores[-1:] if launches else cores[:2])


def main(address: str, tracer: str, cores: str, *measures: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with torch.device("cuda"):
        steps = {measure: training_step(*SHAPES[measure]) for measure in measures}
    median_ms(steps["launch_bound_ms"], 10)
    _peer = start_peer(tracer)  # Held, so that the profiler stays alive.
    median_ms(steps["launch_bound_ms"], 3)
    pin_threads([int(core) for core in cores.split(",")])
    with Client(address) as connection:
        while turn := connection.recv():
            measure, count = turn
            median_ms(steps[measure], 1)
            milliseconds = median_ms(steps[measure], count)
            if measure == "gpu_bound_ms":
                torch.cuda.empty_cache()
            connection.send(milliseconds)
    if tracer in ("torch", "proton"):
        os._exit(0)  # Their summaries are slow, and not measured.


main(*sys.argv[1:])
