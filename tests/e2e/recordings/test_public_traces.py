"""Other tools' traces of real jobs, against counts that were made from the files alone.

The files are not in the repository. These tests skip where ../shared/traces is absent.
"""

import json
from collections import Counter, defaultdict

import duckdb
import pytest

from support.binary import ROOT, Report

TRACES = ROOT.parent / "shared/traces"
if not TRACES.is_dir():
    pytest.skip("there is no ../shared/traces", allow_module_level=True)

EXPECTED = json.loads((TRACES / "expected.json").read_text())
DLRM = TRACES / "param-dlrm-8rank"


def exported(cuhost, path, *kinds):
    """The rows of each kind, as dictionaries."""
    cuhost.run("export", path, "--output", "job", "--require-complete")
    tables = []
    for kind in kinds:
        rows = []
        if (cuhost.folder / "job" / kind).exists():
            found = duckdb.connect().read_parquet(f"{cuhost.folder}/job/{kind}/*/*.parquet", hive_partitioning=True)
            rows = [dict(zip(found.columns, row, strict=True)) for row in found.fetchall()]
        tables.append(rows)
    return tables


def explain(cuhost, path):
    done = cuhost.run("explain", path, "--format", "json")
    return Report(done.stdout, done)


def total_ns(rows):
    return sum(row["end"] - row["start"] for row in rows)


def union_ns(rows):
    total = reached = 0
    for start, end in sorted((row["start"], row["end"]) for row in rows):
        total += max(0, end - max(start, reached))
        reached = max(reached, end)
    return total


def figures(kernels, others):
    nccl = [row for row in kernels if row["name"].startswith("nccl")]
    compute = [row for row in kernels if not row["name"].startswith("nccl")]
    work = kernels + others
    launched = [row for row in kernels if row["launch_time"] is not None]
    return {
        "kernels": len(kernels),
        "kernel_ns": total_ns(kernels),
        "distinct_names": len({row["name"] for row in kernels}),
        "nccl_kernels": len(nccl),
        "nccl_ns": total_ns(nccl),
        "sendrecv_ns": total_ns(row for row in nccl if "SendRecv" in row["name"]),
        "compute_busy_ns": union_ns(compute),
        "nccl_exposed_ns": union_ns(kernels) - union_ns(compute),
        "busy_ns": union_ns(work),
        "gpu_span_ns": max((row["end"] for row in work), default=0) - min((row["start"] for row in work), default=0),
        "copies_and_memsets": len(others),
        "kernels_without_launch": len(kernels) - len(launched),
        "kernels_before_launch": sum(row["start"] < row["launch_time"] for row in launched),
        "zero_length_kernels": sum(row["start"] == row["end"] for row in kernels),
        "devices": sorted({row["device_index"] for row in work}),
    }


@pytest.mark.parametrize("name", EXPECTED)
def test_counts_and_times_are_exact(cuhost, name):
    processes, kernels, copies, memsets = exported(cuhost, TRACES / name, "process", "kernel", "copy", "memset")
    latest = {row["id"]: row for row in processes}
    assert len(latest) == len(EXPECTED[name])
    for expected in EXPECTED[name]:
        (process,) = [row for row in latest.values() if row["pid"] == expected.get("pid", row["pid"])]
        own = [[row for row in rows if row["process"] == process["id"]] for rows in (kernels, copies + memsets)]
        found = figures(*own) | {"pid": process["pid"], "rank": process["rank"]}
        found["device"] = next(iter(found["devices"]), None)
        keys = expected.keys() - {"world_size"}
        assert {key: found[key] for key in keys} == {key: expected[key] for key in keys}


def test_dlrm_agrees_with_hta(cuhost):
    hta = json.loads((DLRM / "hta-answers.json").read_text())
    kernels, copies, memsets = exported(cuhost, DLRM, "kernel", "copy", "memset")
    for theirs in hta["temporal"]:
        rank = theirs["rank"]
        own_kernels = [row for row in kernels if row["rank"] == rank]
        own_others = [row for row in copies + memsets if row["rank"] == rank]
        ours = figures(own_kernels, own_others)
        assert ours["gpu_span_ns"] == theirs["kernel_time(us)"] * 1000
        assert ours["gpu_span_ns"] - ours["busy_ns"] == theirs["idle_time(us)"] * 1000
        assert ours["compute_busy_ns"] == theirs["compute_time(us)"] * 1000
        assert ours["busy_ns"] - ours["compute_busy_ns"] == theirs["non_compute_time(us)"] * 1000
        assert ours["kernel_ns"] == hta["kernels_kept"][str(rank)]["us"] * 1000

        # HTA's idle time is of each stream, between its first work and its last.
        streams = defaultdict(list)
        for row in own_kernels + own_others:
            streams[row["stream_id"]].append(row)
        idle_ns = Counter()
        for part in hta["idle"]:
            if part["rank"] == rank:
                idle_ns[part["stream"]] += part["idle_time"] * 1000
        for stream, ns in idle_ns.items():
            assert figures([], streams[stream])["gpu_span_ns"] - union_ns(streams[stream]) == ns

    totals = cuhost.replay(DLRM).by_name("kernel_stats", "kernels", "total_ns")
    assert sum(totals.values()) == sum(rank["us"] for rank in hta["kernels_kept"].values()) * 1000


def test_work_from_before_the_trace_is_stated_and_fails_no_check(cuhost):
    run = explain(cuhost, DLRM)["run"]
    assert run["complete"] and not run["blind_spots"] and not run["foreign_files"]
    assert run["anomalies"]["kernel_launches_before_the_trace"] == 128
    assert [process["rank"] for process in run["processes"]] == list(range(8))
    cuhost.run("diff", DLRM, DLRM, "--fail-above", "1%", "--plugin", "kernel_stats", "--plugin", "nvtx_stats")


def test_dlrm_is_one_step_with_a_straggler(cuhost):
    report = explain(cuhost, DLRM)
    assert report.rows("step_stats", "steps") == []
    assert "rank 7" in next(finding["text"] for finding in report["findings"] if finding["code"] == "straggler")


def test_the_dataloader_of_2021_is_found(cuhost):
    report = explain(cuhost, TRACES / "kineto-2021")
    assert report["findings"][0]["code"] == "slow_dataloader"
    assert report.rows("step_stats", "steps")[0]["steps"] == 6


def test_dlrm_agrees_with_hta_on_communication(cuhost):
    hta = json.loads((DLRM / "hta-answers.json").read_text())
    report = cuhost.replay(DLRM, "--plugin", "nccl_stats")
    ranks = report.rows("nccl_stats", "ranks")
    overlap = {f"rank {row['rank']}": row["comp_comm_overlap_pctg"] for row in hta["overlap"]}
    assert {row["name"]: round(100 * row["hidden_share"], 2) for row in ranks} == overlap

    microseconds = {row["kernel_type"]: row["sum"] for row in hta["kernel_types"]}
    exposed_us = microseconds["COMMUNICATION"] + microseconds["COMMUNICATION overlapping MEMORY"]
    hidden_us = microseconds["COMPUTATION overlapping COMMUNICATION"]
    assert sum(row["exposed_ns"] for row in ranks) == exposed_us * 1000
    assert sum(row["gpu_ns"] for row in ranks) == (exposed_us + hidden_us) * 1000

    [straggler] = hta["stragglers_top1"]
    [finding] = report.plugin("nccl_stats")["findings"]
    assert f"wait for rank {straggler}." in finding["text"]
    assert (ranks[0]["name"], ranks[0]["arrived_last"]) == (f"rank {straggler}", 5)
    assert report.by_name("nccl_stats", "collectives", "calls") == {"AlltoAll": 40, "AllReduce": 24}

    # The traces name no host, but are of one machine.
    assert all(abs(row["offset_ns"]) <= row["error_ns"] < 10_000 for row in report.rows("nccl_stats", "clocks"))


def test_symmetric_memory_counts_as_communication(cuhost):
    report = cuhost.replay(TRACES / "tracelens-nvidia/b200_eager.json.gz", "--plugin", "nccl_stats")
    rows = {row["communicator"]: (row["name"], row["calls"]) for row in report.rows("nccl_stats", "collectives")}
    assert (rows.pop("custom"), *rows.values()) == (("AllReduce", 73), ("AllGather", 1))
