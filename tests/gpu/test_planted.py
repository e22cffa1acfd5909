"""Each planted problem ranks first, and its cure doesn't raise it."""

import pytest

pytestmark = pytest.mark.timing

CUDA_CASES = [
    "launch_bound",
    "short_graphs",
    "sync_in_loop",
    "pageable_copy",
    "synchronous_copy",
    "allocation_in_loop",
    "module_load_in_loop",
    "small_grid",
    "stream_dependency",
    "host_gap",
]


def findings(cuhost, *command):
    return cuhost.trace("--plugin", "diagnose", *command).plugin("diagnose")["findings"]


@pytest.mark.parametrize("case", CUDA_CASES)
def test_planted_in_cuda(cuhost, nvcc, case):
    program = nvcc("examples/planted/planted.cu", "-lcuda")
    first = findings(cuhost, "--", program, case)[0]
    assert (first["code"], first["severity"]) == (case, "warning")
    assert "in `step`" in first["text"]
    assert case not in [finding["code"] for finding in findings(cuhost, "--", program, case, "cured")]


@pytest.mark.parametrize("case", ["sync_in_loop", "slow_dataloader", "gc_pause"])
def test_planted_in_pytorch(cuhost, python, root, case):
    script = root / "examples/planted/planted.py"
    command = ["--pytorch", "--python-lines", "--", python, script, case]
    first = findings(cuhost, *command)[0]
    assert (first["code"], first["severity"]) == (case, "warning")
    if case == "sync_in_loop":
        line = script.read_text().splitlines().index("            total += loss.item()") + 1
        assert first["text"].endswith(f"planted.py:{line}.")
    assert case not in [finding["code"] for finding in findings(cuhost, *command, "cured")]


def test_the_small_training_step_is_launch_bound_and_the_large_one_not(cuhost, python, root):
    cuhost.run("--record", "run.cuhost", "--", python, root / "examples/workloads/train_step.py", "--steps", 50)

    def warnings(skip, steps):
        report = cuhost.replay("run.cuhost", "--plugin", "diagnose", "--step", "step", "--skip", skip, "--steps", steps)
        return [found["code"] for found in report.plugin("diagnose")["findings"] if found["severity"] == "warning"]

    # The script warms up with 20 small steps and 3 large ones.
    assert warnings(23, 50)[0] == "launch_bound"
    assert "launch_bound" not in warnings(73, 10)
