"""GPU work that the collector is not there to see: of the app's untraced children, and of other people."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from support.binary import Cuhost
from support.dumps import dump_options, read_dump, trace_events
from support.live import Live, eventually
from support.standin_fixture import Standin

# This stays for many looks, even on a busy machine.
WORK = "kernel k; sync; sleep 1200"


def blind_spots(cuhost: Cuhost, standin: Standin, script: str, *options: str) -> list[tuple[str, str, str]]:
    """Runs a shell script in which `$app` is the stand-in's app."""
    env = standin.env | {"app": str(standin.app)}
    events, _ = trace_events(cuhost, "blind_spot kernel", *options, "--", "sh", "-c", script, env=env)
    return [(row["code"], row["effect"], row["text"]) for row in events["blind_spot"]]


@pytest.mark.parametrize(
    "script",
    [
        f'env -i "$app" "{WORK}"; true',
        f'env -u CUHOST_SOCKET "$app" "{WORK}"',
        f'sh -c \'sleep 0.3; exec env -i "$app" "{WORK}"\'; true',
    ],
)
def test_a_child_that_uses_cuda_untraced_is_a_blind_spot(cuhost: Cuhost, standin: Standin, script: str) -> None:
    [(code, effect, text)] = blind_spots(cuhost, standin, script)
    assert (code, effect) == ("untraced_process", "unseen") and text.startswith("app (pid ")


def test_a_child_is_found_although_no_look_finds_its_context(cuhost: Cuhost, standin: Standin) -> None:
    code = f"import ctypes, time; ctypes.CDLL({str(standin.driver)!r}).cuInit(0); time.sleep(1.2)"
    [(_, _, text)] = blind_spots(cuhost, standin, shlex.join(["env", "-i", sys.executable, "-c", code]))
    assert text.startswith(f"{Path(sys.executable).name} (pid ")


def test_other_children_are_none(cuhost: Cuhost, standin: Standin) -> None:
    # The first loads the driver and never uses it. The fork inherits all of the driver but its thread.
    script = f"""
        env -i "$app" "thread {{ sleep 1200 }}" &
        "$app" "kernel k; sync; fork {{ thread {{ sleep 1200 }} }}; wait" &
        env -i "$app" "{WORK}; print unwanted" &
        "$app" "{WORK}; print unwanted" &
        STANDIN_FAIL=cuptiSubscribe=15 "$app" "{WORK}" &
        wait"""
    assert blind_spots(cuhost, standin, script, "--leave-alone", "*/app *unwanted") == []


def test_somebody_elses_process_is_not_taken_for_a_child(cuhost: Cuhost, standin: Standin) -> None:
    other = [standin.app, "await started; kernel k; sync; sleep 1200; touch done"]
    with subprocess.Popen(other, cwd=cuhost.folder):
        assert blind_spots(cuhost, standin, '"$app" "touch started; kernel k; sync; await done"') == []


def test_a_process_that_clears_its_own_environment_is_found(cuhost: Cuhost, standin: Standin) -> None:
    code = f"import ctypes, os; os.environ.clear(); ctypes.CDLL({str(standin.library)!r}).standin_run(b'{WORK}')"
    found = blind_spots(cuhost, standin, shlex.join([sys.executable, "-c", code]))
    assert [code for code, _, _ in found] == ["untraced_process"]


@pytest.fixture(scope="module")
def nvml(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("nvml")
    source = ROOT / "tests/support/programs/nvml.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libnvidia-ml.so.1"], check=True)
    return folder


@pytest.mark.parametrize(
    ("others", "is_shared", "has_note"),
    [
        ("5000001 C 60 train", True, False),
        ("5000001 C 0 notebook", False, True),
        ("5000001 G 30 Xorg\n5000002 C+G 20 gnome-shell\n5000003 C 90 nvidia-cuda-mps-server", False, False),
    ],
)
def test_only_a_neighbour_that_computes_is_a_blind_spot(
    cuhost: Cuhost, standin: Standin, nvml: Path, others: str, is_shared: bool, has_note: bool
) -> None:
    env = {"LD_LIBRARY_PATH": f"{nvml}:{standin.env['LD_LIBRARY_PATH']}"}
    script = "pid; readline; until stop { kernel k; sync; sleep 20 }"
    looks = cuhost.folder / "looks"
    options = dump_options(cuhost.folder, "blind_spot", "kernel")
    with Live(cuhost, *options, *standin.arguments(script), env=env) as live:
        own = live.read().removeprefix("pid ")
        (cuhost.folder / "gpu_users").write_text(f"{own} C 40 app\n{others}\n")
        print(file=live.process.stdin, flush=True)
        eventually(lambda: looks.exists() and looks.stat().st_size >= (1 if is_shared else 2))
        (cuhost.folder / "stop").touch()
        report = live.finish()
    spots = [(row["code"], row["effect"]) for row in read_dump(cuhost.folder)["blind_spot"]]
    assert spots == [("shared_gpu", "shared")] * is_shared
    assert any("had a context on GPU-00112233" in note for note in report["run"]["notes"]) == has_note
