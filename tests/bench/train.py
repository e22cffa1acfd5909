"""train_step.py under each tracer. All processes start at once, then take turns on the GPU and on one core."""

import random
import select
import socket
import statistics
import subprocess
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from bench.figures import Figures
from bench.tracers import APP_CORES, CORES, PYTHON, WORKLOADS, Traced, pinned

TRACERS = ["bare", "null", "nsys", "proton", "torch", "cuhost"]
PYTHON_OPTIONS = ["bare", "cuhost", "cuhost-diagnose", "cuhost-pytorch", "cuhost-lines", "cuhost-operators"]
WORKER = Path(__file__).with_name("train_worker.py")
STEPS_IN_A_TURN = {"launch_bound_ms": 8, "gpu_bound_ms": 3}


def worker(tracer: str, copy: int, folder: Path) -> Traced:
    stem = folder / f"train-{tracer}-{copy}"
    # The GPU-bound step varies little and needs 11 GB, so one process of each tracer runs it.
    measures = list(STEPS_IN_A_TURN)[: 2 if copy == 0 else 1]
    arguments = [f"{stem}.socket", tracer, ",".join(map(str, APP_CORES)), *measures]
    return Traced(tracer, pinned(CORES, ["env", f"PYTHONPATH={WORKLOADS}", PYTHON, str(WORKER), *arguments]), stem)


def accept(run: Traced, listener: socket.socket, process: "subprocess.Popen[bytes]") -> Connection:
    while not select.select([listener], [], [], 0.2)[0]:
        if process.poll() is not None:
            sys.exit(f"bench: {run.tracer}:\n{run.output()}")
    return Connection(listener.accept()[0].detach())


def take_turns(workers: list[tuple[str, Connection]], measure: str, rounds: int, figures: Figures) -> None:
    times: list[list[float]] = [[] for _ in workers]
    order = random.Random(0)
    for _ in range(rounds):
        for index in order.sample(range(len(workers)), len(workers)):
            connection = workers[index][1]
            connection.send((measure, STEPS_IN_A_TURN[measure]))
            times[index].append(connection.recv())
    for (tracer, _), turns in zip(workers, times, strict=True):
        figures.add(measure, tracer, statistics.median(turns))


def measure(tracers: list[str], rounds: int, copies: int, folder: Path) -> Figures:
    runs = [worker(tracer, copy, folder) for copy in range(copies) for tracer in tracers]
    listeners = [socket.create_server(f"{run.stem}.socket", family=socket.AF_UNIX) for run in runs]
    processes = [run.start() for run in runs]
    workers = []
    for run, listener, process in zip(runs, listeners, processes, strict=True):
        workers.append((run.tracer, accept(run, listener, process)))

    figures = Figures()
    take_turns(workers, "launch_bound_ms", rounds, figures)
    take_turns(workers[: len(tracers)], "gpu_bound_ms", (rounds + 1) // 2, figures)
    for _, connection in workers:
        connection.send(None)
    for run, process in zip(runs, processes, strict=True):
        process.wait()
        if run.tracer == "cuhost" and run.kernels() == 0:
            sys.exit("bench: cuhost reported no kernels")
    return figures
