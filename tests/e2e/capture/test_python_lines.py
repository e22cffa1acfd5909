"""--python-lines on a real interpreter of each version whose frames the collector reads."""

import shutil

import pytest

from support import ROOT
from support.interpreters import interpreter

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


@pytest.fixture(params=VERSIONS)
def python(request):
    return interpreter(request.param)


@pytest.fixture
def run_script(cuhost, standin, tmp_path, python):
    """Gives the rows of the script's kernels, by name and line."""
    packages = tmp_path / "site-packages"
    packages.mkdir()
    (packages / "package.py").write_text(PACKAGE)
    env = standin.env | {"PYTHONPATH": str(packages), "STANDIN_LIBRARY": str(standin.library)}
    options = ["--python-lines", "--cupti", standin.cupti, "--plugin", "kernel_stats", "--opt", "group=name,line"]

    def run(script):
        (tmp_path / "app.py").write_text(script)
        return cuhost.trace(*options, "--", python, "app.py", env=env).rows("kernel_stats", "kernels")

    return run


def test_each_launch_has_the_innermost_line_of_the_users_code(run_script):
    rows = run_script(SCRIPT.replace("FILE_NAMES", ascii(FILE_NAMES)))
    assert {(row["name"], row["line"]) for row in rows} == {
        ("top_level", "app.py:3"),
        ("generator", "app.py:5"),
        ("deep", "app.py:10"),
        ("specialised", "app.py:13"),
        ("called_from_c", "app.py:14"),
        ("nameless", "app.py:15"),
        ("package_only", "site-packages/package.py:4"),
        *((f"file_{number}", f"{name}:3") for number, name in enumerate(FILE_NAMES)),
    }


# Each launch differs from the one before it in as little as can be.
NEIGHBOURS = """\
from package import launch
def twice():
    launch("first")
    launch("second")
for source in ["launch('in_exec')", "\\nlaunch('in_file')"] * 20:
    exec(compile(source, "made.py" if "file" in source else "<string>", "exec"))
for name in ["one.py", "two.py"] * 20:
    exec(compile("launch('same_code')", name, "exec"))
for _ in range(20):
    twice()
"""


def test_a_launch_never_gets_the_line_of_the_one_before(run_script):
    assert {(row["name"], row["line"], row["calls"]) for row in run_script(NEIGHBOURS)} == {
        ("in_exec", "app.py:6", 20),
        ("in_file", "made.py:2", 20),
        ("same_code", "one.py:1", 20),
        ("same_code", "two.py:1", 20),
        ("first", "app.py:3", 20),
        ("second", "app.py:4", 20),
    }


LAYERS = """\
import torch
class Leaf(torch.Module):
    def forward(self, name):
        torch.run(f"kernel {name}; sync")
class Block(torch.Module):
    def forward(self, inner, name):
        inner(name)
        inner(name)
class Chatty(torch.Module):
    def forward(self, name):
        torch.run(f"kernel {name}")
        torch.run("; ".join(f'range "name {number}" {{ }}' for number in range(9000)))
        torch.run(f"kernel {name}; sync")
"""

MODEL = """\
import threading, torch
from layers import Block, Chatty, Leaf
block, leaf = Block(), Leaf()
class Own(torch.Module):
    def forward(self, name):
        leaf(name)
        leaf(name + "_next")
for _ in range(3):
    block(leaf, "one_place")
    block(leaf, "another_place")
    block(Own(), "own")
block(Chatty(), "after_many_texts")
thread = threading.Thread(target=block, args=[leaf, "package_only"])
thread.start()
thread.join()
"""


@pytest.fixture
def run_model(cuhost, standin, torch_library, tmp_path, python):
    packages = shutil.copytree(ROOT / "tests/support/fake_torch", tmp_path / "site-packages")
    (packages / "layers.py").write_text(LAYERS)
    paths = {"PYTHONPATH": packages, "STANDIN_LIBRARY": standin.library, "FAKE_TORCH_LIBRARY": torch_library}
    env = standin.env | {name: str(path) for name, path in paths.items()}

    def run(script, *options):
        (tmp_path / "app.py").write_text(script)
        return cuhost.trace(*options, "--cupti", standin.cupti, "--", python, "app.py", env=env)

    return run


# With operators, the collector enters inner modules by itself.
@pytest.mark.parametrize("probes", [["--pytorch", "--python-lines"], ["--collect", "operator"]])
def test_what_is_remembered_of_a_modules_call_ends_with_it(run_model, probes):
    report = run_model(MODEL, *probes, "--plugin", "kernel_stats", "--opt", "group=name,line")
    assert {(row["name"], row["line"], row["calls"]) for row in report.rows("kernel_stats", "kernels")} == {
        ("one_place", "app.py:9", 6),
        ("another_place", "app.py:10", 6),
        ("own", "app.py:6", 6),
        ("own_next", "app.py:7", 6),
        ("after_many_texts", "app.py:12", 4),
        ("package_only", "site-packages/layers.py:4", 2),
    }


FAILING = """\
import traceback, torch
class Part(torch.Module):
    def forward(self, act):
        torch.run("kernel inside")
        return act()
class Net(torch.Module):
    def forward(self):
        print(sum("cuhost_hook" in frame.filename for frame in self.part(traceback.extract_stack)))
        try:
            self.part(lambda: 1 / 0)
        except ZeroDivisionError:
            torch.run("kernel after; sync")
net = Net()
net.part = Part()
net()
"""


def test_an_inner_module_has_no_frame_of_the_hook_and_its_error_ends_its_range(run_model):
    report = run_model(FAILING, "--plugin", "operator_stats")
    rows = report.rows("operator_stats", "operators")
    assert {(row["operator"], row["module"], row["line"], row["calls"]) for row in rows} == {
        ("inside", "part", "app.py:4", 2),
        ("after", "Net", "app.py:12", 1),
    }
    assert report.done.stdout == "1\n"
