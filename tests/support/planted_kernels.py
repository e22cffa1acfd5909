"""The known answers of the planted kernels and the two slow jobs, for live runs and their recordings alike."""

from support import ROOT
from support.tensors import evidence

BY_COUNTERS = {
    "uncoalesced": "uncoalesced_access",
    "uncoalesced_store": "uncoalesced_access",
    "bank_conflicts": "bank_conflicts",
    "low_occupancy": "low_occupancy",
    "spills": "spills",
    "divergence": "divergence",
    "contended_atomics": "contended_atomics",
    "accidental_fp64": "accidental_fp64",
}
# A sample doesn't show how many of its warp's threads are active.
BY_SAMPLES = {kernel: code for kernel, code in BY_COUNTERS.items() if code != "divergence"}

TEXTBOOK = {
    **dict.fromkeys(
        ["slow_nearest", "slow_matvec", "slow_matmul", "slow_structs", "slow_gather"], "uncoalesced_access"
    ),
    **dict.fromkeys(["slow_sigmoid", "slow_gelu"], "accidental_fp64"),
}

EVERY_FINDING = ["--plugin", "kernel_detail", "--opt", "min_percent=0"]


def warnings(report):
    """kernel_detail's warnings, by kernel."""
    findings = [found for found in report.plugin("kernel_detail")["findings"] if found["severity"] == "warning"]
    return {evidence(found)["kernel"]: found | {"evidence": evidence(found)} for found in findings}


def codes(report):
    return {kernel: finding["code"] for kernel, finding in warnings(report).items()}


def line_with(path, text):
    """`NAME:LINE` of the one line of a file that has this text."""
    [number] = [number for number, line in enumerate((ROOT / path).read_text().splitlines(), 1) if text in line]
    return f"{path.rpartition('/')[2]}:{number}"


def check_slow_kernels(report):
    assert codes(report) == {"swap_pairs": "low_occupancy", "transpose_add": "uncoalesced_access"}
    found = warnings(report)
    assert "3% occupancy, limited by its shared memory" in found["swap_pairs"]["text"]
    load = line_with("examples/jobs/slow_kernels.cu", "float value = in[")
    assert found["transpose_add"]["evidence"]["line"].endswith(load)


def check_slow_triton(report):
    assert codes(report) == {"column_sums": "uncoalesced_access"}
    evidence = warnings(report)["column_sums"]["evidence"]
    assert evidence["line"].endswith(line_with("examples/jobs/slow_triton.py", "tl.load"))
    assert "tl.load" in evidence["source"]
