"""Installs cuhost both ways, and runs the main job outside the checkout. `make install-test` runs this file."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
PROFILE = os.environ.get("PROFILE", "release")
SCRIPT = "range step { repeat 3 { kernel _Z4tickv ns=800 } }; kernel _Z4tockv; sync"
PLUGINS = ["--plugin", "nvtx_filter", "--opt", "range=step", "--plugin", "kernel_stats.wasm"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install_wheel(folder, extra=""):
    (wheel,) = (TARGET / "wheels").glob("cuhost-*-manylinux_2_28_*.whl")
    run(sys.executable, "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", f"{wheel}{extra}", cwd=folder)
    return folder / "venv/bin/cuhost"


def use(cuhost, binary):
    """From here on, cuhost has an empty home and nothing of the checkout in its environment."""
    cuhost.path = binary
    cuhost.env = {"HOME": str(cuhost.folder), "PATH": os.defpath}


def check_main_job(cuhost, standin):
    live = standin.trace(cuhost, SCRIPT, *PLUGINS, "--record", "run.cuhost", timeout=1800)
    assert live["run"]["complete"]
    assert live.by_name("kernel_stats", "kernels", "total_ns") == {"tick()": 2400}
    assert cuhost.replay("run.cuhost", *PLUGINS)["plugins"] == live["plugins"]
    loop = "repeat 20 { range step { kernel _Z4tickv ns=2000000; sync } }"
    explained = cuhost.run("explain", *standin.arguments(loop), env=standin.env, timeout=1800)
    assert "A step takes" in explained.stderr


def newest_glibc(path):
    versions = re.findall(r"Name: GLIBC_(\S+)", run("readelf", "--version-info", path))
    return max(tuple(map(int, version.split("."))) for version in versions)


def test_wheel_runs_the_main_job_and_needs_only_glibc_2_28(cuhost, standin, tmp_path):
    use(cuhost, install_wheel(tmp_path))
    check_main_job(cuhost, standin)
    cuhost.run("--", shutil.which("sh"), "-c", 'cp "$CUDA_INJECTION64_PATH" collector.so')
    assert newest_glibc(cuhost.path) <= (2, 28)
    assert newest_glibc(tmp_path / "collector.so") <= (2, 28)
    (extension,) = tmp_path.glob("venv/lib/*/site-packages/cuhost/_native.abi3.so")
    assert newest_glibc(extension) <= (2, 28)


def check_python_api(python, standin, tmp_path):
    code = f"""
import ctypes, cuhost
with cuhost.profile() as run:
    ctypes.CDLL({str(standin.library)!r}).standin_run(b"kernel k")
print(run.replay().table().rows[0]["name"])
"""
    env = {"HOME": str(tmp_path), "PATH": os.defpath} | standin.env
    assert run(python, "-c", code, cwd=tmp_path, env=env) == "k\n"


def test_wheel_has_the_python_package_which_finds_its_command(standin, tmp_path):
    check_python_api(install_wheel(tmp_path).with_name("python"), standin, tmp_path)


@pytest.mark.parametrize("series", [12, 13])
def test_wheel_extra_brings_a_cupti_that_cuhost_finds(cuhost, standin, tmp_path, series):
    use(cuhost, install_wheel(tmp_path, f"[cu{series}]"))
    (library,) = tmp_path.glob(f"venv/lib/**/libcupti.so.{series}")
    driver = {"LD_LIBRARY_PATH": str(standin.driver.parent)}
    assert str(library) in cuhost.run("doctor", status=None, env=driver).stdout


def target_for_git_installs():
    # Cargo takes sources from git to be unchanging, so it would reuse cuhost's crates from any earlier build.
    target = TARGET / "from-git"
    stale = [f"{triple}{folder}" for triple in ["", "*-linux-*/"] for folder in ["*/.fingerprint/cuhost*", "embedded"]]
    for folder in {path.resolve() for pattern in stale for path in target.glob(pattern)}:
        shutil.rmtree(folder, ignore_errors=True)
    return target


def last_commit():
    """Both tests below install this, and not the working tree."""
    return run("git", "rev-parse", "HEAD", cwd=ROOT).strip()


def test_cargo_install_from_git_runs_the_main_job(cuhost, standin, tmp_path):
    source = ["--git", ROOT.as_uri(), "--rev", last_commit()]
    build = ["--locked", "--profile", PROFILE, "--target-dir", target_for_git_installs()]
    run("cargo", "install", *source, *build, "--root", tmp_path / "root", "cuhost", cwd=tmp_path)
    use(cuhost, tmp_path / "root/bin/cuhost")
    check_main_job(cuhost, standin)


def test_pip_install_from_git_has_the_command_and_the_python_package(cuhost, standin, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    env = os.environ | {"CARGO_TARGET_DIR": str(target_for_git_installs())}
    run(tmp_path / "venv/bin/pip", "install", f"git+{ROOT.as_uri()}@{last_commit()}", cwd=tmp_path, env=env)
    check_python_api(tmp_path / "venv/bin/python", standin, tmp_path)
    use(cuhost, tmp_path / "venv/bin/cuhost")
    check_main_job(cuhost, standin)
