"""The start-up hook of --pytorch, and --python-lines."""

import json
import shutil
import sys

import pytest

TRAINING = """\
import gc
import torch
class Layer(torch.Module):
    def forward(self):
        torch.run("kernel forward")
class Net(torch.Module):
    def forward(self):
        self.first()
        raise ValueError
gc.disable()
net = Net()
net.first = Layer()
try:
    net()
except ValueError:
    torch.autograd._engine_run_backward()
list(torch.DataLoader())
torch.Optimizer.profile_hook_step(lambda: torch.run("kernel update"))()
gc.collect()
torch.run("thread { kernel stray }; sync")
"""


def test_it_chains_to_another_sitecustomize_and_leaves_no_trace_before_torch(cuhost, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/sitecustomize.py").write_text("OWNER = 'theirs'\n")
    script = "import sys, json, sitecustomize; print(json.dumps([sitecustomize.OWNER, sys.path, sorted(sys.modules)]))"

    def state(*options):
        done = cuhost.run(*options, "--", sys.executable, "-c", script, env={"PYTHONPATH": str(tmp_path / "theirs")})
        return json.loads(done.stdout)

    owner, path, modules = state("--pytorch", "--python-lines")
    assert owner == "theirs"
    assert [owner, path, modules] == state()


def test_a_torch_that_it_cannot_instrument_still_runs(cuhost, tmp_path):
    (tmp_path / "torch.py").write_text("ANSWER = 42\n")
    script = "import torch; print(torch.ANSWER, type(torch.__loader__).__name__)"
    done = cuhost.run("--pytorch", "--", sys.executable, "-c", script)
    assert done.stdout == "42 SourceFileLoader\n"
    assert "could not instrument torch" in done.stderr


@pytest.mark.parametrize("name", ["train.py", "обучение.py"])
def test_ranges_and_lines_of_an_unannotated_script(cuhost, standin, root, tmp_path, name):
    packages = shutil.copytree(root / "tests/support/fake_torch", tmp_path / "site-packages")
    (tmp_path / name).write_text(TRAINING)
    env = standin.env | {"PYTHONPATH": str(packages), "STANDIN_LIBRARY": str(standin.library)}
    plugins = ["--plugin", "nvtx_stats", "--plugin", "kernel_stats", "--opt", "group=name,range,line"]
    options = ["--pytorch", "--python-lines", "--cupti", standin.cupti, *plugins]
    report = cuhost.trace(*options, "--", sys.executable, name, env=env)

    assert {row["name"]: (row["range"], row["line"]) for row in report.rows("kernel_stats", "kernels")} == {
        "forward": ("Layer: first", f"{name}:5"),
        "gradient": ("autograd.backward", f"{name}:16"),
        "update": ("optimizer.step", f"{name}:18"),
        "stray": (None, None),
    }
    ranges = report.by_name("nvtx_stats", "ranges", "calls")
    assert [ranges[name] for name in ("Net", "DataLoader.start", "DataLoader.next")] == [1, 1, 1]
    assert ranges["gc: generation 2"] >= 1
