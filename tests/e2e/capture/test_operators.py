"""How the collector observes PyTorch's operators for a few steps, and knows them from then on."""

import shutil
import sys

import duckdb
import pytest

from support import ROOT
from support.dumps import trace_events

# Both layers launch one kernel with one grid, as persistent kernels do. So only their place tells them apart.
LOOP = """\
import sys
import torch
from torch import Tensor, operators
observed = 0
class Layer(torch.Module):
    def forward(self, x):
        global observed
        launch = lambda: torch.run("kernel gemm; kernel sum_parts")
        observed += operators.call("aten::mm", x, Tensor((8, self.width)), body=launch)
class Net(torch.Module):
    def forward(self, x):
        for _ in range(20):
            self.narrow(x)
            self.wide(x)
net = Net()
net.narrow, net.wide = Layer(), Layer()
net.narrow.width, net.wide.width = 16, 64
torch.run("memset 4")
for rows in map(int, sys.argv[1:]):
    net(Tensor((rows, 8)))
torch.run("sync")
print(observed // 40)
"""


@pytest.fixture
def run_loop(cuhost, standin, torch_library, tmp_path):
    """Runs a step for each number of rows. Gives the kernels' operators, the report, and the steps observed."""
    packages = shutil.copytree(ROOT / "tests/support/fake_torch", tmp_path / "site-packages")
    paths = {"PYTHONPATH": packages, "STANDIN_LIBRARY": standin.library, "FAKE_TORCH_LIBRARY": torch_library}

    def run(batches, *options, script=LOOP, **variables):
        (tmp_path / "loop.py").write_text(script)
        env = standin.env | {name: str(path) for name, path in paths.items()} | variables
        command = ["--cupti", standin.cupti, *options, "--", sys.executable, "loop.py", *batches]
        rows, report = trace_events(cuhost, "kernel", *command, env=env)
        kernels = sorted(rows["kernel"], key=lambda kernel: kernel["launch_time"])
        return [kernel["operator"] for kernel in kernels], report, int(report.done.stdout)

    return run


def test_a_few_steps_are_observed_and_new_shapes_are_noticed(run_loop):
    batches = [4] * 30 + [5] * 30
    operators, report, observed = run_loop(batches, "--plugin", "operator_stats")
    layers = [("narrow", 16), ("narrow", 16), ("wide", 64), ("wide", 64)] * 20
    expected = [(module, f"[{rows}, 8], [8, {width}]") for rows in batches for module, width in layers]
    assert [(operator["module"], operator["shapes"]) for operator in operators] == expected
    assert {operator["types"] for operator in operators} == {"float16, float16"}
    assert 2 <= observed <= 10

    for row in report.rows("operator_stats", "operators"):
        assert (row["operator"], row["line"]) == ("aten::mm", "loop.py:8")
        assert row["gpu_ns"] == 2000 * row["calls"]


BACKWARD = """\
import threading
import torch
from torch import operators
class Layer(torch.Module):
    def forward(self):
        torch.nodes.append(None)
class Net(torch.Module):
    def forward(self):
        self.first()
        self.second()
def run_nodes():
    for number in (1, 0):
        operators.run_node("MmBackward0", number, lambda: torch.run("kernel gradient"))
        torch.run("kernel reshape")
        operators.run_node("torch::autograd::AccumulateGrad", -1, lambda: torch.run("kernel add"))
        torch.run("kernel all_reduce")
def on_a_thread():
    thread = threading.Thread(target=run_nodes)
    thread.start()
    thread.join()
    print(int(torch.autograd._profiler_enabled()))
net = Net()
net.first, net.second = Layer(), Layer()
net()
torch.autograd._engine_run_backward(instead=on_a_thread)
torch.run("sync")
"""


def test_backward_work_finds_its_modules_with_no_profiler(run_loop):
    operators, report, has_profiler = run_loop([], "--collect", "operator", script=BACKWARD)
    assert [operator["module"] for operator in operators] == [*["second"] * 3, None, *["first"] * 3, None]
    assert {operator["training_phase"] for operator in operators} == {"backward"}
    assert not has_profiler and report["run"]["complete"]


# Each argument is a step. In one that "accumulates", the gradients are summed and a hook follows, as under DDP.
PASSES = """\
import sys
from concurrent.futures import ThreadPoolExecutor
import torch
from torch import operators
class Layer(torch.Module):
    def forward(self):
        torch.nodes.extend([None, None])
class Net(torch.Module):
    def forward(self):
        self.first()
        self.second()
def launching(name, does=True):
    return lambda: torch.run(f"kernel {name}") if does else None
def run_nodes(accumulates):
    for number in (len(torch.nodes) - 1, len(torch.nodes) - 3):
        callbacks = operators.run_node("MmBackward0", number, launching("gradient"), hooks=launching("reshape"))
        operators.run_node("TBackward0", number - 1, lambda: None)
        work = [launching(name, accumulates) for name in ("add", "all_reduce")]
        operators.run_node("torch::autograd::AccumulateGrad", -1, *work)
    torch.run("kernel last")
    return callbacks
net = Net()
net.first, net.second = Layer(), Layer()
engine = ThreadPoolExecutor(1)
for step in sys.argv[1:]:
    net()
    run = lambda: engine.submit(run_nodes, step == "accumulates").result()
    callbacks = torch.autograd._engine_run_backward(instead=run)
torch.run("sync")
print(callbacks)
"""
PLAIN_STEP = ["second", "second", "first", "first", None]
ACCUMULATING_STEP = [*["second"] * 3, None, *["first"] * 3, None, None]


def test_plain_backward_passes_keep_their_modules_once_the_callbacks_rest(run_loop):
    operators, report, callbacks = run_loop(["plain"] * 120, "--collect", "operator", script=PASSES)
    assert [operator["module"] for operator in operators] == PLAIN_STEP * 120
    assert {operator["training_phase"] for operator in operators} == {"backward"}
    assert callbacks == 0 and report["run"]["complete"]


def test_gradients_that_are_summed_over_passes_keep_the_callback_on(run_loop):
    operators, _, callbacks = run_loop(["plain", "accumulates"] * 60, "--collect", "operator", script=PASSES)
    assert [operator["module"] for operator in operators] == (PLAIN_STEP + ACCUMULATING_STEP) * 60
    assert callbacks == 1


def test_a_late_accumulation_loses_only_the_module_of_its_first_node(run_loop):
    steps = ["plain"] * 10 + ["accumulates"] * 2 + ["plain"]
    operators, _, _ = run_loop(steps, "--collect", "operator", script=PASSES)
    surprised_step = ["second", "second", None, *ACCUMULATING_STEP[3:]]
    expected = PLAIN_STEP * 10 + surprised_step + ACCUMULATING_STEP + PLAIN_STEP
    assert [operator["module"] for operator in operators] == expected


def test_nothing_is_observed_unless_somebody_asks(run_loop):
    operators, _, observed = run_loop([4] * 3, "--pytorch")
    assert (operators, observed) == ([None] * 240, 0)


@pytest.mark.parametrize(
    ("variables", "note"),
    [
        ({"FAKE_TORCH_VERSION": "3.7.0"}, "cuhost knows PyTorch 2.3 to"),
        ({"FAKE_TORCH_INPUTS_OFFSET": "120"}, "can't read them from this build"),
    ],
)
def test_an_unknown_pytorch_loses_its_shapes_with_a_note(run_loop, variables, note):
    operators, report, observed = run_loop([4] * 3, "--collect", "operator", **variables)
    assert observed == 0
    assert {(operator["module"], operator["shapes"]) for operator in operators} == {("narrow", None), ("wide", None)}
    assert note in str(report["run"]) and report["run"]["complete"]


def test_an_export_has_the_operators_columns_beside_each_kernel(cuhost, run_loop):
    run_loop([4], "--collect", "default,operator", "--record", "run.cuhost")
    cuhost.run("export", "run.cuhost", "-o", "tables")
    kernels = duckdb.read_parquet(f"{cuhost.folder}/tables/kernel/*/*.parquet")
    found = set(kernels.select("operator_module, operator_shapes").fetchall())
    assert found == {("narrow", "[4, 8], [8, 16]"), ("wide", "[4, 8], [8, 64]")}
