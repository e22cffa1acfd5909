"""Fetches NVIDIA's headers from PyPI into `.tools/cupti/RELEASE`, once. Nothing fetched is checked in."""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[3] / ".tools" / "cupti"

# One CUPTI release for each value of CUPTI_API_VERSION, oldest first, with a CUDA runtime of the same series.
RELEASES = {
    "12.0.146": "12.0.146",
    "12.1.105": "12.1.105",
    "12.2.142": "12.2.140",
    "12.3.101": "12.3.101",
    "12.4.127": "12.4.127",
    "12.5.82": "12.5.82",
    "12.6.80": "12.6.77",
    "12.8.90": "12.8.90",
    "12.9.19": "12.9.37",
    "12.9.79": "12.9.79",
    "13.0.48": "13.0.48",
    "13.0.85": "13.0.96",
    "13.1.75": "13.1.80",
    "13.1.115": "13.1.80",
    "13.2.23": "13.2.51",
    "13.2.75": "13.2.75",
    "13.2.86": "13.2.86",
    "13.3.35": "13.3.29",
    "13.3.75": "13.3.29",
    "13.4.58": "13.4.49",
    "13.4.92": "13.4.92",
    "13.5.25": "13.5.37",
    "13.5.76": "13.5.76",
}
# The `crt/` headers hold only compiler macros, so one copy serves every release.
CRT = "nvidia-cuda-crt==13.0.88"
# This release works without a driver, so tests also keep and call its libraries.
WITH_LIBRARIES = "13.0.85"
LIBRARIES = ("libcupti.so.13", "libnvperf_host.so")


def unpack(requirements: list[str], folder: Path, libraries: tuple[str, ...] = ()) -> None:
    """Puts the wheels' headers in `folder/include`. The folder appears whole or not at all."""
    if folder.exists():
        return
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", scratch]
        subprocess.run([*download, *requirements], check=True)
        tree = Path(scratch, "tree")
        for path in Path(scratch).glob("*.whl"):
            with zipfile.ZipFile(path) as wheel:
                for member in wheel.namelist():
                    if member.endswith((".h", *libraries)):
                        target = tree.joinpath(*Path(member).parts[2:])  # Drops `nvidia/PACKAGE/`.
                        target.parent.mkdir(parents=True, exist_ok=True)
                        target.write_bytes(wheel.read(member))
        shutil.move(tree, folder)


def fetch(release: str) -> None:
    suffix = "-cu12" if release.startswith("12.") else ""
    requirements = [f"nvidia-cuda-cupti{suffix}=={release}", f"nvidia-cuda-runtime{suffix}=={RELEASES[release]}"]
    unpack(requirements, FOLDER / release, LIBRARIES if release == WITH_LIBRARIES else ())


def fetch_all() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    unpack([CRT], FOLDER / "crt")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(fetch, RELEASES))


if __name__ == "__main__":
    fetch_all()
