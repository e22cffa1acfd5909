"""The app runs as it would without cuhost: its streams, signals and exit status, in awkward places too."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from support.live import KERNELS_PER_ROUND, Live, calls, end_at_random, statuses

# Counts every delivery, which a handler in Python would merge.
COUNT_SIGNALS = """
import ctypes, signal, sys
watched = {signal.SIGINT, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, watched)
ctypes.CDLL(sys.argv[1]).standin_run(b"kernel work; sync; print ready")
signal.sigwait(watched)
print("handled", "twice" if signal.sigtimedwait(watched, 0.2) else "once", flush=True)
sys.exit(7)
"""


@pytest.mark.parametrize(
    ("command", "status"),
    [(["sh", "-c", "exit 42"], 42), (["sh", "-c", "kill -KILL $$"], 137), (["./absent"], 127), (["/etc/passwd"], 126)],
)
def test_exit_statuses_are_a_shells(cuhost, command, status):
    done = cuhost.run("--", *command, status=status)
    assert (f'cannot run "{command[0]}"' in done.stderr) == (status in (126, 127))


def test_the_app_keeps_its_streams_and_gets_no_other_descriptor(cuhost):
    command = ["sh", "-c", "cat; ls /proc/$$/fd"]
    bare = subprocess.run(command, input="typed\n", capture_output=True, text=True, check=True)
    assert cuhost.run("--", *command, input="typed\n").stdout == bare.stdout


def test_an_ignored_signal_stays_ignored(cuhost):
    with Live(cuhost, "--", "sh", "-c", "kill -HUP $$; echo survived", wrapper=["nohup"]) as live:
        assert live.read() == "survived"
        live.finish()


@pytest.mark.parametrize(("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)])
def test_the_apps_handler_runs_once(cuhost, standin, send, number):
    with Live(cuhost, "--", sys.executable, "-c", COUNT_SIGNALS, standin.library, env=standin.env) as live:
        assert live.read() == "ready"
        send(live.pid, number)
        assert live.read() == "handled once"
        report = live.finish(7)
    assert (calls(report), statuses(report)) == ({"work": 1}, ["complete"])


def test_ctrl_c_at_a_terminal_reaches_the_app_once(cuhost, standin):
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", cuhost.path, "--", sys.executable, "-c", COUNT_SIGNALS, standin.library]
    with subprocess.Popen(command, env=cuhost.env | standin.env, stdin=theirs, stdout=theirs, stderr=theirs) as run:
        screen = b""
        for awaited, typed in [(b"ready", b"\x03"), (b"work", b"")]:
            while awaited not in screen:
                screen += os.read(ours, 65536)
            os.write(ours, typed)
        assert run.wait() == 7
    os.close(ours)
    os.close(theirs)
    assert b"handled once" in screen


def test_a_second_ctrl_c_ends_cuhost(cuhost, standin):
    script = "handle INT; kernel work; sync; print ready; pause; sleep 300; print again; await never"
    with Live(cuhost, *standin.arguments(script), env=standin.env) as live:
        assert live.read() == "ready"
        os.kill(live.pid, signal.SIGINT)
        assert (live.read(), live.read()) == ("handled", "again")
        os.kill(live.pid, signal.SIGINT)
        report = live.finish(130)
    assert (calls(report), statuses(report)) == ({"work": 1}, ["partial"])


@pytest.mark.parametrize("name", ["KILL", "SEGV"])
def test_a_crash_keeps_earlier_work_and_counts_the_rest(cuhost, standin, name):
    script = f"repeat 100 {{ kernel early }}; sync; sleep 1000; repeat 5 {{ kernel late fate=hang }}; raise {name}"
    report = standin.trace(cuhost, script, status=128 + signal.Signals[f"SIG{name}"])
    assert (calls(report), report["run"]["anomalies"]) == ({"early": 100}, {"launches_without_work": 5})
    assert (statuses(report), report["run"]["complete"]) == (["partial"], False)


def test_runs_ended_by_random_signals_have_right_counts(cuhost, standin):
    script = f"pid; until never {{ repeat {KERNELS_PER_ROUND} {{ kernel work }}; sync; print round; sleep 1 }}"
    seeds = range(int(os.environ.get("CUHOST_RANDOM_ENDINGS", "6")))
    assert any(end_at_random(cuhost, standin.arguments(script), standin.env, seeds, workers=3))


def test_an_empty_report_says_what_was_seen(cuhost, standin):
    (note,) = cuhost.trace("--", "true")["run"]["notes"]
    assert "no process used CUDA or NVTX" in note and "elsewhere" in note

    report = cuhost.trace("--plugin", "nvtx_stats", "--", sys.executable, "-c", "import nvtx; nvtx.push_range('a')")
    assert report.by_name("nvtx_stats", "ranges", "calls") == {"a": 1}
    assert "NVTX was used, but no process started CUDA" in report["run"]["notes"][0]


def test_a_daemon_is_flushed_and_left_running(cuhost, standin):
    daemon = "close_stdio; kernel early; sync; touch started; await go; kernel late; sync; touch unharmed"
    script = f"fork {{ {daemon} }}; await started"
    with Live(cuhost, *standin.arguments(script), env=standin.env) as live:
        report = live.finish()
        assert (calls(report), statuses(report)) == ({"early": 1}, ["partial"])
        assert "still running" in report["run"]["processes"][0]["reason"]
        subprocess.run([standin.app, "touch go; await unharmed"], cwd=cuhost.folder, env=standin.env, check=True)


def in_namespaces(cuhost, standin, script):
    """Runs a shell script as root of its own user and mount namespaces, in which `$cuhost` is the binary."""
    env = cuhost.env | standin.env | {"cuhost": str(cuhost.path)}
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec", script]
    done = subprocess.run(command, env=env, cwd=cuhost.folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done


def test_a_cramped_container_traces_a_grandchild_that_closes_descriptors(cuhost, standin):
    parent = "import subprocess, sys; subprocess.run(sys.argv[1:], close_fds=True)"
    app = shlex.join([sys.executable, "-c", parent, str(standin.app), "repeat 3 { kernel work }; sync"])
    script = f"""
        mkdir home; mount -t tmpfs -o ro none home; mount -t tmpfs -o size=64m none /dev/shm
        mount -t tmpfs -o noexec none /var/tmp; unset CUHOST_CACHE XDG_CACHE_HOME
        HOME=$PWD/home TMPDIR=/var/tmp unshare --map-user=1000 "$cuhost" --format json -o report.json -- {app}
        find /dev/shm /var/tmp -mindepth 1"""
    assert in_namespaces(cuhost, standin, script).stdout.split() == ["/var/tmp/cuhost-1000"]
    assert calls(json.loads((cuhost.folder / "report.json").read_text())) == {"work": 3}


def test_counters_that_cannot_be_read_give_one_message_and_tracing_goes_on(cuhost, standin):
    options = ["--plugin", "kernel_stats", "--plugin", "gpu_metrics"]
    report = standin.trace(cuhost, "kernel work; sync", *options, env={"STANDIN_GPUS": "2"}, status=None)
    (note,) = [note for note in report["run"]["notes"] if "metric_sample" in note]
    assert "CUPTI 12.6" in note and calls(report) == {"work": 1}


def test_a_full_disk_stops_only_the_recording(cuhost, standin):
    work = "repeat 100 { kernel early }; sync; sleep 700; repeat 30000 { range %i { kernel late } }; sync; print done"
    script = f"""
        mkdir disk; mount -t tmpfs -o size=64k none disk
        "$cuhost" --record disk/run.cuhost --format json -o report.json {shlex.join(standin.arguments(work))}
        cp disk/run.cuhost ."""
    done = in_namespaces(cuhost, standin, script)
    assert done.stdout == "done\n" and "disk/run.cuhost" in done.stderr
    assert calls(json.loads((cuhost.folder / "report.json").read_text())) == {"early": 100, "late": 30000}
    replayed = cuhost.replay("run.cuhost")
    assert calls(replayed)["early"] == 100 and not replayed["run"]["complete"]


def test_the_collector_and_the_hook_need_no_room_in_the_temporary_folder(cuhost, standin, root):
    app = shlex.join(
        [sys.executable, "-B", "-c", "import torch; torch.DataLoader().__iter__(); torch.run('kernel k; sync')"]
    )
    script = f"""
        mount -t tmpfs -o size=4k none /var/tmp; head -c 4096 /dev/zero > /var/tmp/filler
        export TMPDIR=/var/tmp PYTHONPATH={root}/tests/support/fake_torch STANDIN_LIBRARY={standin.library}
        "$cuhost" --pytorch --plugin kernel_stats --format json -o report.json --record run.cuhost -- {app}"""
    in_namespaces(cuhost, standin, script)
    report = json.loads((cuhost.folder / "report.json").read_text())
    assert (calls(report), report["run"]["complete"]) == ({"k": 1}, True)
    assert "DataLoader.start" in cuhost.replay("run.cuhost", "--plugin", "nvtx_stats").by_name(
        "nvtx_stats", "ranges", "calls"
    )


def test_as_a_containers_first_process_it_reaps_orphans_and_forwards_signals(cuhost, standin):
    app = shlex.join([str(standin.app), "handle TERM; kernel work; sync; print ready; pause; exit 5"])
    script = f"echo $PPID; orphan=$(sleep 0.05 & echo $!); while [ -e /proc/$orphan ]; do sleep 0.01; done; exec {app}"
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    with Live(cuhost, "--", "sh", "-c", script, env=standin.env, wrapper=container) as live:
        assert (live.read(), live.read()) == ("1", "ready")
        first_process = subprocess.check_output(["cat", f"/proc/{live.pid}/task/{live.pid}/children"])
        os.kill(int(first_process), signal.SIGTERM)
        assert live.read() == "handled"
        assert calls(live.finish(5)) == {"work": 1}


def test_without_a_path_the_command_is_looked_for_as_execvp_does(cuhost):
    command = [cuhost.path, "--record", "bare.cuhost", "--", "true"]
    env = {name: value for name, value in cuhost.env.items() if name != "PATH"}
    subprocess.run(command, cwd=cuhost.folder, env=env, check=True, capture_output=True)
    assert "no process used CUDA" in cuhost.replay("bare.cuhost")["run"]["notes"][0]
