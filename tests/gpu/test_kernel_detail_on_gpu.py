"""Occupancy, PC samples and counters on a real GPU. A test that uses the counters needs the GPU to itself."""

import re

import pytest

from support import planted_kernels as planted

ALONE = pytest.mark.timing


def explain(cuhost, *command):
    cuhost.run("explain", "--record", "run.cuhost", "--", *command)
    return cuhost.replay("run.cuhost", "--plugin", "kernel_detail")


def test_occupancy_is_what_cudas_api_says(cuhost, nvcc):
    report = cuhost.trace("--plugin", "kernel_detail", "--", nvcc("tests/gpu/programs/occupancy.cu"))
    expected = dict(map(int, line.split()) for line in report.done.stdout.splitlines())
    rows = report.rows("kernel_detail", "kernels")
    assert {int(re.search(r"\d+", row["name"])[0]): row["blocks_per_sm"] for row in rows} == expected
    assert {row["occupancy_limit"] for row in rows} >= {"registers", "shared memory", "block size"}


@ALONE
def test_explain_answers_slow_kernels(cuhost, nvcc):
    planted.check_slow_kernels(explain(cuhost, nvcc("examples/jobs/slow_kernels.cu", "-lineinfo")))


@ALONE
def test_explain_answers_slow_triton(cuhost, python, root):
    planted.check_slow_triton(explain(cuhost, python, root / "examples/jobs/slow_triton.py"))


@ALONE
def test_samples_find_the_planted_kernels_and_no_others(cuhost, nvcc):
    program = nvcc("examples/planted/kernels.cu", "-lineinfo")
    report = cuhost.trace("--pc-sampling", *planted.EVERY_FINDING, "--", program, "all", env={"STEPS": "5"})
    assert planted.codes(report) == planted.BY_SAMPLES


@ALONE
def test_the_textbooks_mistakes_are_found_and_nothing_else(cuhost, nvcc):
    command = [*planted.EVERY_FINDING, "--", nvcc("examples/planted/textbook.cu", "-lineinfo")]
    assert planted.codes(cuhost.trace("--kernel-counters", *command, env={"STEPS": "5"})) == planted.TEXTBOOK
    # Samples may be too few to show the others.
    by_samples = planted.codes(cuhost.trace("--pc-sampling", *command, env={"STEPS": "20"}))
    assert by_samples.items() <= planted.TEXTBOOK.items() and {"slow_matmul", "slow_gelu"} <= by_samples.keys()


@ALONE
def test_a_replay_finds_divergence_and_leaves_the_results_alone(cuhost, nvcc):
    command = ["--", nvcc("examples/planted/kernels.cu", "-lineinfo"), "divergence", "divergence_cured"]
    report = cuhost.trace("--kernel-counters=divergence*", *planted.EVERY_FINDING, *command, env={"STEPS": "5"})
    assert planted.codes(report) == {"divergence": "divergence"}
    assert report.done.stdout == cuhost.trace(*command, env={"STEPS": "5"}).done.stdout


@ALONE
@pytest.mark.parametrize(
    ("flag", "case", "launches"),
    [
        ("--pc-sampling", "graph", 600),
        ("--kernel-counters=strided", "both", 1000),
        ("--kernel-counters", "threads", 1840),
    ],
)
def test_each_launch_counts_once_in_the_app(cuhost, nvcc, flag, case, launches):
    report = cuhost.trace(flag, "--", nvcc("tests/gpu/programs/inspected.cu", "-lineinfo"), case)
    assert report.done.stdout == f"{launches}\n" and report["run"]["complete"]
    assert planted.codes(report) == {"strided": "uncoalesced_access"}


@ALONE
def test_of_two_processes_one_is_sampled_and_neither_is_harmed(cuhost, nvcc):
    program = nvcc("tests/gpu/programs/inspected.cu", "-lineinfo")
    report = cuhost.trace("--pc-sampling", "--", "sh", "-c", f"{program} loop & {program} loop && wait $!")
    assert report.done.stdout == "600\n600\n"
    assert sum("another cuhost process" in note for note in report["run"]["notes"]) == 1
    assert report.rows("kernel_detail", "lines")
