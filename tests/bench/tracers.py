"""Builds the workloads, and wraps a command in each tracer that is compared."""

import functools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
WORKLOADS = ROOT / "examples/workloads"
BUILD = ROOT / "target/bench"
CUHOST = os.environ.get("CUHOST", str(ROOT / "target/release/cuhost"))
PYTHON = os.environ.get("GPU_PYTHON", "python3")

# The app runs on the last four cores. Whatever traces it from outside gets the others.
CORES = sorted(os.sched_getaffinity(0))
APP_CORES = CORES[-4:]
TRACER_CORES = CORES[:-4] or CORES

STATS = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]
HOST_STATS = ["--plugin", "host_stats", "--opt", "files=false"]
BUFFER_SIZES = ["128KiB", "1MiB", "4MiB", "8MiB"]
# A newer libcupti than the app's, from a wheel.
CUPTI_NEWEST = os.environ.get("CUPTI_NEWEST", "")
CUHOST_MODES = {
    "cuhost": [],
    "cuhost-newest": ["--cupti", CUPTI_NEWEST, "--cupti-records", "user-defined"],
    "cuhost-newest-fixed": ["--cupti", CUPTI_NEWEST, "--cupti-records", "fixed"],
    "cuhost-graphs": ["--graphs", "graph"],
    "cuhost-paused": ["--paused"],
    "cuhost-late": ["--paused", "--late-attach"],
    # A window is opened and closed before the timing begins.
    "cuhost-closed": ["--paused"],
    "cuhost-watch": ["--watch"],
    "cuhost-watch-closed": ["--watch", "--duration", "10m"],
    "cuhost-watch-calls-closed": ["--watch", "--duration", "10m", "--plugin", "api_stats"],
    **{f"cuhost-{size}": ["--buffer-size", size] for size in BUFFER_SIZES},
    "cuhost-explain": [],
    "cuhost-explain-no-stacks": ["--no-stacks"],
    "cuhost-diagnose": ["--plugin", "diagnose"],
    "cuhost-calls": ["--plugin", "api_stats"],
    "cuhost-tensors": ["--tensors"],
    "cuhost-metrics": ["--plugin", "gpu_metrics"],
    "cuhost-pc-sampling": ["--pc-sampling", "--plugin", "kernel_detail"],
    "cuhost-counters": ["--kernel-counters", "--plugin", "kernel_detail"],
    "cuhost-pytorch": ["--pytorch"],
    "cuhost-lines": ["--python-lines"],
    "cuhost-operators": ["--pytorch-operators"],
    # What host_stats collects, less the stacks.
    "cuhost-no-stacks": [*HOST_STATS, "--no-stacks"],
    "cuhost-stacks": HOST_STATS,
    "cuhost-stacks-no-perf": HOST_STATS,
    "cuhost-launch-stacks": [*HOST_STATS, "--launch-stacks"],
    "cuhost-shapes": ["--plugin", "operator_stats"],
    "cuhost-shapes-diagnose": ["--plugin", "operator_stats", "--plugin", "diagnose"],
}


def pinned(cores: list[int], command: list[str]) -> list[str]:
    return ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]


def toolkit() -> Path:
    nvcc = shutil.which("nvcc") or sys.exit("bench: nvcc is not on the PATH")
    return Path(nvcc).resolve().parents[1]


def find(what: str, folders: list[Path], patterns: list[str]) -> Path:
    found = [path for folder in folders for pattern in patterns for path in sorted(folder.glob(pattern))]
    return found[0] if found else sys.exit(f"bench: no {what} under {', '.join(map(str, folders))}")


@functools.cache
def nsys() -> str:
    """Nsight Systems, or else the copy of it inside Nsight Compute."""
    patterns = ["nsight-systems*/**/nsys", "nsight-compute*/**/nsys"]
    return shutil.which("nsys") or str(find("nsys", [toolkit(), Path("/opt/nvidia")], patterns))


def build(source: Path, name: str, command: list[str]) -> str:
    output = BUILD / name
    if not output.exists() or output.stat().st_mtime < source.stat().st_mtime:
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = BUILD / f"{name}.{os.getpid()}"
        subprocess.run([command[0], "-O2", source, "-o", partial, *command[1:]], check=True)
        partial.rename(output)
    return str(output)


def launch_storm() -> str:
    return build(WORKLOADS / "launch_storm.cu", "launch_storm", ["nvcc", "-arch=native"])


def cupti_client(source: Path, name: str, cupti: Path | None = None) -> str:
    """Builds an injected library against the CUPTI under `cupti`, or else the toolkit's."""
    folders = [cupti] if cupti else [toolkit(), toolkit() / "extras/CUPTI"]
    headers = find("cupti.h", folders, ["include/cupti.h"]).parent
    library = find("libcupti", folders, ["lib64/libcupti.so*", "lib/libcupti.so*"])
    flags = [f"-I{headers}", f"-I{toolkit()}/include", str(library), f"-Wl,--disable-new-dtags,-rpath,{library.parent}"]
    return build(source, name, ["g++", "-shared", "-fPIC", *flags])


@functools.cache
def null_client() -> str:
    return cupti_client(WORKLOADS / "null_client.cpp", "null_client.so")


@functools.cache
def tuned_client(newest: bool) -> str:
    source = Path(__file__).with_name("tuned_client.cpp")
    if newest:
        return cupti_client(source, "tuned_client_newest.so", Path(CUPTI_NEWEST).parents[1])
    return cupti_client(source, "tuned_client.so")


@dataclass
class Traced:
    """A command under a tracer, whose output goes to files named after `stem`.

    A tracer that starts with `null+` names changes to the null client: see tuned_client.cpp.
    """

    tracer: str
    app: list[str]
    stem: Path
    options: list[str] = field(default_factory=list)

    def command(self) -> list[str]:
        if self.tracer == "null":
            return ["env", f"CUDA_INJECTION64_PATH={null_client()}", *self.app]
        if self.tracer.startswith("null+"):
            client = tuned_client("+newest" in self.tracer)
            return ["env", f"CUDA_INJECTION64_PATH={client}", f"TUNING={self.tracer}+", *self.app]
        if self.tracer == "nsys":
            flags = ["-t", "cuda,nvtx", "-s", "none", "--cpuctxsw=none", "--cuda-graph-trace=node"]
            return pinned(TRACER_CORES, [nsys(), "profile", *flags, "-f", "true", "-o", str(self.stem), *self.app])
        if self.tracer in CUHOST_MODES:
            flags = [*STATS, *CUHOST_MODES[self.tracer], *self.options, "--format", "json"]
            flags += ["--output-dir", f"{self.stem}-output"]
            subcommand = ["explain"] if self.tracer.startswith("cuhost-explain") else []
            command = [CUHOST, *subcommand, *flags, "--output", f"{self.stem}.json", "--", *self.app]
            if self.tracer.endswith("-no-perf"):
                command = [build(ROOT / "tests/support/programs/deny.c", "deny", ["cc"]), "perf", *command]
            return pinned(TRACER_CORES, command)
        return self.app

    def start(self) -> "subprocess.Popen[bytes]":
        with open(f"{self.stem}.log", "w") as log:
            return subprocess.Popen(self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def output(self) -> str:
        return Path(f"{self.stem}.log").read_text(errors="replace")

    def report(self) -> dict[str, Any]:
        """cuhost's report. A run that lost events, or a plugin, is no measurement, and stops the benchmark."""
        report = json.loads(Path(f"{self.stem}.json").read_text())
        if not report["run"]["complete"]:
            sys.exit(f"bench: {self.tracer} was incomplete: {report['run']}")
        for note in report["run"]["notes"]:
            if "has no effect" in note:
                sys.exit(f"bench: under {self.tracer}, {note}")
        for plugin in report["plugins"]:
            if plugin["status"] != "ok":
                sys.exit(f"bench: under {self.tracer}, {plugin['name']} is {plugin['status']}")
        return report

    def kernels(self) -> int:
        """How many kernels reached kernel_stats."""
        return sum(row["calls"] for row in self.report()["plugins"][0]["tables"][0]["rows"])
