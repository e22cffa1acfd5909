"""Labels: kernel_class gives one, and other plugins, exports and explanations go by it."""

import json

import duckdb
import pytest

from support import perfetto_trace

SCENARIO = """
repeat 6
  range forward
    kernel ampere_sgemm_128x64_nn 2ms
    kernel flash_fwd_kernel 3ms
    kernel advect 1ms
  copy host_to_device 1KiB 10us
  kernel ncclDevKernel_AllReduce_Sum_f32_RING_LL 4ms
  sync
"""
TIMES = {"matrix product": 12e6, "attention": 18e6, "other": 6e6, "communication": 24e6}
CLASSES = ["--plugin", "kernel_class"]
BY_CLASS = ["--plugin", "kernel_stats", "--opt", "group=class"]


def by_class(report, column="total_ns"):
    return {row["class"]: row[column] for row in report.rows("kernel_stats", "kernels")}


def test_kernels_are_grouped_by_class(play):
    assert by_class(play(SCENARIO, *CLASSES, *BY_CLASS)) == TIMES
    rows = play(SCENARIO, *CLASSES, "--plugin", "kernel_stats", "--opt", "group=range,class").rows(
        "kernel_stats", "kernels"
    )
    assert [(row["range"], row["class"]) for row in rows][:2] == [(None, "communication"), ("forward", "attention")]


def test_the_users_rules_come_first_and_one_that_matches_nothing_is_reported(play):
    report = play(SCENARIO, *CLASSES, "--opt", "rule=solver=adv*", "--opt", "rule=x=advec", *BY_CLASS)
    assert (by_class(report)["solver"], "other" in by_class(report)) == (6e6, False)
    (finding,) = report.plugin("kernel_class")["findings"]
    assert finding["text"].startswith("No kernel matched `advec`. Near names: `advect`")


def test_names_past_every_limit_keep_their_class(play):
    scenario = f"kernel {'x' * 2000}{{i}} 1us x9000\nkernel sgemm_{{i}} 1us x3"
    assert by_class(play(scenario, *CLASSES, *BY_CLASS), "calls") == {"other": 9000, "matrix product": 3}


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["keep=attention", "keep=matrix*"], {"attention", "matrix product"}),
        (["drop=comm*"], {"attention", "matrix product", "other"}),
        (["keep=*tion", "drop=comm*"], {"attention"}),
    ],
)
def test_a_filter_goes_by_the_label_and_leaves_it_on_the_rows(play, options, kept):
    words = [word for option in options for word in ("--opt", option)]
    report = play(SCENARIO, *CLASSES, "--plugin", "label_filter", *words, *BY_CLASS, "--plugin", "memory_stats")
    assert by_class(report) == {name: TIMES[name] for name in kept}
    assert report.rows("memory_stats", "copies")[0]["calls"] == 6


def test_a_filter_that_matches_nothing_lists_the_texts(play):
    report = play(SCENARIO, *CLASSES, "--plugin", "label_filter", "--opt", "keep=matmul")
    (finding,) = report.plugin("label_filter")["findings"]
    assert finding["text"].endswith("It had `attention`, `communication`, `matrix product`, `other`.")


def test_labels_pass_other_filters(play):
    report = play(SCENARIO, *CLASSES, "--plugin", "nvtx_filter", "--opt", "range=forward", *BY_CLASS)
    assert by_class(report) == {name: ns for name, ns in TIMES.items() if name != "communication"}


@pytest.mark.parametrize("plugins", [BY_CLASS, [*BY_CLASS, *CLASSES], ["--plugin", "label_filter", "--opt", "keep=a"]])
def test_a_label_that_no_earlier_plugin_gives_is_refused_before_the_app_starts(cuhost, plugins):
    assert "--plugin kernel_class gives `class`" in cuhost.run(*plugins, "--", "false", status=125).stderr


def test_labels_survive_the_spool(cuhost, standin, unruly):
    script = "repeat 10000 { kernel sgemm ns=1; kernel relu ns=1; kernel relu ns=1 }; sync"
    slow = ["--plugin", unruly, "--opt", "effort=200000", "--max-queue", "1B", "--max-call-time", "2min"]
    report = standin.trace(cuhost, script, *CLASSES, *slow, *BY_CLASS)
    assert report["run"]["cost"]["plugins"][1]["spooled_bytes"] > 0
    assert by_class(report, "calls") == {"matrix product": 10000, "element-wise": 20000}


def test_the_timeline_and_the_dump_show_labels(play, tmp_path):
    play(
        SCENARIO,
        *CLASSES,
        "--plugin",
        "timeline",
        "--plugin",
        "event_dump",
        "--opt",
        "kind=kernel",
        "--opt",
        "format=jsonl",
    )
    query = """SELECT json_array(extract_arg(arg_set_id, 'debug.class'), sum(dur)) FROM slice
               WHERE extract_arg(arg_set_id, 'debug.class') IS NOT NULL GROUP BY extract_arg(arg_set_id, 'debug.class')"""
    rows = perfetto_trace.query(tmp_path / "cuhost-output/timeline.pftrace", classes=query)["classes"]
    assert dict(rows) == TIMES
    lines = (tmp_path / "cuhost-output/events.jsonl").read_text().splitlines()
    assert {json.loads(line)["class"] for line in lines} == set(TIMES)


def test_an_export_has_a_column_for_each_label_and_follows_filters(cuhost, pushy, tmp_path):
    for rank in (0, 1):
        lines = "".join(f"  {line}\n" for line in [*SCENARIO.strip().splitlines(), 'mark "label name 3"'])
        (tmp_path / f"{rank}.scenario").write_text(f"process rank={rank} pid={rank + 7}\n{lines}")
    clashing = ["--plugin", pushy, "--opt", "label=mark.name", "--allow-control", "--allow-post", "http://127.0.0.1"]
    dropping = ["--plugin", "label_filter", "--opt", "drop=other"]
    cuhost.run("export", "0.scenario", "1.scenario", "--output", "job", *CLASSES, *dropping, *clashing)

    totals = duckdb.sql(f"SELECT class, sum(duration) FROM '{tmp_path}/job/kernel/*/*.parquet' GROUP BY ALL")
    assert dict(totals.fetchall()) == {name: 2 * ns for name, ns in TIMES.items() if name != "other"}
    marks = duckdb.sql(f"SELECT DISTINCT name, label_name FROM '{tmp_path}/job/mark/*/*.parquet'")
    assert marks.fetchall() == [("label name 3", "xxx")]

    refused = cuhost.run("export", "0.scenario", "--output", "other", "--plugin", "kernel_stats", status=125)
    assert "neither filters nor gives labels" in refused.stderr


def test_explain_divides_the_step_by_the_label(cuhost, tmp_path):
    (tmp_path / "run.scenario").write_text(SCENARIO)
    rules = ["--opt", "rule=model=*sgemm*", "--opt", "rule=model=flash*", "--opt", "rule=solver=advect"]
    report = json.loads(cuhost.run("explain", "run.scenario", "--format", "json", *CLASSES, *rules).stdout)
    (diagnose,) = (plugin for plugin in report["plugins"] if plugin["name"] == "diagnose")
    (parts,) = (table["rows"] for table in diagnose["tables"] if table["name"] == "step_parts")
    work = {row["part"]: row["step_ns"] for row in parts if row["kind"] == "work"}
    assert (work["model"], work["solver"], work["communication"]) == (5e6, 1e6, 4e6)
