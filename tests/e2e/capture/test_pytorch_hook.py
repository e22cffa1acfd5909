"""The start-up hook of --pytorch, and --python-lines."""

import json
import shutil
import subprocess
import sys

import pytest

from support.dumps import trace_events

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


@pytest.fixture
def torch_env(standin, root, tmp_path):
    packages = shutil.copytree(root / "tests/support/fake_torch", tmp_path / "site-packages")
    return standin.env | {"PYTHONPATH": str(packages), "STANDIN_LIBRARY": str(standin.library)}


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
def test_ranges_and_lines_of_an_unannotated_script(cuhost, standin, torch_env, tmp_path, name):
    (tmp_path / name).write_text(TRAINING)
    plugins = ["--plugin", "nvtx_stats", "--plugin", "kernel_stats", "--opt", "group=name,range,line"]
    options = ["--pytorch", "--python-lines", "--cupti", standin.cupti, *plugins]
    report = cuhost.trace(*options, "--", sys.executable, name, env=torch_env)

    assert {row["name"]: (row["range"], row["line"]) for row in report.rows("kernel_stats", "kernels")} == {
        "forward": ("Layer: first", f"{name}:5"),
        "gradient": ("autograd.backward", f"{name}:16"),
        "update": ("optimizer.step", f"{name}:18"),
        "stray": (None, None),
    }
    ranges = report.by_name("nvtx_stats", "ranges", "calls")
    assert [ranges[name] for name in ("Net", "DataLoader.start", "DataLoader.next")] == [1, 1, 1]
    assert ranges["gc: generation 2"] >= 1


SHORT_LIVED = """\
import sys, torch
class Kept(torch.Module):
    def forward(self):
        torch.run("kernel Kept")
class Loss(torch.Module):
    def forward(self):
        torch.run(f"kernel {type(self).__name__}")
class Metric(Loss):
    pass
kept = Kept()
for _ in range(1500):
    kept()
    Loss()()
    Metric()()
torch.run("sync")
assert len(sys.modules["cuhost_pytorch"].module_watchers) == 1
"""


def test_a_module_at_the_address_of_one_that_is_gone_has_its_own_name(cuhost, standin, torch_env):
    options = ["--pytorch", "--cupti", standin.cupti, "--plugin", "kernel_stats", "--opt", "group=name,range"]
    report = cuhost.trace(*options, "--", sys.executable, "-c", SHORT_LIVED, env=torch_env)
    rows = {(row["name"], row["range"], row["calls"]) for row in report.rows("kernel_stats", "kernels")}
    assert rows == {(name, name, 1500) for name in ("Kept", "Loss", "Metric")}


HOOKS = ["--pytorch-operators", "--python-lines"]

# Each prints what it sees, which must be the same with and without cuhost.
UNCHANGED = {
    "own_profiler": """
import torch
from torch.autograd import _disable_profiler, _enable_profiler, _profiler_enabled
for enable in (_enable_profiler, torch._C._autograd._enable_profiler):
    print(_profiler_enabled())
    enable("nvtx", set())
    print(_profiler_enabled())
    _disable_profiler()
try:
    _disable_profiler()
except RuntimeError as error:
    print(error)
""",
    "unhashable_module": """
import dataclasses, torch
@dataclasses.dataclass
class Scale(torch.Module):
    def forward(self):
        return 2
    def named_modules(self):
        print("the app's own code ran")
print(Scale()())
""",
    "pickle": """
import pickle, torch
for function in (torch.Module.__call__, torch.DataLoader.__iter__):
    print(pickle.loads(pickle.dumps(function)) is function)
""",
    "traceback": """
import torch
class Broken(torch.Module):
    def forward(self):
        raise ValueError("from forward")
Broken()()
""",
    "interrupt_during_collection": """
import _thread, gc, torch
class Garbage:
    __del__ = _thread.interrupt_main
garbage = Garbage()
garbage.cycle = garbage
del garbage
try:
    gc.collect()
    print("went on")
except KeyboardInterrupt:
    print("interrupted")
""",
    "cleared_environment": """
import os
library = os.environ["STANDIN_LIBRARY"]
os.environ.clear()
os.environ["STANDIN_LIBRARY"] = library
import torch
print(list(torch.DataLoader()))
""",
    "no_other_sitecustomize": "import sitecustomize",
}


@pytest.mark.parametrize("case", UNCHANGED)
def test_the_app_behaves_as_without_cuhost(cuhost, torch_env, case):
    command = [sys.executable, "-c", UNCHANGED[case]]
    bare = subprocess.run(command, env=cuhost.env | torch_env, capture_output=True, text=True, check=False)
    report = cuhost.trace(*HOOKS, "--", *command, env=torch_env, status=bare.returncode)
    assert (report.done.stdout, report.done.stderr) == (bare.stdout, bare.stderr)
    assert "instrument" not in str(report["run"])


def blind_spots(cuhost, env, *command):
    events, report = trace_events(cuhost, "blind_spot kernel", *HOOKS, "--", *command, env=env)
    assert report.done.stderr == "" and events["kernel"]
    return [(row["code"], row["effect"], row["text"]) for row in events["blind_spot"]]


def test_operator_ranges_resume_after_the_apps_profiler(cuhost, torch_env):
    script = """
import torch
torch.run("kernel k; sync")
torch.autograd._enable_profiler("kineto", set())
torch.autograd._disable_profiler()
assert torch._C.running == ["nvtx"]
"""
    [(code, effect, text)] = blind_spots(cuhost, torch_env, sys.executable, "-c", script)
    assert (code, effect) == ("hook_off", "unjoined") and "operators have no ranges" in text


FORKED_AFTER_FAILURE = """
import os, torch
class Net(torch.Module):
    def forward(self):
        return 1
assert Net()() + Net()() == 2
if os.fork() == 0:
    torch.run("kernel k; sync")
else:
    os.wait()
"""


def test_a_hook_that_fails_is_a_blind_spot_only_of_a_process_that_uses_cuda(cuhost, torch_env):
    env = torch_env | {"FAKE_TORCH_REFUSES": "1"}
    [(code, effect, text)] = blind_spots(cuhost, env, sys.executable, "-c", FORKED_AFTER_FAILURE)
    assert (code, effect) == ("hook_off", "unjoined") and "torch.nn.Module" in text and "refused" in text


LAUNCH = "ctypes.CDLL(os.environ['STANDIN_LIBRARY']).standin_run(b'kernel k; sync')"
# The collector knows PyTorch by this library's name.
IMPORT = "sys.path.append('site-packages'); import torch; ctypes.CDLL('./libtorch_python.so')"


@pytest.mark.parametrize(
    ("flag", "steps", "is_blind"),
    [
        ("-I", [IMPORT, LAUNCH], True),
        ("-S", [IMPORT, LAUNCH], True),
        ("-E", [LAUNCH, IMPORT], True),
        ("-I", [LAUNCH], False),
        ("-u", [LAUNCH, IMPORT], False),
    ],
)
def test_pytorch_without_the_hook_is_a_blind_spot(cuhost, standin, torch_env, flag, steps, is_blind):
    shutil.copy(standin.second_library, cuhost.folder / "libtorch_python.so")
    script = "; ".join(["import ctypes, os, sys", *steps])
    found = blind_spots(cuhost, torch_env, sys.executable, flag, "-c", script)
    assert [(code, effect, "-I" in text) for code, effect, text in found] == [("hook_off", "unjoined", True)] * is_blind


def test_a_worker_that_starts_cuda_and_launches_nothing_needs_no_hook(cuhost, standin, torch_env):
    shutil.copy(standin.second_library, cuhost.folder / "libtorch_python.so")
    script = "; ".join(["import ctypes, os, sys", IMPORT, LAUNCH.replace("kernel k; sync", "init")])
    command = ["--", sys.executable, "-I", "-c", script]
    run = cuhost.trace(*HOOKS, *command, env=torch_env)["run"]
    assert (len(run["processes"]), run["blind_spots"], run["notes"]) == (1, [], [])

    # Where work is not traced, it might have launched some.
    events, _ = trace_events(cuhost, "blind_spot", "--pytorch", *command, env=torch_env)
    assert [row["code"] for row in events["blind_spot"]] == ["hook_off"]


def test_a_program_that_is_not_python_sees_nothing_of_the_hook(cuhost, standin):
    report = standin.trace(cuhost, "kernel k; sync", *HOOKS)
    assert report["run"]["complete"] and (report["run"]["notes"], report.done.stderr) == ([], "")


def kernels_by_range(cuhost, env, script):
    report = cuhost.trace("--pytorch", "--plugin", "nvtx_stats", "--", sys.executable, "-c", script, env=env)
    return {row["name"]: (row["calls"], row["kernels"]) for row in report.rows("nvtx_stats", "ranges")}


CAUSES = """
import gc, torch
class Layer(torch.Module):
    def forward(self):
        torch._C.nodes.append("backward")
        torch.run("kernel forward; thread { kernel load }")
class Net(torch.Module):
    def forward(self):
        self.first()
        torch._C.nodes.append("backward")
gc.disable()
net = Net()
net.first = Layer()
net()
torch._C.nodes.append("loss")
torch.autograd._engine_run_backward(meanwhile="thread { kernel load }")
torch.run("sync")
assert torch._C.running == ["none"]
"""


def test_modules_get_their_backward_work_and_none_of_a_loaders(cuhost, torch_env):
    ranges = kernels_by_range(cuhost, torch_env, CAUSES)
    assert ranges == {"Layer: first": (1, 2), "Net": (1, 3), "autograd.backward": (1, 4)}


TASKS = """
import asyncio, torch
async def request(name, opening, closing, kernels):
    torch.run(f"{opening} {name}")
    for _ in range(10):
        torch.run(f"repeat {kernels} {{ kernel k }}")
        await asyncio.create_task(asyncio.sleep(0))
    torch.run(closing)
async def serve():
    torch.run("push serve")
    pushed = [request(f"pushed{kernels}", "push", "pop", kernels) for kernels in (2, 3)]
    await asyncio.gather(request("small", "start", "end small", 1), request("large", "start", "end large", 9), *pushed)
    torch.run("pop; sync")
asyncio.run(serve())
"""


def test_asyncio_tasks_get_their_own_work(cuhost, torch_env):
    ranges = kernels_by_range(cuhost, torch_env, TASKS)
    expected = {"small": 10, "large": 90, "pushed2": 20, "pushed3": 30, "serve": 150}
    assert {name: ranges[name][1] for name in expected} == expected


def test_without_the_hook_interleaved_tasks_are_marked(cuhost, torch_env):
    events, _ = trace_events(cuhost, "blind_spot kernel", "--", sys.executable, "-c", TASKS, env=torch_env)
    assert [(row["code"], row["effect"]) for row in events["blind_spot"]] == [("interleaved_ranges", "ambiguous")]


NESTING_TASKS = """
import asyncio, torch
async def request(name, turns):
    torch.run(f"push {name}")
    for _ in range(turns):
        torch.run("kernel k")
        await asyncio.sleep(0)
    torch.run("pop")
async def serve():
    SERVE
torch.run("push serve")
asyncio.run(serve())
torch.run("pop; sync")
"""


@pytest.mark.parametrize(
    ("serve", "blind_spots"),
    [
        ("await asyncio.gather(request('long', 9), request('short', 1))", ["interleaved_ranges"]),
        ("[await asyncio.create_task(request(name, 3)) for name in ('first', 'second')]", []),
    ],
)
def test_tasks_whose_ranges_nest_are_marked_only_if_they_overlap(cuhost, torch_env, serve, blind_spots):
    script = NESTING_TASKS.replace("SERVE", serve)
    events, _ = trace_events(cuhost, "blind_spot kernel", "--", sys.executable, "-c", script, env=torch_env)
    assert [row["code"] for row in events.get("blind_spot", [])] == blind_spots
