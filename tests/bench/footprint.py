"""Memory at three run lengths, and the size of a recording. Nothing here is timed, so it all runs at once."""

import contextlib
import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.figures import number, print_table
from bench.tracers import PYTHON, WORKLOADS, Traced, launch_storm, null_client

SCALES = (1, 10, 30)


def peak_megabytes(run: Traced) -> dict[str, float]:
    """The peak resident size of the process and of its children, by name. Shared memory counts in both."""
    process = run.start()
    peaks = {}
    while process.poll() is None:
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{process.pid}/task").glob("*/children")
            for pid in [str(process.pid), *(child for thread in threads for child in thread.read_text().split())]:
                status = Path(f"/proc/{pid}/status").read_text()
                if found := re.match(r"Name:\s*(\S+).*VmHWM:\s*(\d+)", status, re.DOTALL):
                    peaks[found[1]] = int(found[2]) * 1024 / 1e6
        time.sleep(0.005)
    return peaks


def memory(folder: Path) -> None:
    null_client()
    runs = [
        Traced(tracer, [launch_storm(), str(scale)], folder / f"memory-{tracer}-{scale}")
        for scale in SCALES
        for tracer in ("null", "cuhost")
    ]
    with ThreadPoolExecutor(len(runs)) as pool:
        peaks = list(pool.map(peak_megabytes, runs))
    rows = [
        [f"{run.kernels():,}", *map(number, (ours["cuhost"], ours["launch_storm"], null["launch_storm"]))]
        for run, null, ours in zip(runs[1::2], peaks[::2], peaks[1::2], strict=True)
    ]
    print_table("peak memory, MB", ["kernels", "cuhost", "app under cuhost", "app under the null client"], rows)


def recording_size(folder: Path) -> None:
    recording = folder / "train_step.cuhost"
    run = Traced("cuhost", [PYTHON, str(WORKLOADS / "train_step.py")], folder / "size", ["--record", str(recording)])
    run.start().wait()
    size, kernels = recording.stat().st_size, run.kernels()
    row = [f"{kernels:,}", f"{size:,}", number(size / kernels)]
    print_table("recording of train_step.py", ["kernels", "bytes", "bytes per kernel"], [row])
