"""The command line: finding plugins, what a recording collects, and the smaller commands."""

import re

import pytest

SCRIPT = "malloc a 4096; range step { kernel tick; copy d2h 64 blocking=1; sync }; free a"


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["true"],
        ["--plugin", "kernel_stats"],
        ["--opt", "group=name", "--plugin", "kernel_stats", "--", "true"],
        ["--opt", "group", "--", "true"],
        ["--collect", "kernels", "--", "true"],
        ["--collect", "kernel=tick", "--", "true"],
        ["replay"],
    ],
)
def test_wrong_usage_gives_2(cuhost, arguments):
    assert re.search("Usage:|error:", cuhost.run(*arguments, status=2).stderr)


def test_a_plugin_is_a_file_first_then_on_the_path_then_built_in(cuhost):
    (cuhost.folder / "installed").mkdir()
    on_path = {"env": {"CUHOST_PLUGIN_PATH": "absent:installed"}, "status": 125}
    inspect = ["plugin", "inspect", "kernel_stats.wasm"]
    assert cuhost.run(*inspect).stdout.startswith("kernel_stats 0.")
    (cuhost.folder / "installed/kernel_stats.wasm").write_bytes(b"\0asm\1\0\0\0")
    assert "not a cuhost plugin" in cuhost.run(*inspect, **on_path).stderr
    (cuhost.folder / "kernel_stats.wasm").write_text("text")
    assert "not a WebAssembly file" in cuhost.run(*inspect, **on_path).stderr


def test_inspect_shows_options_subscription_version_and_imports(cuhost):
    shown = cuhost.run("plugin", "inspect", "nvtx_filter").stdout
    for part in [
        "built for 0.1.1",
        "Filter: yes",
        "domain=VALUE",
        "[default: *]",
        "\n  range\n",
        "cuhost:plugin/events",
    ]:
        assert part in shown


def test_every_built_in_plugin_is_listed_and_documented(cuhost, root):
    listed = [line.split()[0] for line in cuhost.run("plugin", "list").stdout.splitlines()]
    assert listed == sorted(folder.name for folder in (root / "plugins").iterdir())
    manual = (root / "docs/reference/plugins.md").read_text()
    assert [name for name in listed if f"`{name}`" not in manual] == []


def test_a_default_recording_serves_the_tracing_plugins_and_names_the_flag_for_others(cuhost, standin):
    standin.trace(cuhost, SCRIPT, "--record", "run.cuhost")
    names = ["nvtx_stats", "memory_stats", "nccl_stats", "diagnose", "timeline", "flight_recorder"]
    report = cuhost.replay("run.cuhost", *(word for name in names for word in ("--plugin", name)))
    assert ([plugin["status"] for plugin in report["plugins"]], report["run"]["notes"]) == (["ok"] * len(names), [])

    refusal = cuhost.run("replay", "run.cuhost", "--plugin", "api_stats", status=125).stderr
    standin.trace(cuhost, SCRIPT, "--record", "run.cuhost", "--collect", re.search("--collect '(.*)'", refusal)[1])
    assert (
        cuhost.replay("run.cuhost", "--plugin", "api_stats").by_name("api_stats", "calls", "calls")["cudaMalloc"] == 1
    )


def test_what_was_not_recorded_never_reads_as_zero(cuhost, standin):
    standin.trace(cuhost, SCRIPT, "--plugin", "nvtx_filter", "--opt", "range=*", "--record", "r", "--collect", "none")
    assert "--collect 'default,kernel'" in cuhost.run("replay", "r", status=125).stderr
    assert "kernel unavailable: not recorded" in cuhost.replay("r", "--plugin", "nvtx_stats")["run"]["notes"][0]


def test_a_replay_covers_all_windows_or_one(cuhost):
    (cuhost.folder / "run.scenario").write_text("window\nkernel a\nwindow\nkernel b\nbatch\nwindow\nkernel c\nwindow\n")

    def kernels(*arguments):
        return sorted(cuhost.replay("run.scenario", *arguments).by_name("kernel_stats", "kernels", "calls"))

    assert (kernels(), kernels("--window", 1), kernels("--window", 2)) == (["a", "c"], ["a"], ["c"])
    assert "has 2" in cuhost.run("replay", "run.scenario", "--window", 3, status=125).stderr


def test_a_replay_never_overwrites_its_input(cuhost):
    (cuhost.folder / "run.scenario").write_text("kernel a\n")
    assert "would overwrite" in cuhost.run("replay", "run.scenario", "--output", "./run.scenario", status=125).stderr
    assert (cuhost.folder / "run.scenario").read_text() == "kernel a\n"


def test_a_command_that_is_not_found_leaves_earlier_files_alone(cuhost):
    files = [cuhost.folder / name for name in ("run.cuhost", "report.txt")]
    cuhost.run("--record", files[0], "--output", files[1], "--", "true")
    earlier = [file.read_bytes() for file in files]
    cuhost.run("--record", files[0], "--output", files[1], "--", "./absent", status=127)
    assert all(earlier) and [file.read_bytes() for file in files] == earlier


@pytest.mark.parametrize("argument", ["bash", "zsh", "fish", "--man"])
def test_completions_and_the_man_page_know_the_flags(cuhost, argument):
    assert "capture-range" in cuhost.run("completions", argument).stdout.replace("\\", "")
