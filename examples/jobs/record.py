"""Records the jobs in this folder, and saves what each one measured in answers.json.

Several jobs start at once, because imports leave the GPU idle, and then take turns on the GPU by a file lock.
"""

import argparse
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
# These are relative to ROOT, so that a recording's commands and lines are the same on every machine.
SOURCES = Path("examples/jobs")
BINARIES = Path("target/jobs")

# The C++ jobs come first, so that they use the GPU while the first Python jobs import.
JOBS = [
    "heat.cu",
    "overlap.cu",
    "early_launch.cu",
    "no_loop.cu",
    "particles.cu",
    "solver.cu",
    "cupy_blur.py",
    "accumulate.py",
    "evaluate.py",
    "checkpoint.py",
    "slow_start.py",
    "convnet.py",
    "lightning_gc.py",
    "jax_mlp.py",
    "compiled.py",
    "decode.py",
    "loader.py",
    "lengths.py",
    "small_model.py",
]
WITH_CURE = {
    "particles",
    "solver",
    "cupy_blur",
    "checkpoint",
    "slow_start",
    "lightning_gc",
    "loader",
    "lengths",
    "small_model",
}
WITHOUT_PYTORCH = {"cupy_blur", "jax_mlp"}
GATE_JOBS = ["gate_launch_bound.cu", "gate_gpu_bound.cu"]

# Five jobs that import keep one GPU fed, and leave most of 16 cores to the job that is being timed.
JOBS_AT_ONCE = 6
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# This includes the wait for a turn. Each job limits the turn itself.
TIMEOUT_SECONDS = 240
ERROR_CHARACTERS = 4000


@dataclass(frozen=True)
class Recording:
    """One run of a job, which is saved as NAME.cuhost."""

    name: str
    source: Path
    arguments: tuple[str, ...] = ()

    def command(self, cuhost: str, output: Path) -> list[str]:
        record = [cuhost, "--record", str(output / f"{self.name}.cuhost")]
        if self.source.suffix == ".cu":
            return [*record, "--", str(BINARIES / self.source.stem), *self.arguments]
        if self.source.stem not in WITHOUT_PYTORCH:
            record.append("--pytorch")
        return [*record, "--python-lines", "--", "python3", str(self.source), *self.arguments]


def job_recordings() -> list[Recording]:
    recordings = []
    for job in JOBS:
        source = SOURCES / job
        recordings.append(Recording(source.stem, source))
        if source.stem in WITH_CURE:
            recordings.append(Recording(f"{source.stem}_cured", source, ("cured",)))
    return recordings


def gate_recordings(runs: int) -> list[Recording]:
    recordings = []
    for job in GATE_JOBS:
        source = SOURCES / job
        for number in range(runs):
            recordings.append(Recording(f"{source.stem}_{number:02}", source))
        for number in range(runs // 2):
            recordings.append(Recording(f"{source.stem}_slower_{number:02}", source, ("slower",)))
    # Otherwise a drift of the machine, such as the GPU warming up, would look like a difference between the programs.
    random.Random(0).shuffle(recordings)
    return recordings


def execute(command: list[str], environment: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs a command in the repository's root. After the timeout, it is killed with all that it started."""
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
            stderr += f"\nKilled after {TIMEOUT_SECONDS} s."
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def compile_job(source: Path) -> str | None:
    """Returns the compiler's errors, or None where it succeeded."""
    try:
        result = execute(["nvcc", "-O2", "-arch=native", str(source), "-o", str(BINARIES / source.stem)])
    except OSError as error:
        return str(error)
    if result.returncode == 0:
        return None
    return f"nvcc failed:\n{result.stderr[:ERROR_CHARACTERS]}"


def compile_jobs(recordings: list[Recording]) -> dict[Path, str | None]:
    (ROOT / BINARIES).mkdir(parents=True, exist_ok=True)
    sources = {recording.source for recording in recordings if recording.source.suffix == ".cu"}
    with ThreadPoolExecutor() as pool:
        return dict(zip(sources, pool.map(compile_job, sources), strict=True))


def record(command: list[str], lock: str) -> dict[str, Any]:
    """Returns the job's answer, or else an `error` that holds the end of its error output."""
    result = execute(command, {**os.environ, **ENVIRONMENT, "JOB_LOCK": lock})
    answers = [line for line in result.stdout.splitlines() if line.startswith('{"steps"')]
    if result.returncode == 0 and answers:
        return json.loads(answers[-1])
    problem = f"exit status {result.returncode}" if result.returncode else "no answer"
    return {"error": f"{problem}:\n{result.stderr[-ERROR_CHARACTERS:]}"}


def record_all(recordings: list[Recording], cuhost: str, output: Path) -> dict[str, Any]:
    """Records each job. answers.json keeps the entries of jobs that are not run again."""
    started = time.monotonic()
    answers_path = output / "answers.json"
    saved = json.loads(answers_path.read_text()) if answers_path.exists() else {}
    answers: dict[str, Any] = {}

    def save(name: str, answer: dict[str, Any]) -> None:
        answers[name] = answer
        # Writing after each job leaves the answers so far to a run that is cut short.
        answers_path.write_text(json.dumps(dict(sorted((saved | answers).items())), indent=2) + "\n")
        print(f"{time.monotonic() - started:4.0f} s {name}: {'FAILED' if 'error' in answer else answer}", flush=True)

    compile_errors = compile_jobs(recordings)
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        names = {}
        for recording in recordings:
            (output / f"{recording.name}.cuhost").unlink(missing_ok=True)
            compile_error = compile_errors.get(recording.source)
            if compile_error is None:
                names[pool.submit(record, recording.command(cuhost, output), lock.name)] = recording.name
            else:
                save(recording.name, {"error": compile_error})
        for finished in as_completed(names):
            save(names[finished], finished.result())
    return answers


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuhost", required=True, metavar="BIN", help="the cuhost to record with")
    parser.add_argument("--output", required=True, metavar="DIR", type=Path, help="the folder to save in")
    parser.add_argument(
        "--gate",
        metavar="N",
        type=int,
        nargs="?",
        const=22,
        help="instead record N runs (22 by default) of each gate program, and half as many slower ones",
    )
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these jobs, with their twins")
    args = parser.parse_args()

    cuhost = shutil.which(args.cuhost)
    if cuhost is None:
        parser.error(f"{args.cuhost} is not a program")
    if args.gate is not None and args.gate < 1:
        parser.error("--gate needs at least one run")
    recordings = job_recordings() if args.gate is None else gate_recordings(args.gate)
    known = sorted({recording.source.stem for recording in recordings})
    for name in args.names:
        if name not in known:
            parser.error(f"there is no job {name}: choose from {', '.join(known)}")
    if args.names:
        recordings = [recording for recording in recordings if recording.source.stem in args.names]

    args.output.mkdir(parents=True, exist_ok=True)
    answers = record_all(recordings, os.path.abspath(cuhost), args.output.resolve())
    failed = [name for name, answer in answers.items() if "error" in answer]
    for name in failed:
        print(f"\n{name}: {answers[name]['error']}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
