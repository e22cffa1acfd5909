"""What diagnose makes of settings, partitions, blind spots and several GPUs."""

import pytest

from support import ROOT
from support.diagnosis import diagnose, findings

RECORDINGS = ROOT / "tests/data/silence"

LAUNCH_BOUND = "repeat 300\n  kernel tick 5us\n  wait 20us\n"
ALLOCATES = "repeat 40\n  api_call cuMemAlloc 500us\n  kernel tick 100us\n  wait 100us\n"
NARROW = "kernel narrow 1ms grid=16 x40\n"
# The sync lasts 4 ms longer than the kernel that was seen.
LONG_SYNC = "repeat 40\n  kernel parent 100us\n  api_call cuStreamSynchronize 4100us\n  wait 5us\n"
HOST_WORK = "repeat 40\n  kernel gemm 100us\n  sync\n  wait 5ms\n"
HELD_UP = "repeat 40\n  api_call cuStreamWaitEvent 1us\n  kernel gemm start=+3ms 1ms\n  wait 4ms\n"


def steady_idle(report):
    return {row["cause"]: row["share"] for row in report.rows("diagnose", "idle") if row["phase"] == "steady"}


def test_a_grid_that_fills_its_green_context_is_not_small(cuhost):
    report = cuhost.replay(RECORDINGS / "green.cuhost", "--plugin", "diagnose")
    assert report.plugin("diagnose")["findings"] == []


@pytest.mark.parametrize(("percentage", "multiprocessors"), [(100, 132), (50, 66), (10, None)])
def test_a_grid_is_judged_against_what_mps_allows(cuhost, percentage, multiprocessors):
    report = diagnose(cuhost, f"setting CUDA_MPS_ACTIVE_THREAD_PERCENTAGE value={percentage}\n{NARROW}")
    judged_against = [warning["evidence"]["multiprocessors"] for warning in findings(report, "warning").values()]
    assert judged_against == ([multiprocessors] if multiprocessors else [])


def test_blocking_launches_are_recognised_in_a_recording_without_settings(cuhost):
    report = cuhost.replay(RECORDINGS / "launches_blocking.cuhost", "--plugin", "diagnose")
    (warning,) = findings(report, "warning").values()
    assert "CUDA_LAUNCH_BLOCKING" in warning["text"]
    assert "graph" not in warning["evidence"]["remedy"]


def test_the_setting_tells_blocking_launches_from_slow_ones(cuhost):
    unset = diagnose(cuhost, f"setting CUDA_LAUNCH_BLOCKING value=0\n{LAUNCH_BOUND}")
    assert list(findings(unset, "warning")) == ["launch_bound"]

    blocking = diagnose(cuhost, f"setting CUDA_LAUNCH_BLOCKING value=1\n{LAUNCH_BOUND}")
    (warning,) = findings(blocking, "warning").values()
    assert warning["text"] == "CUDA_LAUNCH_BLOCKING=1 makes every launch wait for its kernel."
    assert warning["evidence"]["remedy"].startswith("Unset CUDA_LAUNCH_BLOCKING")


@pytest.mark.parametrize(
    ("program", "name", "value", "advice"),
    [
        (ALLOCATES, "PYTORCH_NO_CUDA_MEMORY_CACHING", "1", "Unset PYTORCH_NO_CUDA_MEMORY_CACHING"),
        (ALLOCATES, "PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:32", "Drop max_split_size_mb"),
        (ALLOCATES, "PYTORCH_ALLOC_CONF", "expandable_segments:True", "shrinking and growing"),
        (ALLOCATES.replace("cuMemAlloc", "cuModuleLoadData"), "CUDA_MODULE_LOADING", "EAGER", "Unset CUDA_MODULE"),
        (HELD_UP, "CUDA_DEVICE_MAX_CONNECTIONS", "1", "share one queue"),
    ],
)
def test_a_setting_changes_the_remedy(cuhost, program, name, value, advice):
    (usual,) = findings(diagnose(cuhost, program), "warning").values()
    assert advice not in usual["evidence"]["remedy"]

    (special,) = findings(diagnose(cuhost, f'setting {name} value="{value}"\n{program}'), "warning").values()
    assert special["evidence"]["setting"] == f"{name}={value}"
    assert advice in special["evidence"]["remedy"]


@pytest.mark.parametrize("program", [LONG_SYNC, LAUNCH_BOUND, HELD_UP])
def test_no_warning_rests_on_time_in_which_unseen_work_may_have_run(cuhost, program):
    assert findings(diagnose(cuhost, program), "warning")

    # The blind spot is noticed only as the run ends.
    report = diagnose(cuhost, f"{program}blind_spot code=device_launch effect=unseen\n")
    assert findings(report, "warning") == {}
    assert findings(report, "info")["unseen_work"]["evidence"]["share"] > 0.7
    assert steady_idle(report)["unknown"] > 0.7


@pytest.mark.parametrize("effect", ["unseen", "shared"])
def test_a_blind_spot_excuses_no_host_work_after_a_sync_but_does_a_small_grid(cuhost, effect):
    spot = f"blind_spot code=any effect={effect}\n"
    assert list(findings(diagnose(cuhost, spot + HOST_WORK), "warning")) == ["host_gap"]
    assert findings(diagnose(cuhost, spot + NARROW), "warning") == {}


def test_on_a_shared_gpu_queued_work_waits_for_others_but_late_launches_stay_the_programs(cuhost):
    spot = "blind_spot code=shared_gpu effect=shared\n"
    report = diagnose(cuhost, spot + HELD_UP)
    assert findings(report, "warning") == {}
    assert steady_idle(report)["other_processes"] == pytest.approx(0.75, abs=0.02)
    assert list(findings(diagnose(cuhost, spot + LAUNCH_BOUND), "warning")) == ["launch_bound"]


def test_a_blind_spot_bears_only_on_its_own_process_and_on_idle_time(cuhost):
    program = "  " + LONG_SYNC.replace("\n  ", "\n    ")
    scenario = f"process rank=0\n{program}  blind_spot code=device_launch effect=unseen\n"
    scenario += f"process rank=1\n{program}  blind_spot code=asyncio effect=ambiguous\n"
    rows = diagnose(cuhost, scenario).rows("diagnose", "idle")
    main_causes = [(row["device"], row["cause"]) for row in rows if row["phase"] == "steady" and row["share"] > 0.9]
    assert main_causes == [(0, "unknown"), (1, "sync_or_copy")]


@pytest.mark.parametrize(
    ("name", "code", "cause"),
    [
        ("device_launch", "unseen_work", "unknown"),
        ("while_node_late", "unseen_work", "unknown"),
        ("shared_gpu", "other_processes", "other_processes"),
    ],
)
def test_real_blind_spots_are_not_blamed_on_the_program(cuhost, name, code, cause):
    report = cuhost.replay(RECORDINGS / f"{name}.cuhost", "--plugin", "diagnose")
    assert findings(report, "warning") == {}
    assert code in findings(report, "info")
    assert steady_idle(report)[cause] > 0.8


def test_one_idle_rank_among_many_is_named(cuhost):
    scenario = ""
    for rank in range(32):
        pause, collective = ("80ms", "2ms") if rank == 2 else ("0ms", "82ms")
        scenario += f"process rank={rank}\n  repeat 30\n    wait {pause}\n    kernel gemm 18ms\n"
        scenario += f"    kernel ncclDevKernel_AllReduce {collective}\n    sync\n"
    warning = findings(diagnose(cuhost, scenario), "warning")["host_gap"]
    assert "on rank 2" in warning["text"]
    assert warning["evidence"]["rank"] == 2
    assert warning["evidence"]["share"] > 0.55


def test_a_range_that_uses_two_gpus_runs_once(cuhost):
    report = diagnose(cuhost, "range step x50\n  kernel stage0 1ms device=0\n  kernel stage1 1100us device=1\n")
    assert [(row["range"], row["runs"]) for row in report.rows("diagnose", "ranges")] == [("step", 50)]
