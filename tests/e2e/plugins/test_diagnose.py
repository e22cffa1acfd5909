"""The diagnose plugin in the real host."""

import pytest

from support import ROOT
from support.diagnosis import diagnose, findings

# Of examples/planted, on an H100.
RECORDINGS = ROOT / "tests/data/planted"
PLANTED = sorted(path for path in RECORDINGS.glob("*.cuhost") if not path.stem.endswith("-cured"))
PARTS = ["compute_ns", "copy_ns", "communication_ns", "idle_ns"]

RANKS = """
process trainer rank={i} x2
  repeat 20
    range step
      kernel gemm 2ms
      kernel ncclDevKernel_AllReduce 3ms stream=9
      sync
process trainer rank=2
  repeat 20
    range step
      range DataLoader.next 9ms
      kernel gemm 2ms
      sync
"""


def test_each_rank_has_its_own_accounts(cuhost):
    report = diagnose(cuhost, RANKS)
    steady = [row for row in report.rows("diagnose", "time") if row["phase"] == "steady"]
    assert [(row["device"], row["communication_ns"] > 19e6, row["idle_share"] > 0.8) for row in steady] == [
        (0, True, False),
        (1, True, False),
        (2, False, True),
    ]
    assert all(sum(row[part] for part in PARTS) == row["span_ns"] for row in steady)
    assert report.plugin("diagnose")["findings"][0]["code"] == "slow_dataloader"


def test_a_small_grid_in_a_graph_is_named_by_its_capture_range(cuhost):
    report = diagnose(cuhost, "range replay x20\n  graph\n    range attention\n      kernel softmax 1ms grid=8\n")
    finding = report.plugin("diagnose")["findings"][0]
    assert (finding["code"], finding["text"].endswith("in `attention`.")) == ("small_grid", True)


def test_a_run_without_gpu_work_says_so(cuhost):
    assert [finding["code"] for finding in diagnose(cuhost, "range a 1ms\n").plugin("diagnose")["findings"]] == [
        "no_work"
    ]


def warnings(cuhost, recording):
    return findings(cuhost.replay(recording, "--plugin", "diagnose"), "warning")


@pytest.mark.parametrize("planted", PLANTED, ids=lambda path: path.stem)
def test_on_a_real_recording_the_planted_problem_is_first_and_the_cure_is_clean(cuhost, planted):
    code = planted.stem.removeprefix("py-")
    assert next(iter(warnings(cuhost, planted))) == code
    assert code not in warnings(cuhost, planted.with_stem(f"{planted.stem}-cured"))


def test_every_finding_has_a_recording():
    assert len({path.stem.removeprefix("py-") for path in PLANTED}) == 12


def test_the_planted_item_is_named_by_its_line(cuhost, root):
    line = (root / "examples/planted/planted.py").read_text().splitlines().index("            total += loss.item()") + 1
    warning = warnings(cuhost, RECORDINGS / "py-sync_in_loop.cuhost")["sync_in_loop"]
    assert warning["text"].endswith(f"at examples/planted/planted.py:{line}.")
