"""Each planted problem ranks first, and its cure doesn't raise it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

pytestmark = pytest.mark.timing

PYTORCH_CASES = ["sync_in_loop", "slow_dataloader", "gc_pause"]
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


def test_pytorch_programs(cuhost, python, root):
    """One test, so that the processes can start together and then take turns on the GPU."""
    planted = root / "examples/planted/planted.py"
    hooks = ["--pytorch", "--python-lines"]
    runs = {case: (hooks, [planted, case]) for case in PYTORCH_CASES}
    runs |= {f"{case}-cured": (hooks, [planted, case, "cured"]) for case in PYTORCH_CASES}
    runs["generate"] = (hooks, [root / "examples/pytorch/generate.py"])
    runs["train"] = ([], [root / "examples/workloads/train_step.py", "--steps", 20])

    def record(name):
        options, script = runs[name]
        cuhost.run(*options, "--record", name, "--", python, root / "tests/gpu/programs/take_turn.py", "lock", *script)

    def warnings(name, *options):
        found = cuhost.replay(name, "--plugin", "diagnose", *options).plugin("diagnose")["findings"]
        return [(finding["code"], finding["text"]) for finding in found if finding["severity"] == "warning"]

    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(record, runs))

    for case in PYTORCH_CASES:
        assert warnings(case)[0][0] == case
        assert case not in dict(warnings(f"{case}-cured"))
    line = planted.read_text().splitlines().index("            total += loss.item()") + 1
    assert warnings("sync_in_loop")[0][1].endswith(f"planted.py:{line}.")
    assert warnings("generate")[0][0] == "launch_bound"
    # train_step.py warms up with 23 steps, then runs its small ones and 10 large ones.
    assert warnings("train", "--step", "step", "--skip", 23, "--steps", 20)[0][0] == "launch_bound"
    assert "launch_bound" not in dict(warnings("train", "--step", "step", "--skip", 43))
