"""`cuhost diff` against the noise of real runs."""

import json

import pytest


@pytest.mark.timing
def test_a_rerun_passes_and_a_planted_slowdown_is_named(cuhost, nvcc):
    pipeline = nvcc("examples/regression/pipeline.cu")
    for name, extra_percent in [("before", 0), ("rerun", 0), ("slower", 10)]:
        cuhost.run("--record", f"{name}.cuhost", "--", pipeline, extra_percent)

    cuhost.run("diff", "before.cuhost", "rerun.cuhost", "--fail-above", "5%")
    done = cuhost.run("diff", "before.cuhost", "slower.cuhost", "--fail-above", "5%", "--format", "json", status=3)
    kernels = json.loads(done.stdout)["tables"][0]
    regressed = {change["key"]["name"] for change in kernels["changes"] if change["verdict"] == "regressed"}
    assert regressed == {"blur(float*, int)"}
