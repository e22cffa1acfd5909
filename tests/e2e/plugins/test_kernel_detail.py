"""kernel_detail, on recordings from an H100 and an H200, and against NVIDIA's occupancy calculator."""

import json
import random
import subprocess

import pytest

from support import ROOT
from support import planted_kernels as planted
from support.tensors import evidence

DATA = ROOT / "tests/data/kernels"

# By compute capability: an SM's warps and its shared memory in KiB.
GPUS = {(7, 5): (32, 64), (8, 0): (64, 164), (8, 6): (48, 100), (8, 9): (48, 100), (9, 0): (64, 228)}
CALCULATOR = r"""
#include <cuda_occupancy.h>
#include <cstdio>
int main() {
  cudaOccDeviceProp gpu;
  cudaOccFuncAttributes kernel;
  cudaOccDeviceState state;
  int warps, threads, shared;
  while (scanf("%d %d %d %zu %d %d %d %d", &gpu.computeMajor, &gpu.computeMinor, &warps,
               &gpu.sharedMemPerMultiprocessor, &kernel.numRegs, &threads, &shared, &state.carveoutConfig) == 8) {
    gpu.maxThreadsPerMultiprocessor = 32 * warps;
    gpu.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.warpSize = 32, gpu.numSms = 1, gpu.sharedMemPerBlock = 48 << 10;
    gpu.reservedSharedMemPerBlock = gpu.computeMajor >= 8 ? 1024 : 0;
    gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor - gpu.reservedSharedMemPerBlock;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    kernel.maxDynamicSharedSizeBytes = gpu.sharedMemPerBlockOptin;
    cudaOccResult result;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, shared)) return 1;
    printf("%d\n", result.activeBlocksPerMultiprocessor);
  }
}
"""


def device(capability=(9, 0)):
    warps, kibibytes = GPUS[capability]
    return (
        f"device compute_major={capability[0]} compute_minor={capability[1]} multiprocessors=100 "
        f"max_warps_per_multiprocessor={warps} max_registers_per_multiprocessor=65536 "
        f"max_shared_bytes_per_multiprocessor={kibibytes << 10}\n"
    )


def detail(cuhost, name, *options):
    return cuhost.replay(DATA / f"{name}.cuhost", *(options or ["--plugin", "kernel_detail"]))


def test_occupancy_is_that_of_nvidias_calculator(play, standin_build, tmp_path):
    headers = ROOT / ".tools/standin/cuda/nvidia/cu13/include"
    compile_it = ["c++", "-x", "c++", "-", "-I", headers, "-o", tmp_path / "calculator"]
    subprocess.run(compile_it, input=CALCULATOR, text=True, check=True)
    chance = random.Random(1)
    for capability, (warps, kibibytes) in GPUS.items():
        scenario, questions = device(capability), ""
        for number in range(50):
            registers = chance.choice([16, 32, chance.randint(17, 255)])
            threads = chance.choice([32, 128, 256, chance.randint(1, 1024)])
            shared = chance.choice([0, chance.randint(1, 9000), chance.randint(1, 63 << 10)])
            carveout = chance.choice([-1, -1, chance.randint(0, 100)])
            questions += "{} {} ".format(*capability)
            questions += f"{warps} {kibibytes << 10} {registers} {threads} {shared} {carveout}\n"
            scenario += (
                f"kernel k{number} 1us block={threads} registers_per_thread={registers} dynamic_shared_bytes={shared} "
                f"shared_carveout_percent={'null' if carveout < 0 else carveout}\n"
            )
        answers = subprocess.check_output([tmp_path / "calculator"], input=questions, text=True).split()
        found = play(scenario, "--plugin", "kernel_detail").by_name("kernel_detail", "kernels", "blocks_per_sm")
        assert found == {f"k{number}": int(blocks) or None for number, blocks in enumerate(answers)}


def test_records_alone_give_limits_waves_and_only_a_sure_warning(play):
    kernels = """
kernel starved 1ms grid=9000 block=64 registers_per_thread=16 dynamic_shared_bytes=200KiB
kernel tiled 1ms grid=250 block=256 registers_per_thread=200
kernel tiny 1ms grid=9000 block=32 registers_per_thread=16
kernel "at::native::starved" 1ms grid=9000 block=64 registers_per_thread=16 dynamic_shared_bytes=200KiB
"""
    report = play(device() + kernels, "--plugin", "kernel_detail")
    rows = {row["name"]: row for row in report.rows("kernel_detail", "kernels")}
    limits = [rows[name]["occupancy_limit"] for name in ["starved", "tiled", "tiny"]]
    assert limits == ["shared memory", "registers", "block size"]
    assert (rows["tiled"]["waves"], rows["tiled"]["tail"]) == (2.5, pytest.approx(1 / 6))
    assert [finding["code"] for finding in report.plugin("kernel_detail")["findings"]] == ["low_occupancy", "go_deeper"]
    assert planted.codes(report) == {"starved": "low_occupancy"}


def test_the_slow_jobs_give_their_answers(cuhost):
    planted.check_slow_kernels(detail(cuhost, "slow_kernels"))
    planted.check_slow_triton(detail(cuhost, "slow_triton"))


def test_a_gpu_with_slower_memory_gives_the_same_answers(cuhost):
    planted.check_slow_kernels(detail(cuhost, "slow_kernels_h100"))
    # In this run, no sample found a warp of `contended_atomics` issuing.
    assert planted.codes(detail(cuhost, "planted_samples_h100", *planted.EVERY_FINDING)) == planted.BY_SAMPLES


def test_explain_ranks_the_kernels_findings_and_ends_with_ncu(cuhost):
    report = json.loads(cuhost.run("explain", DATA / "slow_kernels.cuhost", "--format", "json").stdout)
    warnings = [finding["code"] for finding in report["findings"] if finding["severity"] == "warning"]
    assert warnings == ["low_occupancy", "uncoalesced_access"]
    assert report["look_deeper"]["command"].startswith("ncu --set full --kernel-name-base mangled -k _Z10swap_pairs")


def test_samples_find_each_planted_kernel_on_its_line(cuhost):
    report = detail(cuhost, "planted_samples", *planted.EVERY_FINDING)
    assert planted.codes(report) == planted.BY_SAMPLES
    sources = {
        "uncoalesced": "float value = in[i % kSide",
        "uncoalesced_store": "out[i % kSide * kSide",
        "bank_conflicts": "((volatile float *)tile[lane])",
        "spills": "state[k] = 0.5f * state[k]",
        "contended_atomics": "atomicAdd(out, value)",
        "accidental_fp64": "x * 0.99 + 0.01",
    }
    for kernel, source in sources.items():
        assert source in planted.warnings(report)[kernel]["evidence"]["source"]


def test_counters_find_each_planted_kernel_and_no_cured_twin(cuhost):
    assert planted.codes(detail(cuhost, "planted_counters", *planted.EVERY_FINDING)) == planted.BY_COUNTERS


def test_the_textbooks_mistakes_are_found_and_nothing_else(cuhost):
    assert planted.codes(detail(cuhost, "textbook_counters_h100", *planted.EVERY_FINDING)) == planted.TEXTBOOK
    by_samples = planted.codes(detail(cuhost, "textbook_samples_h100", *planted.EVERY_FINDING))
    assert by_samples == {kernel: code for kernel, code in planted.TEXTBOOK.items() if kernel != "slow_nearest"}


def test_samples_do_not_take_cached_loads_for_drams_bandwidth(cuhost):
    rows = detail(cuhost, "textbook_samples_h100").rows("kernel_detail", "kernels")
    bounds = {row["name"].partition("(")[0]: row["bound_by"] for row in rows}
    kernels = ["matmul", "slow_nearest", "unrolled_copy"]
    assert [bounds[kernel] for kernel in kernels] == ["L1 cache", "memory or caches", "memory bandwidth"]


def test_loads_that_samples_cannot_judge_call_for_counters(cuhost):
    report = detail(cuhost, "textbook_samples_h100", *planted.EVERY_FINDING)
    notes = [note for note in report.plugin("kernel_detail")["findings"] if note["code"] == "needs_counters"]
    assert [evidence(note)["kernel"] for note in notes] == ["slow_nearest"]


def test_samples_from_start_up_survive_the_choice_of_steps(cuhost):
    report = detail(cuhost, "slow_triton", "--plugin", "kernel_detail", "--step", "auto", "--skip", "500")
    planted.check_slow_triton(report)


def test_a_kernel_without_lines_gets_its_stalls_and_the_flag(cuhost):
    report = detail(cuhost, "graph_without_lines")
    assert planted.codes(report) == {"strided": "uncoalesced_access"}
    assert "long_scoreboard" in report.rows("kernel_detail", "stalls")[0]["stall"]
    notes = {finding["code"]: finding["text"] for finding in report.plugin("kernel_detail")["findings"]}
    assert "-lineinfo" in notes["no_lines"] and "could not be attributed" in notes["unattributed_samples"]


def test_a_librarys_kernels_get_bounds_but_no_warnings(cuhost):
    report = detail(cuhost, "pytorch_samples", *planted.EVERY_FINDING)
    assert not planted.warnings(report)
    assert report.rows("kernel_detail", "kernels")[0]["bound_by"] == "tensor cores"


def test_the_wait_for_a_measurement_is_neither_idle_nor_a_step(play):
    steps = "repeat 20\n  range step\n    kernel work 1ms\n    sync\n"
    report = play(f"{steps}measuring_pause 2s\n{steps}", "--plugin", "step_stats", "--plugin", "diagnose")
    [row] = report.rows("step_stats", "steps")
    assert row["p95_ns"] < 1.1e6 and not report.rows("step_stats", "outliers")
    assert not [finding for finding in report.plugin("diagnose")["findings"] if finding["severity"] == "warning"]
    assert sum(row["idle_ns"] for row in report.rows("diagnose", "time")) < 1e6
