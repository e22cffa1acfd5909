"""Operators of the real PyTorch and JAX. One process runs all of PyTorch's cases, since importing takes longest."""

import json
import subprocess

import pytest

from support import operator_cases as cases
from support.operator_cases import Operators

RECORDING = ["--collect", "default,operator", "--record", "run.cuhost"]


def test_each_kernel_has_its_operator_module_and_phase(cuhost, python):
    # After a reentrant pass, PyTorch calls back for every node. Before it, launches ask for theirs.
    nets = sorted(cases.NETS, key=lambda case: case == "reentrant")
    cuhost.run(*RECORDING, "--capture-range", "cuda", "--", python, cases.PROGRAM, *nets, timeout=300)
    for window, case in enumerate(nets, 1):
        cases.check_case(Operators(cuhost, "run.cuhost", window), case)


def test_lightning_runs_all_phases_inside_its_optimizer(cuhost, python):
    cuhost.run(*RECORDING, "--", python, cases.PROGRAM, "lightning")
    cases.check_case(Operators(cuhost, "run.cuhost"), "lightning")


def test_a_cache_from_a_run_without_cuhost_does_not_hide_origins(cuhost, python, tmp_path):
    cache = {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    subprocess.run([python, cases.PROGRAM, "compiled"], env=cuhost.env | cache, check=True)
    for _ in ("missed", "hit"):
        cuhost.run(*RECORDING, "--", python, cases.PROGRAM, "compiled", env=cache)
        cases.check_case(Operators(cuhost, "run.cuhost"), "compiled")


def test_flops_are_those_of_pytorchs_counter(cuhost, python):
    reference = json.loads(subprocess.check_output([python, cases.PROGRAM, "reference", *cases.MODELS]))
    cuhost.run(*RECORDING, "--capture-range", "cuda", "--", python, cases.PROGRAM, *cases.MODELS)
    for window, model in enumerate(cases.MODELS, 1):
        cases.check_flops(Operators(cuhost, "run.cuhost", window), reference[model])


@pytest.mark.timing
def test_times_are_those_of_torch_profiler(cuhost, python):
    reference = json.loads(subprocess.check_output([python, cases.PROGRAM, "reference", "eager"]))
    cuhost.run(*RECORDING, "--", python, cases.PROGRAM, "eager")
    cases.check_times(Operators(cuhost, "run.cuhost"), reference["eager"])


def test_xlas_operations_have_their_name_stacks(cuhost, python):
    cuhost.run("--jax", "--record", "run.cuhost", "--", python, cases.JAX_PROGRAM)
    cases.check_jax(Operators(cuhost, "run.cuhost"))
