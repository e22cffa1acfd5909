"""--python-lines on a real interpreter of each version whose frames the collector reads."""

from pathlib import Path

import pytest

from support import ROOT
from support.binary import Cuhost
from support.standin_fixture import Standin

VERSIONS = ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]

# CPython stores a string in one of four ways, by its widest character.
FILE_NAMES = ["ascii.py", "café.py", "обучение.py", "🐍.py"]

PACKAGE = """\
import ctypes, os
standin = ctypes.CDLL(os.environ["STANDIN_LIBRARY"])
def launch(name):
    standin.standin_run(f"kernel {name}; sync".encode())
"""

SCRIPT = """\
import threading
from package import launch
launch("top_level")
def generator():
    yield launch("generator")
list(generator())
def recurse(depth):
    if depth:
        return recurse(depth - 1)
    launch("deep")
recurse(500)
for _ in range(100):
    launch("specialised")
list(map(launch, ["called_from_c"]))
exec("launch('nameless')")
thread = threading.Thread(target=launch, args=["package_only"])
thread.start()
thread.join()
for number, name in enumerate(FILE_NAMES):
    exec(compile(f"\\n\\nlaunch('file_{number}')", name, "exec"))
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_each_launch_has_the_innermost_line_of_the_users_code(
    cuhost: Cuhost, standin: Standin, tmp_path: Path, version: str
) -> None:
    interpreters = ROOT / ".tools/python"
    if not interpreters.exists():
        pytest.skip("tools/setup.sh installs the interpreters only where micromamba is available")
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "package.py").write_text(PACKAGE)
    (tmp_path / "app.py").write_text(SCRIPT.replace("FILE_NAMES", ascii(FILE_NAMES)))

    env = standin.env | {"PYTHONPATH": str(packages), "STANDIN_LIBRARY": str(standin.library)}
    options = ["--python-lines", "--cupti", standin.cupti, "--plugin", "kernel_stats", "--opt", "group=name,line"]
    report = cuhost.trace(*options, "--", interpreters / version / "bin/python", "app.py", env=env)

    assert {(row["name"], row["line"]) for row in report.rows("kernel_stats", "kernels")} == {
        ("top_level", "app.py:3"),
        ("generator", "app.py:5"),
        ("deep", "app.py:10"),
        ("specialised", "app.py:13"),
        ("called_from_c", "app.py:14"),
        ("nameless", "app.py:15"),
        ("package_only", "site-packages/package.py:4"),
        *((f"file_{number}", f"{name}:3") for number, name in enumerate(FILE_NAMES)),
    }
