"""nccl_stats on generated jobs, whose late rank, waiting and clocks are known."""

import random

import pytest

from support import perfetto_trace
from support.cluster import MS, US, Job, findings_of

STEPS = 16
LATE_NS = 9 * MS

# The code of each cause, and the range that the late rank is in.
CAUSES = {
    "dataloader": "DataLoader.next",
    "garbage_collection": "gc: generation 2",
    "host_range": "log_metrics",
    "idle": None,
    "slow_kernel": None,
}


def train(job, tp, pp, late=(), cause="idle", late_steps=range(STEPS), jitter=0.03, pause_ns=0):
    """Tensor, pipeline and data parallelism. Ranks are numbered by tensor first, then by stage."""
    ranks, replica = job.ranks, tp * pp
    tensor_groups = [job.group(ranks[first : first + tp]) for first in ranks[::tp]]
    pipelines = [
        job.group(ranks[first + shard : first + replica : tp]) for first in ranks[::replica] for shard in range(tp)
    ]
    data_groups = [job.group(ranks[place::replica]) for place in range(replica)]
    world = job.group(ranks)

    def about(ns):
        return round(ns * job.chance.lognormvariate(0, jitter))

    def run_stage(stage, kernel, slow=()):
        for group in tensor_groups[stage::pp]:
            for rank in group.ranks:
                job.compute(rank, about(4 * MS) + LATE_NS * (rank in slow), kernel)
            if tp > 1:
                job.collective(group, ns=300 * US)

    for step in range(STEPS):
        late_now = late if step in late_steps else ()
        for rank in ranks:
            job.host(rank, about(500 * US), "DataLoader.next")
        for stage in range(pp):
            for rank in late_now:
                if cause != "slow_kernel" and rank // tp % pp == stage:
                    job.host(rank, LATE_NS, CAUSES[cause])
            run_stage(stage, "attention", late_now if cause == "slow_kernel" else ())
            for pipeline in pipelines if stage + 1 < pp else ():
                job.send(pipeline, *pipeline.ranks[stage : stage + 2], ns=200 * US)
        for stage in reversed(range(pp)):
            run_stage(stage, "backward")
            for pipeline in pipelines if stage > 0 else ():
                job.send(pipeline, pipeline.ranks[stage], pipeline.ranks[stage - 1], ns=200 * US)
        for group in data_groups if len(ranks) > replica else ():
            job.collective(group, "ReduceScatter", ns=2 * MS)
        job.collective(world, ns=100 * US, size=4)
        job.pause(pause_ns)
    return job


def random_job(seed, is_healthy, pause_ns=0, names_groups=True):
    chance = random.Random(seed)
    tp, pp, dp = chance.choice([(1, 1, 2), (1, 1, 8), (4, 1, 4), (2, 2, 2), (1, 4, 2), (2, 3, 1), (8, 1, 1), (1, 2, 1)])
    ranks, per_host = tp * pp * dp, chance.choice([1, 2, 4])
    job = Job(ranks, per_host, [chance.randrange(2000 * MS) for _ in range(ranks)], names_groups)
    job.chance, job.end_jitter_ns = chance, chance.choice([0, 20 * US])
    late, cause = chance.randrange(ranks), chance.choice(list(CAUSES))
    return train(job, tp, pp, () if is_healthy else [late], cause, pause_ns=pause_ns), late, cause


def check_waiting_and_clocks(report, job):
    rows = report.rows("nccl_stats", "collectives")
    runs = sum(row["calls"] for row in rows)
    assert sum(row["wait_ns"] for row in rows) == pytest.approx(job.wait_ns, abs=runs * job.end_jitter_ns)
    assert all(row["transfer_ns"] + row["wait_ns"] == row["gpu_ns"] for row in rows)
    assert sum(row["caused_wait_ns"] for row in report.rows("nccl_stats", "ranks")) == sum(
        row["wait_ns"] for row in rows
    )
    for row in report.rows("nccl_stats", "clocks") if len(job.ranks) > job.per_host else ():
        truth = job.skews[int(row["host"][1:])] - job.skews[0]
        assert row["aligned_to"] == "n0"
        assert abs(row["offset_ns"] - truth) <= row["error_ns"] <= 6 * job.end_jitter_ns


@pytest.mark.parametrize("seed", range(16))
def test_the_planted_rank_is_named_with_its_cause(cuhost, seed):
    """With pauses, a job lasts long enough to be matched as it goes, and not at its end."""
    job, late, cause = random_job(seed, is_healthy=False, pause_ns=seed % 2 * 900 * MS)
    report = cuhost.replay(*job.write_files(cuhost.folder), "--plugin", "nccl_stats")
    [finding] = findings_of(report)
    assert (finding["evidence"]["rank"], finding["evidence"]["cause"]) == (f"rank {late}", cause)
    assert finding["text"].count("rank ") == 1 and finding["evidence"]["remedy"]
    assert finding["saving_ns"] == pytest.approx(LATE_NS, rel=0.1)
    check_waiting_and_clocks(report, job)


@pytest.mark.parametrize("seed", range(100, 112))
def test_a_healthy_job_names_nobody(play, seed):
    job, _, _ = random_job(seed, is_healthy=True)
    report = play(job.scenario(), "--plugin", "nccl_stats")
    assert findings_of(report) == []
    check_waiting_and_clocks(report, job)


@pytest.mark.parametrize("seed", [211, 219, 221, 234, 235, 238])
def test_with_no_communicator_ids_on_skewed_machines(play, seed):
    """In these jobs, groups of different machines run alike collectives at nearly the same time."""
    is_healthy = seed % 3 == 0
    job, late, _ = random_job(seed, is_healthy, names_groups=False)
    findings = findings_of(play(job.scenario(), "--plugin", "nccl_stats"))
    ranks = [found["evidence"]["rank"] for found in findings if found["code"] != "unmatched"]
    assert ranks == ([] if is_healthy else [f"rank {late}"])


def named(play, job):
    findings = findings_of(play(job.scenario(), "--plugin", "nccl_stats"))
    return [finding["text"] for finding in findings]


def test_heavy_jitter_names_nobody(play):
    assert named(play, train(Job(32), tp=4, pp=1, jitter=0.3)) == []


@pytest.mark.parametrize("late_steps", [[0], [7]])
def test_one_bad_step_names_nobody(play, late_steps):
    assert named(play, train(Job(8), tp=4, pp=1, late=[5], late_steps=late_steps)) == []


def test_a_pause_in_every_third_step_is_named(play):
    job = train(Job(8), tp=4, pp=1, late=[5], cause="garbage_collection", late_steps=range(1, STEPS, 3))
    assert named(play, job) == ["The others wait for rank 5. Meanwhile it is in Python's garbage collection."]


def test_a_slow_machine_is_one_finding(play):
    [text] = named(play, train(Job(8, per_host=2), tp=1, pp=1, late=[4, 5], cause="slow_kernel"))
    assert "rank 4 and rank 5, all on n2" in text and "`attention`" in text


def test_a_pipeline_that_fills_and_then_idles_names_nobody(play):
    job = Job(2)
    world = job.group(job.ranks)
    for step in range(1, STEPS):
        job.now = dict.fromkeys(job.ranks, step * 50 * MS)
        job.compute(0, 10 * MS)
        job.send(world, 0, 1)
        job.compute(1, 10 * MS)
    assert named(play, job) == []


def test_an_all_to_all_with_stated_peers_on_skewed_machines(play):
    job = Job(6, per_host=2, skews=[300 * MS, 0, 1234 * MS])
    world = job.group(job.ranks)
    for _ in range(STEPS):
        for rank in job.ranks:
            job.compute(rank, 5 * MS + LATE_NS * (rank == 3), "experts")
        job.all_to_all(world)
    report = play(job.scenario(), "--plugin", "nccl_stats")
    [finding] = findings_of(report)
    assert (finding["evidence"]["rank"], finding["evidence"]["kernel"]) == ("rank 3", "experts")
    assert (finding["saving_ns"], finding["evidence"]["arrived_last"]) == (LATE_NS, STEPS)
    check_waiting_and_clocks(report, job)


@pytest.mark.parametrize("names_groups", [True, False])
@pytest.mark.parametrize(("opens_at", "pause_ns"), [(100 * MS, 0), (9000 * MS, 300 * MS)])
def test_windows_that_opened_at_different_steps_on_skewed_machines(cuhost, names_groups, opens_at, pause_ns):
    """Every all-reduce has the same size, so only the steps' uneven lengths tell which belong together."""
    job = Job(6, per_host=3, skews=[0, 777 * MS], names_groups=names_groups)
    job.end_jitter_ns = 10 * US
    job.opens_at.update(dict.fromkeys([3, 4, 5], opens_at))
    world = job.group(job.ranks)
    for _ in range(70):
        for rank in job.ranks:
            job.compute(rank, job.chance.randrange(8 * MS, 10 * MS) + LATE_NS * (rank == 4))
        job.collective(world)
        job.pause(pause_ns)
    report = cuhost.replay(*job.write_files(cuhost.folder), "--plugin", "nccl_stats")
    assert [found["evidence"]["rank"] for found in findings_of(report) if found["code"] == "straggler"] == ["rank 4"]
    assert report.rows("nccl_stats", "clocks")[1]["offset_ns"] == pytest.approx(777 * MS, abs=10 * US)


@pytest.mark.parametrize(("order", "pause_ns"), [(1, 0), (-1, 900 * MS)])
def test_the_timeline_puts_machines_on_one_clock(cuhost, order, pause_ns):
    job = train(Job(3, per_host=1, skews=[40 * MS, 1500 * MS, 0]), tp=1, pp=1, pause_ns=pause_ns)
    files = job.write_files(cuhost.folder)[::order]
    ends = "SELECT json_array(count(*)) FROM slice WHERE name = 'ncclDevKernel_AllReduce' GROUP BY ts + dur"

    report = cuhost.replay(*files, "--plugin", "timeline")
    clocks = {row["host"]: (row["offset_ns"], row["error_ns"]) for row in report.rows("timeline", "clocks")}
    assert clocks == {"n0": (0, 0), "n1": (1460 * MS, 0), "n2": (-40 * MS, 0)}
    assert report.rows("timeline", "trace")[0]["unaligned"] == 0
    assert perfetto_trace.query(cuhost.folder / "cuhost-output/timeline.pftrace", ends=ends)["ends"] == [[3]] * STEPS

    cuhost.replay(*files, "--plugin", "timeline", "--opt", "align=false", "--output-dir", "raw")
    assert perfetto_trace.query(cuhost.folder / "raw/timeline.pftrace", ends=ends)["ends"] == [[1]] * 3 * STEPS
