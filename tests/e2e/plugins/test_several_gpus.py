"""Processes with several GPUs, machines whose GPUs have the same numbers, and how a GPU and a rank are identified."""

import shlex

import pytest

from support import ROOT, perfetto_trace

CASES = ROOT / "tests/data/clusters"
SM_ACTIVE = "sm__cycles_active.avg.pct_of_peak_sustained_elapsed"


def replay(cuhost, scenario, plugin):
    (cuhost.folder / "run.scenario").write_text(scenario)
    return cuhost.replay("run.scenario", "--plugin", plugin)


def counter_tracks(cuhost):
    [trace] = cuhost.folder.glob("cuhost-output/*.pftrace")
    tracks = [packet.track_descriptor for packet in perfetto_trace.parse(trace)]
    return sorted(track.name for track in tracks if track.HasField("counter"))


def test_a_step_over_two_gpus_counts_once(cuhost):
    report = cuhost.replay(CASES / "pipeline_2gpu.scenario", "--plugin", "diagnose", "--plugin", "step_stats")
    assert [(row["range"], row["runs"]) for row in report.rows("diagnose", "ranges")] == [("step", 50)]
    assert [(row["steps"], row["p50_ns"]) for row in report.rows("step_stats", "steps")] == [(50, 20_000_000)]


def test_a_sync_of_one_gpu_does_not_clear_a_hang_on_another(cuhost):
    report = cuhost.replay(CASES / "hang_2gpu.scenario", "--plugin", "flight_recorder")
    assert [row["kernel"] for row in report.rows("flight_recorder", "unfinished")] == ["hung_on_gpu1"]


def test_a_sync_clears_only_its_own_gpus_kernels(cuhost):
    kernels = "".join(f"kernel on_gpu{device} start=null device={device}\n" for device in range(3))
    report = replay(
        cuhost, kernels + "wait 1ms\napi_call cuCtxSynchronize 1ms device=1\nstall at=30s\n", "flight_recorder"
    )
    assert [row["kernel"] for row in report.rows("flight_recorder", "unfinished")] == ["on_gpu0", "on_gpu2"]


def test_a_live_hang_outlasts_a_sync_of_another_gpu(cuhost, standin):
    script = "device 1; kernel stuck fate=hang; device 0; kernel fine; sync; await cuhost-output/flight-1-stall.pftrace"
    options = ["--plugin", "flight_recorder", "--stall-timeout", "300ms"]
    report = standin.trace(cuhost, script, *options, env={"STANDIN_GPUS": "2"})
    assert report.rows("flight_recorder", "unfinished")[0]["kernel"] == "stuck"


def test_peer_copies_are_by_link(cuhost):
    links = cuhost.replay(CASES / "peer.scenario", "--plugin", "memory_stats").rows("memory_stats", "links")
    assert [row["bytes_per_second"] for row in links] == pytest.approx([20e9, 333.33e9], rel=1e-3)


def test_a_live_peer_copy_names_both_ends(cuhost, standin):
    script = "device 0; copy peer 4096; sync; device 1; copy peer 8192; sync"
    report = standin.trace(cuhost, script, "--plugin", "memory_stats", env={"STANDIN_GPUS": "2"})
    links = {
        (row["source_device"], row["destination_device"]): row["bytes"] for row in report.rows("memory_stats", "links")
    }
    assert links == {(0, 1): 4096, (1, 0): 8192}


def test_each_hosts_gpu_has_its_own_track_and_row(cuhost):
    cuhost.replay(CASES / "two_hosts_metrics.scenario", "--plugin", "timeline")
    assert counter_tracks(cuhost) == [f"GPU 0 on a {SM_ACTIVE}", f"GPU 0 on b {SM_ACTIVE}"]
    others = ["sm__pipe_tensor_cycles_active_realtime", "dram__throughput"]
    scenario = (CASES / "two_hosts_metrics.scenario").read_text()
    scenario += "".join(f"    metric {name}.avg.pct_of_peak_sustained_elapsed=0.0\n" for name in others)
    report = replay(cuhost, scenario, "gpu_metrics")
    assert [(row["host"], row["sm_active"]) for row in report.rows("gpu_metrics", "devices")] == [("a", 1), ("b", 0.05)]


def test_two_gpus_with_one_number_have_their_own_tracks(cuhost, standin):
    app = f"{shlex.quote(str(standin.app))} 'malloc weights 4096; kernel tick; sync'"
    command = ["sh", "-c", f"STANDIN_MIG_INSTANCE=1 {app}; STANDIN_MIG_INSTANCE=2 {app}"]
    cuhost.trace("--record", "run.cuhost", "--cupti", standin.cupti, "--", *command, env=standin.env)
    cuhost.replay("run.cuhost", "--plugin", "timeline")
    assert counter_tracks(cuhost) == ["GPU 0 (00110133) allocated bytes", "GPU 0 (00110233) allocated bytes"]


@pytest.mark.parametrize(
    ("first", "second", "gpus"),
    [
        ("STANDIN_FIRST_GPU=3", "STANDIN_FIRST_GPU=3", 1),
        ("STANDIN_FIRST_GPU=3", "STANDIN_FIRST_GPU=4", 2),
        ("STANDIN_FIRST_GPU=3 STANDIN_HIDDEN_GPU=1", "STANDIN_FIRST_GPU=4 STANDIN_HIDDEN_GPU=1", 2),
        ("STANDIN_MIG_INSTANCE=1", "STANDIN_MIG_INSTANCE=1", 1),
        ("STANDIN_MIG_INSTANCE=1", "STANDIN_MIG_INSTANCE=2", 2),
    ],
)
def test_two_processes_gpu_0_are_the_same_only_if_their_uuids_are(cuhost, standin, first, second, gpus):
    app = f"{shlex.quote(str(standin.app))} 'kernel tick; sync'"
    command = ["--cupti", standin.cupti, "--", "sh", "-c", f"{first} {app}; {second} {app}"]
    report = cuhost.trace("--plugin", "kernel_stats", "--opt", "group=device", *command, env=standin.env)
    rows = report.rows("kernel_stats", "kernels")
    assert sorted(row["device"] for row in rows) == list(range(gpus))
    assert len({row["uuid"] for row in rows}) == gpus


@pytest.mark.parametrize(
    "variables",
    [
        "RANK=9 WORLD_SIZE=16 SLURM_PROCID=1 SLURM_NTASKS=2",
        "RANK=1 WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=9 OMPI_COMM_WORLD_SIZE=16",
        "PMI_RANK=9 PMI_SIZE=16 PMIX_RANK=1 SLURM_PROCID=1",
    ],
)
def test_a_rank_comes_from_the_innermost_launcher(cuhost, standin, variables):
    env = dict(variable.split("=") for variable in variables.split())
    cuhost.run("--record", "{rank}.cuhost", *standin.arguments("kernel tick; sync"), env=standin.env | env)
    assert [process["rank"] for process in cuhost.replay("9.cuhost")["run"]["processes"]] == [9]
