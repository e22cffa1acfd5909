"""`cuhost explain` and blind spots, on programs that run now."""

import json

import pytest


@pytest.mark.parametrize(("flags", "children"), [([], 4), (["-DNO_CHILDREN"], 0)])
def test_launches_from_the_gpu_are_a_blind_spot(cuhost, nvcc, flags, children):
    report = cuhost.trace("--", nvcc("tests/gpu/programs/device_launch.cu", "-rdc=true", *flags))
    assert report.done.stdout == f"{children} children\n"
    codes = [spot["code"] for spot in report["run"]["blind_spots"]]
    assert ("device_launch" in codes) == (children > 0)


@pytest.mark.timing
@pytest.mark.parametrize(("arguments", "warnings"), [([], ["sync_in_loop"]), (["cured"], [])])
def test_explain_finds_the_step_and_the_sync(cuhost, nvcc, arguments, warnings):
    done = cuhost.run("explain", "-o", "report.json", "--", nvcc("examples/jobs/particles.cu"), *arguments)
    report = json.loads((cuhost.folder / "report.json").read_text())
    steps = report["plugins"][1]["tables"][0]["rows"][0]
    assert steps["p50_ns"] / 1e6 == pytest.approx(json.loads(done.stdout.splitlines()[-1])["step_ms"], rel=0.05)
    assert [finding["code"] for finding in report["findings"] if finding["severity"] == "warning"] == warnings
