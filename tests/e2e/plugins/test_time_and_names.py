"""kernel_stats and nvtx_stats count overlap once, and give names that a person can read."""

import pytest

from support import ROOT

DATA = ROOT / "tests/data/stats"
JOBS = ROOT / "tests/data/jobs"
MS = 1_000_000
STATS = ["--plugin", "kernel_stats", "--plugin", "nvtx_stats"]


def write(cuhost, scenario):
    (cuhost.folder / "run.scenario").write_text(scenario)
    return "run.scenario"


def test_a_kernel_that_starts_early_and_waits_gets_only_its_tail(cuhost):
    produce, consume = cuhost.replay(JOBS / "early_launch.cuhost").rows("kernel_stats", "kernels")
    assert (produce["name"], consume["name"]) == ("produce()", "consume()")
    assert produce["exposed_ns"] == pytest.approx(100 * MS, rel=0.01)
    assert consume["exposed_ns"] == pytest.approx(2 * MS, rel=0.1)
    assert consume["total_ns"] > produce["total_ns"]


def test_four_streams_count_once(cuhost):
    report = cuhost.replay(DATA / "overlap_4_streams.cuhost", *STATS)
    [kernel] = report.rows("kernel_stats", "kernels")
    assert kernel["total_ns"] == pytest.approx(100 * MS, rel=0.01)
    assert kernel["exposed_ns"] == pytest.approx(25 * MS, rel=0.05)
    assert report.by_name("nvtx_stats", "ranges", "busy_ns")["step"] == kernel["exposed_ns"]


def test_a_long_kernel_that_comes_after_all_that_it_overlaps_is_counted_exactly(cuhost):
    short = "range step\n  repeat 70000\n    kernel short 10us\n    wait 99us\n"
    late = "batch\nrange step at=0\n  kernel long start=0 8s stream=9\n"
    report = cuhost.replay(write(cuhost, short + late), *STATS)
    assert report.by_name("kernel_stats", "kernels", "exposed_ns") == {"long": 8000 * MS, "short": 0}
    assert report.by_name("nvtx_stats", "ranges", "busy_ns") == {"step": 8000 * MS}
    assert [plugin["findings"] for plugin in report["plugins"]] == [[], []]


def test_specialisations_of_one_triton_function_get_their_own_rows(cuhost):
    slow, quick, other = cuhost.replay(DATA / "triton_variants.cuhost").rows("kernel_stats", "kernels")
    assert [(row["name"], row["calls"]) for row in (slow, quick)] == [("mix", 50), ("mix", 50)]
    assert slow["min_ns"] > 10 * quick["max_ns"]
    assert [row["variant"] for row in (slow, quick, other)] == ["24 regs", "22 regs", None]


def test_inherited_time_stands_apart(cuhost):
    scenario = "range head\n  kernel own 1ms\n  thread 2\n    kernel loader 5ms stream=9\n"
    [row] = cuhost.replay(write(cuhost, scenario), "--plugin", "nvtx_stats").rows("nvtx_stats", "ranges")
    assert (row["gpu_ns"], row["inherited_gpu_ns"], row["inherited_kernels"]) == (6 * MS, 5 * MS, 1)


LAYERS = """
range "Block: layers.{i}" x32
  range conv1
    kernel gemm 1ms
  range conv2
    kernel gemm 2ms
"""


def test_layers_fold_and_keep_their_whole_names_in_json(cuhost):
    report = cuhost.replay(write(cuhost, LAYERS), "--plugin", "nvtx_stats")
    assert report.by_name("nvtx_stats", "ranges_folded", "names") == {"Block: layers.*": 32, "conv1": 1, "conv2": 1}
    assert report.by_name("nvtx_stats", "ranges_folded", "gpu_ns")["Block: layers.*"] == 96 * MS
    whole = report.by_name("nvtx_stats", "ranges", "gpu_ns")
    assert (len(whole), whole["Block: layers.31"]) == (34, 3 * MS)


@pytest.mark.parametrize("format_name", ["table", "markdown"])
def test_people_see_the_folded_table_unless_they_turn_it_off(cuhost, format_name):
    command = ["replay", write(cuhost, LAYERS), "--format", format_name, "--plugin", "nvtx_stats"]
    folded = cuhost.run(*command).stdout
    assert "Block: layers.*" in folded
    assert "Block: layers.1" not in folded
    assert "not shown: the table ranges" in folded
    assert "Block: layers.1" in cuhost.run(*command, "--opt", "fold=false").stdout


def test_a_compilers_ranges_do_not_crowd_out_the_users(cuhost):
    scenario = 'range "XlaPass:#name=dce,program_id={i}#" 1ms x9000\nrange train_step 1us x3\n'
    report = cuhost.replay(write(cuhost, scenario), "--plugin", "nvtx_stats")
    folded = [(row["name"], row["calls"], row["names"]) for row in report.rows("nvtx_stats", "ranges_folded")]
    assert folded == [("train_step", 3, 1), ("XlaPass:*", 9000, None)]
    calls = report.by_name("nvtx_stats", "ranges", "calls")
    assert (calls["train_step"], calls["(other names)"]) == (3, 9000 - 8192)


def test_a_real_jax_run_shows_the_users_function_before_the_compilers_ranges(cuhost):
    report = cuhost.replay(JOBS / "jax_mlp.cuhost", "--plugin", "nvtx_stats")
    folded = [row["name"] for row in report.rows("nvtx_stats", "ranges_folded")]
    step = next(place for place, name in enumerate(folded) if "hlo_module=jit_train_step" in name)
    assert step < folded.index("XlaPass:*")
    assert len(folded) * 10 < len(report.rows("nvtx_stats", "ranges"))
