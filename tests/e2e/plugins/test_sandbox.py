"""A plugin that misbehaves is stopped and named, and the app and the other plugins go on."""

import os
import resource
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

# The unruly plugin misbehaves at `boom`, in the second of three batches.
SCENARIO = "kernel fine x2\nbatch\nkernel boom\nbatch\nkernel fine\n"
SMALL = ["--max-memory", "32MiB", "--max-log", "4KiB", "--max-report", "1MiB", "--max-output", "1MiB"]
SMALL += ["--max-handles", "24"]


@pytest.fixture(autouse=True)
def files(tmp_path):
    (tmp_path / "run.scenario").write_text(SCENARIO)
    (tmp_path / "granted").mkdir()
    (tmp_path / "granted/note.txt").write_text("note")


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def seen(report):
    return report.by_name("unruly", "seen", "value")


def calls(plugin):
    return {row["name"]: row["calls"] for row in plugin["tables"][0]["rows"]}


@pytest.mark.parametrize(
    ("action", "cause", "has_backtrace"),
    [
        ("panic", "on purpose", True),
        ("fail", "on purpose", False),
        ("loop", "--max-call-time", True),
        ("sleep", "tried to sleep", True),
        ("recurse", "recursed too deeply", True),
        ("eat", "--max-memory", True),
        ("flood_log", "--max-log", True),
        ("flood_prints", "--max-log", True),
        ("flood_output", "--max-output", True),
        ("many_files", "--max-handles", True),
        ("hoard_handles", "--max-handles", True),
        ("escape", "not a name for an output file", True),
        ("bad_string", "string 123456", True),
        ("read_unpromised", "it read kernel.grid_x, which it left out", True),
        ("read_unsubscribed", "it read `copy` rows, but did not subscribe to `copy`", True),
        ("read_unsubscribed_column", "it read `copy` rows, but did not subscribe to `copy`", True),
        ("read_steps", "it read kernel.phase, but did not subscribe to `step`", True),
        ("control", "--allow-control", True),
        ("post", "--allow-post URL", True),
        ("early_report", "outside `report`", True),
        ("bad_mask", "99 entries for 1 `kernel` rows", True),
        ("ragged_table", "not whole", False),
        ("twin_columns", "two columns named `a`", True),
        ("huge_report", "--max-report", True),
        ("early_saving", "a saving before any finding", True),
        ("keep_batch", "no longer holds", True),
    ],
)
def test_a_misbehaving_plugin_is_stopped_with_its_last_good_report(cuhost, unruly, action, cause, has_backtrace):
    plugins = ["--plugin", "kernel_stats", "--plugin", unruly, "--opt", f"do={action}", "--allow-dir", "granted"]
    limits = [*SMALL, "--max-call-time", "1s" if action == "loop" else "30s"]
    report = cuhost.replay("run.scenario", *plugins, "--plugin", "kernel_stats", *limits, status=3, preexec_fn=capped)

    beside, failed, after = report["plugins"]
    assert (beside["status"], calls(beside)) == ("ok", {"fine": 3, "boom": 1})
    assert (failed["name"], failed["status"], seen(report)) == ("unruly", "failed", {"kernels": 2})
    assert cause in failed["error"].splitlines()[0]
    assert ("unruly" in failed["error"].partition("\n")[2]) == has_backtrace
    assert (after["status"], calls(after)["fine"]) == ("filter_failed", 2)
    assert "unruly" in after["error"]
    assert len(report.done.stderr) <= 4096
    assert not (cuhost.folder / "escaped").exists()


def test_a_saving_is_left_out_where_the_host_is_too_old_for_it(cuhost, unruly):
    def saving(plugin):
        report = cuhost.replay("run.scenario", "--plugin", plugin, "--opt", "do=state_saving")
        (finding,) = report.plugin("unruly")["findings"]
        return finding["saving_ns"]

    # Under other names, the feature and its function are as unknown to this host as they are to 0.1.0.
    renamed = unruly.read_bytes().replace(b"HostFeature", b"NextFeature").replace(b"set-saving", b"new-saving")
    (cuhost.folder / "later.wasm").write_bytes(renamed)
    assert (saving(unruly), saving("later.wasm")) == (5_000_000_000, None)


# The second is as if the source of a plugin for 0.1.0 were built again, since it then never asks to be strict.
@pytest.mark.parametrize("change", [(b"@0.1.1", b"@0.1.0"), (b"HostFeature", b"NextFeature")])
def test_a_plugin_written_for_the_first_interface_may_read_what_it_did_not_subscribe_to(cuhost, unruly, change):
    (cuhost.folder / "old.wasm").write_bytes(unruly.read_bytes().replace(*change))
    report = cuhost.replay("run.scenario", "--plugin", "old.wasm", "--opt", "do=read_unsubscribed")
    assert seen(report) == {"kernels": 4}
    mistake = "read `copy` rows, but did not subscribe to `copy`"
    assert report["run"]["notes"] == [f"the plugin unruly {mistake}"]
    assert report.done.stderr == f"[unruly] warning: it {mistake}\n"


def test_the_app_goes_on_and_keeps_its_status(cuhost, standin, unruly):
    plugins = ["--plugin", "kernel_stats", "--plugin", unruly, "--opt", "do=panic"]
    script = "kernel boom; sync; sleep 400; kernel fine; sync; print done"
    report = standin.trace(cuhost, script, *plugins, status=3)
    assert (report.done.stdout, report["run"]["exit_code"]) == ("done\n", 0)
    assert report.by_name("kernel_stats", "kernels", "calls") == {"boom": 1, "fine": 1}
    assert standin.trace(cuhost, f"{script}; exit 7", *plugins, status=7).plugin("unruly")["status"] == "failed"


def test_a_slow_plugin_catches_up_from_the_spool_and_a_full_spool_counts_its_losses(cuhost, standin, unruly):
    script = "repeat 30000 { kernel fine ns=1 }; sync"
    plugins = ["--plugin", "kernel_stats", "--plugin", unruly, "--opt", "effort=200000", "--max-queue", "1B"]
    spooled = standin.trace(cuhost, script, *plugins, "--max-call-time", "2min")
    assert (seen(spooled), spooled["run"]["complete"]) == ({"kernels": 30000}, True)
    assert spooled["run"]["cost"]["plugins"][1]["spooled_bytes"] > 0

    full = standin.trace(cuhost, script, *plugins[2:], "--max-spool", "0B", "--max-call-time", "2min")
    assert (seen(full)["kernels"] + full["run"]["lost_events"], full["run"]["complete"]) == (30000, False)


def test_a_signal_ends_the_wait_for_a_slow_plugin_and_leaves_a_whole_recording(cuhost, standin, unruly):
    plugin = ["--plugin", unruly, "--opt", "effort=1000000000000", "--max-call-time", "2min"]
    command = [cuhost.path, *plugin, "--record", "run.cuhost", *standin.arguments("kernel fine; sync")]
    with subprocess.Popen(command, cwd=cuhost.folder, env=cuhost.env | standin.env, stderr=subprocess.PIPE) as run:
        assert any(b"catch up" in line for line in run.stderr)
        run.send_signal(signal.SIGINT)
    assert run.returncode == -signal.SIGINT
    assert cuhost.replay("run.cuhost")["run"]["complete"]


def test_a_plugin_sees_only_what_it_was_granted(cuhost, unruly):
    def probe(*grants):
        plugin = ["--plugin", unruly, "--opt", "do=probe"]
        report = cuhost.replay("run.scenario", *plugin, *plugin, *grants, env={"GRANTED": "1"})
        return [{row["name"]: row["value"] for row in found["tables"][0]["rows"]} for found in report["plugins"]]

    bare, granted = probe("--allow-dir", "granted", "--allow-env", "GRANTED")
    nothing = {"now": "0", "variables": "0", "reads": "false", "writes": "false", "leaves": "false"}
    assert bare == nothing | {"kernels": 4, "random": bare["random"]}
    assert granted == bare | {"variables": "1", "reads": "true"}
    assert probe("--allow-dir", "granted:rw") == [bare, bare | {"reads": "true", "writes": "true"}]
    assert bare["random"] != "0"


def test_grants_apply_only_from_a_named_configuration(cuhost, unruly):
    config = f'[[plugin]]\nname = "{unruly}"\noptions = {{ do = "probe", effort = 0 }}\nallow_dir = ["granted"]\n'
    (cuhost.folder / "cuhost.toml").write_bytes(b"\xef\xbb\xbf" + config.replace("\n", "\r\n").encode())
    inside = {"cwd": cuhost.folder / "granted"}
    found = cuhost.replay("../run.scenario", **inside)
    assert seen(found)["reads"] == "false"
    assert "--config" in found.done.stderr
    assert seen(cuhost.replay("../run.scenario", "--config", "../cuhost.toml", **inside))["reads"] == "true"

    (cuhost.folder / "cuhost.toml").write_text('[[plugin]]\nname = "budget"\noptions.file = "granted/note.txt"\n')
    assert "--config" in cuhost.run("replay", "run.scenario", status=125).stderr
    (cuhost.folder / "cuhost.toml").write_text('[[plugins]]\nname = "budget"\n')
    assert "unknown field `plugins`" in cuhost.run("replay", "run.scenario", status=125).stderr
    (cuhost.folder / "cuhost.toml").write_text("")
    assert "no [[plugin]]" in cuhost.run("replay", "run.scenario", status=125).stderr


def test_prints_go_to_stderr_under_the_plugins_name_as_text(cuhost, unruly):
    stderr = cuhost.replay("run.scenario", "--plugin", unruly, "--opt", "do=print").done.stderr
    assert "\x1b" not in stderr
    assert [line.split()[:2] for line in stderr.splitlines()] == [["[unruly]", "hello"], ["[unruly]", "unended"]]


def test_an_output_file_replaces_a_link_and_never_another_plugins_file(cuhost, unruly):
    out = cuhost.folder / "out"
    out.mkdir()
    (out / "result.txt").symlink_to("../granted/note.txt")
    cuhost.replay("run.scenario", *["--plugin", unruly, "--opt", "do=write"] * 2, "--output-dir", out)
    assert {file.name: file.read_text() for file in out.iterdir()} == dict.fromkeys(
        ["result.txt", "2-result.txt"], "written"
    )
    assert (cuhost.folder / "granted/note.txt").read_text() == "note"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--plugin", "run.scenario"], "not a WebAssembly file"),
        (["--plugin", "empty.wasm"], "not a cuhost plugin"),
        (["--plugin", "cut.wasm"], "cannot load the plugin cut.wasm"),
        (["--plugin", "newer.wasm"], "built for interface 0.2.0"),
        (["--plugin", "needy.wasm"], "needs interface 0.1.777, and this cuhost has 0.1.1"),
        (["--plugin", "absent"], "Built in: api_stats"),
        (["--plugin", "whole.wasm", "--max-plugin-size", "1KiB"], "--max-plugin-size"),
        (["--plugin", "whole.wasm", "--opt", "do=want_new_kind"], "needs `teleport` events"),
        (["--plugin", "whole.wasm", "--opt", "colour=red"], "no option `colour`; it has do, effort"),
        (["--plugin", "whole.wasm", "--opt", "do=read_undeclared_option"], "`colour`, but did not declare it"),
        (["--plugin", "whole.wasm", "--opt", "do=limit_kernels_to_functions"], "only the api_ kinds"),
        (["--plugin", "whole.wasm", "--opt", "effort=much"], "--opt effort=much"),
        (["--plugin", "whole.wasm", "--allow-dir", "absent"], "--allow-dir absent"),
        (["--plugin", "nvtx_filter"], "--opt range="),
    ],
)
def test_a_plugin_that_cannot_run_is_refused_before_the_app_starts(cuhost, unruly, arguments, message):
    wasm = unruly.read_bytes()
    variants = {"whole": wasm, "empty": wasm[:8], "cut": wasm[:5000], "newer": wasm.replace(b"@0.1.1", b"@0.2.0")}
    variants["needy"] = wasm.replace(b"0.0.777", b"0.1.777")
    for name, data in variants.items():
        (cuhost.folder / f"{name}.wasm").write_bytes(data)
    assert message in cuhost.run(*arguments, "--", "touch", "started", status=125).stderr
    assert not (cuhost.folder / "started").exists()


def test_the_compile_cache_is_private_and_survives_races_and_damage(cuhost, unruly):
    def run(_=None):
        report = cuhost.replay("run.scenario", "--plugin", unruly, env={"CUHOST_CACHE": str(cuhost.folder / "cache")})
        assert seen(report) == {"kernels": 4}
        return report.done.stderr

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, range(3)))
    folder = cuhost.folder / "cache/compiled"
    (entry,) = folder.iterdir()
    assert (folder.stat().st_mode & 0o777, entry.stat().st_mode & 0o777) == (0o700, 0o600)

    good, inode = entry.read_bytes(), entry.stat().st_ino
    run()
    assert entry.stat().st_ino == inode
    for damaged in (good[:9000] + bytes([good[9000] ^ 1]) + good[9001:], good[:20]):
        entry.write_bytes(damaged)
        run()
        assert entry.read_bytes() == good

    os.chmod(folder, 0o777)
    assert "not using the compile cache" in run()
