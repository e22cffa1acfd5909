"""The diagnose plugin in the real host."""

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


def diagnose(cuhost, scenario):
    (cuhost.folder / "run.scenario").write_text(scenario)
    return cuhost.replay("run.scenario", "--plugin", "diagnose")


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
