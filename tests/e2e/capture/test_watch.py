"""`--watch`: signs with no CUPTI, the three ways to open a window, and all that must not harm the app."""

import json
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.binary import Cuhost
from support.interpreters import interpreter
from support.live import Live, calls, dump_options, dumped, eventually
from support.standin_fixture import Standin
from support.watch_soak import soak
from support.watching import Json, free_port, latest_window, rows, scrape, status_when, steps, window_folders

STEP = "range step { kernel forward; kernel update; sync; sleep 5 }"
LOOP = f"until stop {{ {STEP} }}"
# CUPTI's kinds: that of kernels, and those that describe devices, contexts and streams.
CONCURRENT_KERNEL = "10"
DESCRIPTIONS = {"8", "9", "37", "59"}
GPU = 'gpu="0",uuid="GPU-00112233-4455-6677-8899-aabbccddee00"'


@pytest.fixture(scope="module")
def nvml_env(standin: Standin, tmp_path_factory: pytest.TempPathFactory) -> dict[str, str]:
    folder = tmp_path_factory.mktemp("nvml")
    source = ROOT / "tests/support/programs/nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return {"LD_LIBRARY_PATH": f"{folder}:{standin.env['LD_LIBRARY_PATH']}"}


@pytest.fixture
def torch_env(standin: Standin, tmp_path: Path) -> dict[str, str]:
    packages = shutil.copytree(ROOT / "tests/support/fake_torch", tmp_path / "site-packages")
    return standin.env | {"PYTHONPATH": str(packages), "STANDIN_LIBRARY": str(standin.library)}


def stop(live: Live) -> Json:
    (live.cuhost.folder / "stop").touch()
    report: Json = live.finish()
    return report


def codes(report: Json) -> set[str]:
    return {finding["code"] for plugin in report["plugins"] for finding in plugin["findings"]}


def test_cupti_comes_with_the_first_window_which_is_explained_and_recorded(cuhost: Cuhost, standin: Standin) -> None:
    script = "pid; repeat 3 { repeat 20 { range step { kernel work; kernel sum; sync } }; print done; readline }"
    with Live(cuhost, "--watch", "--duration", "1h", *standin.arguments(script), env=standin.env) as live:
        maps = Path(f"/proc/{live.read().removeprefix('pid ')}/maps")
        live.read()
        status_when(live, lambda report: steps(report) == {"range step": 19})
        assert "libcupti" not in maps.read_text()
        assert "no window has opened yet" in live.ctl("report", status=125).stderr

        assert live.ctl("start").stdout == "window 1 is open\n"
        assert "libcupti" in maps.read_text()
        live.step()
        window = live.ask("stop")
        live.step()
        live.step()
        signs = live.finish()

    assert calls(window) == {"work": 20, "sum": 20} and window["run"]["complete"]
    assert rows(window, "steps", "step_stats")[0]["steps"] == 20 and "findings" in window
    assert (steps(signs), rows(signs, "windows")) == ({"range step": 59}, [{"opened": 1, "open": 0}])
    assert signs["run"]["complete"] and signs["run"]["exit_code"] == 0

    folder = cuhost.folder / "cuhost-output/windows/latest"
    assert calls(json.loads((folder / "report.json").read_text())) == calls(window)
    again = json.loads(cuhost.run("explain", folder / "events.cuhost", "--format", "json").stdout)
    assert calls(again) == calls(window) and again["run"]["complete"]


def test_between_windows_no_launch_is_traced_and_steps_say_whether_they_were(
    cuhost: Cuhost, each_standin: Standin
) -> None:
    log = cuhost.folder / "cupti.log"
    env = each_standin.env | {"STANDIN_LOG": str(log)}
    options = ["--watch", "--duration", "1h", *dump_options("watched_step")]
    script = "repeat 3 { repeat 10 { range step { kernel k; sync } }; print done; readline }"
    with Live(cuhost, *options, *each_standin.arguments(script), env=env) as live:
        live.read()
        status_when(live, lambda report: steps(report) == {"range step": 9})
        assert not log.exists()
        live.ctl("start")
        live.step()
        live.ctl("stop")
        lines = [line.split()[1:] for line in log.read_text().splitlines()]
        live.step()
        live.step()
        live.finish()

    enabled = {line[1] for line in lines if line[0] == "cuptiActivityEnable"}
    disabled = {line[1] for line in lines if line[0] == "cuptiActivityDisable"}
    assert CONCURRENT_KERNEL in enabled and enabled - disabled <= DESCRIPTIONS
    traced = [row["traced"] for row in dumped(cuhost.folder)["watched_step"]]
    assert traced == [False] * 9 + [True] * 11 + [False] * 9


@pytest.mark.parametrize(
    ("body", "options", "found_by"),
    [
        ('range epoch { range "iteration %i" { range forward { } } }', [], "range iteration *"),
        ("range load { }; range optimizer { }", [], "range optimizer"),
        ("range ncclAllReduce domain=NCCL { }; range serve { range part { } }", [], "range serve"),
        ("start frame; end frame", [], "range frame"),
        ("range step { range token { } }", ["--step", "tok*"], "range token"),
    ],
)
def test_the_range_that_marks_a_step(
    cuhost: Cuhost, standin: Standin, body: str, options: list[str], found_by: str
) -> None:
    report = standin.trace(cuhost, f"kernel k; repeat 50 {{ {body} }}; sync", "--watch", *options)
    counts = steps(report)
    assert max(counts, key=lambda name: counts[name]) == found_by and counts[found_by] >= 46
    assert window_folders(cuhost.folder) == {}


TORCH = """\
import gc, sys, torch
class Layer(torch.Module):
    def forward(self):
        torch.run("kernel forward")
class Net(torch.Module):
    def forward(self):
        self.first()
        self.first()
net = Net()
net.first = Layer()
update = torch.Optimizer.profile_hook_step(lambda optimizer: torch.run("kernel update; sync"))
graph = torch.cuda.CUDAGraph()
torch.run("init")
for line in sys.stdin:
    for _ in range(20):
        exec(sys.argv[1])
        gc.collect(0)
    print(len(torch.range_calls), flush=True)
    torch.range_calls.clear()
"""


@pytest.mark.parametrize(
    ("body", "found_by"),
    [("net(); net(); update(net)", "optimizer step"), ("net()", "model call"), ("graph.replay()", "graph replay")],
)
def test_the_hook_marks_steps_and_pushes_no_range_until_a_window_opens(
    cuhost: Cuhost, torch_env: dict[str, str], body: str, found_by: str
) -> None:
    report = cuhost.trace("--watch", "--", sys.executable, "-c", TORCH, body, env=torch_env, input="\n")
    assert steps(report)[found_by] >= 17 and sum(steps(report).values()) <= 23
    assert report.done.stdout == "0\n"


@pytest.fixture(params=["3.9", "3.11", "3.12", "3.14"])
def python(request: pytest.FixtureRequest) -> Path:
    return interpreter(request.param)


PARTS = """\
import sys, threading, time, traceback, torch
class Part(torch.Module):
    def forward(self, act):
        return act()
class Net(torch.Module):
    def forward(self, act):
        return self.part(act)
net = Net()
net.part = Part()
print(sum("cuhost" in frame.filename for frame in net(traceback.extract_stack)))
try:
    net(lambda: 1 / 0)
except ZeroDivisionError:
    print("raised")
def nap():
    while True:
        time.sleep(0.001)
threading.Thread(target=net, args=[nap], daemon=True).start()
time.sleep(0.05)
"""


def test_between_windows_a_models_parts_skip_the_hook(cuhost: Cuhost, torch_env: dict[str, str], python: Path) -> None:
    """The daemon thread is ended from inside such a call."""
    report = cuhost.trace("--watch", "--", python, "-c", PARTS, env=torch_env)
    assert report.done.stdout.split() == ["1", "raised"]


def test_the_hook_names_modules_only_inside_a_window(cuhost: Cuhost, torch_env: dict[str, str], python: Path) -> None:
    options = ["--watch", "--duration", "1h", "--plugin", "nvtx_stats"]
    command = ["--", python, "-c", TORCH, "net(); update(net)"]
    with Live(cuhost, *options, *command, env=torch_env) as live:
        assert live.step() == "0"
        live.ctl("start")
        assert int(live.step()) > 0
        window = live.ask("stop")
        assert live.step() == "0"
        live.process.stdin.close()
        signs = live.finish()
    ranges = {row["name"]: row["calls"] for row in rows(window, "ranges", "nvtx_stats")}
    assert (ranges["Net"], ranges["Layer: first"], ranges["optimizer.step"]) == (20, 40, 20)
    assert steps(signs)["optimizer step"] >= 57


BACKWARD = """\
import sys, torch
from torch import operators
class Layer(torch.Module):
    def forward(self):
        torch.nodes.append(None)
        for _ in range(250):  # Observation ends after some thousands of operators with no launch seen.
            operators.call("aten::view")
        torch.run("kernel forward")
class Net(torch.Module):
    def forward(self):
        self.first()
net = Net()
net.first = Layer()
def run_node():
    return operators.run_node("MmBackward0", len(torch.nodes) - 1, lambda: torch.run("kernel gradient; sync"))
torch.run("init")
for line in sys.stdin:
    for _ in range(20):
        net()
        callbacks = torch.autograd._engine_run_backward(instead=run_node)
    print(callbacks, flush=True)
"""


def test_pytorchs_callbacks_are_on_only_for_windows(cuhost, torch_env, torch_library) -> None:
    env = torch_env | {"FAKE_TORCH_LIBRARY": str(torch_library)}
    with Live(cuhost, "--watch", "--duration", "1h", "--", sys.executable, "-c", BACKWARD, env=env) as live:
        assert live.step() == "0"
        for _ in range(2):
            live.ctl("start")
            assert int(live.step()) > 0
            operators = rows(live.ask("stop"), "operators", "operator_stats")
            assert {row["module"] for row in operators if row["phase"] == "backward"} == {"first"}
            assert live.step() == "0"


def test_a_schedule_covers_every_rank_and_old_windows_go(cuhost: Cuhost, standin: Standin) -> None:
    earlier = cuhost.folder / "cuhost-output/windows/2001-01-01T00-00-00Z.pid1.window900"
    own = earlier.with_name("mine")
    for folder in (earlier, own):
        folder.mkdir(parents=True)
    app = shlex.join([str(standin.app), LOOP])
    options = ["--watch", "--every", "1s", "--duration", "300ms", "--keep-windows", "2"]
    with Live(cuhost, *options, "--", "sh", "-c", f"RANK=0 {app} & RANK=1 {app}; wait", env=standin.env) as live:
        status_when(live, lambda report: len(rows(report, "steps")) == 2)
        first = latest_window(cuhost.folder)
        eventually(lambda: latest_window(cuhost.folder) >= first + 4)
        signs = stop(live)

    assert [row["process"] for row in rows(signs, "steps")] == ["rank 0", "rank 1"]
    last = rows(signs, "windows")[0]["opened"]
    folders = window_folders(cuhost.folder)
    assert sorted(folders) == [last - 1, last] and own.exists()
    window = json.loads((folders[last - 1] / "report.json").read_text())
    assert sorted(process["rank"] for process in window["run"]["processes"]) == [0, 1]
    assert window["run"]["window"] == last - 1 and calls(window)["forward"] > 0


def test_a_recording_stops_at_its_share_of_the_disk(cuhost: Cuhost, standin: Standin) -> None:
    script = 'init; print ready; readline; repeat 60000 { range "r %i" { kernel k ns=1 } }; sync'
    options = ["--watch", "--duration", "1h", "--keep-size", "1MiB"]
    with Live(cuhost, *options, *standin.arguments(script), env=standin.env) as live:
        live.read()
        live.ctl("start")
        live.step()
        live.finish()
    folder = window_folders(cuhost.folder)[1]
    window = json.loads((folder / "report.json").read_text())
    assert calls(window) == {"k": 60000}
    assert any("a quarter of --keep-size" in note for note in window["run"]["notes"])
    assert (folder / "events.cuhost").stat().st_size <= 1 << 18


def test_a_plugins_files_go_to_the_window_that_the_apps_end_closes(cuhost: Cuhost, standin: Standin) -> None:
    options = ["--watch", "--duration", "1h", "--plugin", "timeline"]
    with Live(cuhost, *options, *standin.arguments(f"init; print ready; readline; {STEP}"), env=standin.env) as live:
        live.read()
        live.ctl("start")
        live.step()
        signs = live.finish()
    assert rows(signs, "windows") == [{"opened": 1, "open": 0}]
    timelines = list(cuhost.folder.glob("cuhost-output/**/*.pftrace"))
    assert {path.resolve().parent for path in timelines} == {window_folders(cuhost.folder)[1]}
    assert b"forward" in timelines[0].read_bytes()
    assert any("under --watch, graphs" in note for note in signs["run"]["notes"])


def test_slow_steps_open_a_window_through_a_plugin(cuhost: Cuhost, standin: Standin) -> None:
    script = (
        "repeat 60 { range step { kernel quick; sync } }; until stop { range step { kernel slow; sync; sleep 200 } }"
    )
    options = ["--watch", "--duration", "1s", "--plugin", "watch_trigger", "--allow-control"]
    with Live(cuhost, *options, "--opt", "min_excess=150ms", *standin.arguments(script), env=standin.env) as live:
        eventually(lambda: latest_window(cuhost.folder))
        window = live.ask("report")
        signs = stop(live)
    assert list(calls(window)) == ["slow"]
    assert [row["cause"] for row in rows(signs, "alarms", "watch_trigger")] == ["slow_steps"]
    assert [row["result"] for row in rows(signs, "control_requests", "watch_trigger")] == ["done"]


def test_prometheus_gets_the_signs_once_the_port_is_free(
    cuhost: Cuhost, standin: Standin, nvml_env: dict[str, str]
) -> None:
    (cuhost.folder / "gpu_state").write_text("80 68 0")
    port = free_port()
    squatter = socket.create_server(("127.0.0.1", port))
    options = ["--watch", "--metrics-listen", f"127.0.0.1:{port}"]
    with squatter, Live(cuhost, *options, *standin.arguments(f"pid; {LOOP}"), env=nvml_env) as live:
        pid = live.read().removeprefix("pid ")
        squatter.close()

        def value(name: str) -> float | None:
            return scrape(port).get(f"cuhost_watch_stats_{name}")

        eventually(lambda: value('throttling_seconds_total{gpu="0",reason="heat"}'))
        (cuhost.folder / "gpu_state").write_text("80 0 2")
        (cuhost.folder / "xid").write_text("63")
        eventually(lambda: value('errors_count_total{gpu="0",error="xid_63"}') == 1)
        eventually(lambda: value('errors_count_total{gpu="0",error="ecc_uncorrected"}') == 2)
        assert value(f'steps_count_total{{process="pid {pid}",found_by="range step"}}')
        assert value('throttling_seconds_total{gpu="0",reason="power_brake"}') == 0
        gauges = {
            "up": 1,
            "utilisation_ratio": 0.8,
            "memory_utilisation_ratio": 0.25,
            "memory_used_bytes": 5 << 30,
            "sm_clock_mhz": 1980,
            "memory_clock_mhz": 3201,
            "temperature_celsius": 61,
            "power_watts": 350,
        }
        assert {name: value(f"gpus_{name}{{{GPU}}}") for name in gauges} == gauges

        (cuhost.folder / "gpu_state").write_text("lost")
        eventually(lambda: value(f"gpus_up{{{GPU}}}") == 0)
        assert value(f"gpus_utilisation_ratio{{{GPU}}}") is None
        signs = stop(live)
    assert codes(signs) == {"gpu_lost", "gpu_error", "memory_errors", "gpu_throttled"}
    second = rows(signs, "gpus")[1]
    assert (second["up"], second["utilisation"], second["memory_used_bytes"]) == (1, None, 5 << 30)


def test_a_gpu_is_known_as_the_runs_own(cuhost: Cuhost, standin: Standin, nvml_env: dict[str, str]) -> None:
    with Live(cuhost, "--watch", *standin.arguments(f"pid; {LOOP}"), env=nvml_env) as live:
        (cuhost.folder / "gpu_users").write_text(f"{live.read().removeprefix('pid ')} C 40 app\n")
        status_when(live, lambda report: [row["in_use"] for row in rows(report, "gpus")] == [1, 0])
        stop(live)


def test_a_driver_that_hangs_holds_up_nothing(cuhost: Cuhost, standin: Standin, nvml_env: dict[str, str]) -> None:
    (cuhost.folder / "gpu_state").write_text("hang")
    report = standin.trace(cuhost, f"await hanging; repeat 9 {{ {STEP} }}", "--watch", env=nvml_env)
    assert (steps(report), rows(report, "gpus")) == ({"range step": 8}, [])


def test_the_app_runs_without_nvml_cupti_or_a_folder(cuhost: Cuhost, standin: Standin) -> None:
    (cuhost.folder / "cuhost-output").touch()
    (cuhost.folder / "libnvidia-ml.so.1").touch()
    env = {"LD_LIBRARY_PATH": f"{cuhost.folder}:{standin.env['LD_LIBRARY_PATH']}"}
    env["STANDIN_FAIL"] = "cuptiSubscribe=39,cuptiSubscribe_v2=39"
    script = f"repeat 300 {{ {STEP} }}; exit 7"
    report = standin.trace(cuhost, script, "--watch", "--delay", "1ms", env=env, status=7)
    assert steps(report) == {"range step": 299}
    assert any("NVML does not work" in note for note in report["run"]["notes"])
    assert [process["status"] for process in report["run"]["processes"]] == ["not_collected"]
    assert "Reports will go to stderr" in report.done.stderr and "window 1: cannot write" in report.done.stderr


def test_the_app_outlives_cuhost(cuhost: Cuhost, standin: Standin) -> None:
    script = f"init; print ready; {LOOP}; repeat 200 {{ {STEP} }}; print survived"
    with Live(cuhost, "--watch", *standin.arguments(script), env=standin.env) as live:
        live.read()
        live.ctl("start")
        live.process.send_signal(signal.SIGKILL)
        live.process.wait()
        (cuhost.folder / "stop").touch()
        assert live.read() == "survived"


SPINNER = """\
import os, torch
def prepare_batch():
    while not os.path.exists("stop"):
        sum(range(10000))
torch.run("kernel k; sync")
prepare_batch()
"""


def test_stacks_are_sampled_between_windows_unless_refused(cuhost: Cuhost, torch_env: dict[str, str]) -> None:
    (cuhost.folder / "job.py").write_text(SPINNER)
    with Live(cuhost, "--watch", "--", sys.executable, "job.py", env=torch_env, command=["explain"]) as live:
        status_when(live, lambda report: "prepare_batch (job.py)" in str(rows(report, "functions")))
        stop(live)
    command = ["--", sys.executable, "-c", "import time, torch; torch.run('init'); time.sleep(2)"]
    assert "stack_sample" not in cuhost.trace("--watch", "--no-stacks", *command, env=torch_env)["run"]["events"]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        (["--every", "1m"], 2, "--watch"),
        (["--watch", "--record", "run.cuhost"], 2, "--record"),
        (["--watch", "--keep-size", "1KiB"], 2, "at least 1MiB"),
        (["--watch", "--every", "3s"], 125, "--every must be longer than a window's --duration, which is 5s"),
        (["--watch", "--graphs", "graph"], 125, "--watch can't be used with --graphs graph"),
        (["--watch", "--cupti", "absent.so"], 125, 'absent.so" does not exist'),
        (["--watch", "--plugin", "watch_trigger"], 125, "--allow-control"),
        (["--plugin", "watch_stats"], 125, "add --watch"),
    ],
)
def test_bad_flags_are_refused_before_the_app_starts(
    cuhost: Cuhost, options: list[str], status: int, cause: str
) -> None:
    assert cause in cuhost.run(*options, "--", "touch", "started", status=status).stderr
    assert not (cuhost.folder / "started").exists()


def test_only_a_watched_run_has_signs(cuhost: Cuhost, standin: Standin) -> None:
    recording = ROOT / "examples/recordings/saxpy.cuhost"
    assert "run it with --watch" in cuhost.run("replay", recording, "--plugin", "watch_stats", status=125).stderr
    with Live(cuhost, *standin.arguments("print ready; readline"), env=standin.env) as live:
        live.read()
        assert "only a cuhost with --watch" in live.ctl("status", status=125).stderr


def test_a_short_soak_loses_no_step_and_leaks_no_thread(cuhost: Cuhost, standin: Standin) -> None:
    rounds = soak(cuhost, standin, windows=9, steps_between=5000)
    assert rounds[-1].cuhost_bytes < 1.5 * max(each.cuhost_bytes for each in rounds[:4])
