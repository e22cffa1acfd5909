"""Fixtures of the tests that need a GPU. They share it in parallel (`-n`), except for those marked `timing`."""

import fcntl
import hashlib
import os
import shutil
import subprocess

import pytest

from support import ROOT

# JAX would otherwise take most of the GPU's memory from the tests that run beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_configure(config):
    config.addinivalue_line("markers", "timing: compares times, so needs the GPU to itself")


@pytest.fixture(scope="session")
def nvcc():
    """`nvcc(source, *flags)` compiles a file, named from the repository's root, once for all workers."""

    def compile_once(source, *flags):
        source = ROOT / source
        digest = hashlib.sha256(source.read_bytes() + repr(flags).encode()).hexdigest()[:16]
        program = ROOT / "target/gpu-tests" / digest / source.stem
        program.parent.mkdir(parents=True, exist_ok=True)
        with open(program.parent / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not program.exists():
                partial = program.with_suffix(".part")
                subprocess.run(["nvcc", "-O2", "-arch=native", source, "-o", partial, *flags], check=True)
                partial.rename(program)
        return program

    return compile_once


@pytest.fixture(scope="session")
def python():
    """The interpreter that has PyTorch and the other GPU packages: `GPU_PYTHON`, or `python3`."""
    return os.environ.get("GPU_PYTHON") or shutil.which("python3")
