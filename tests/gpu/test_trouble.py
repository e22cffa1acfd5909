"""The flight recorder on a slow step, a stall, a fault and a crash."""

import pytest


@pytest.fixture
def trouble(cuhost, nvcc):
    def run(case, code, status=0):
        program = nvcc("examples/planted/trouble.cu")
        report = cuhost.trace(
            "--plugin", "flight_recorder", "--stall-timeout", "1s", "--", program, case, status=status
        )
        finding = next(found for found in report.plugin("flight_recorder")["findings"] if found["code"] == code)
        assert any(path.stat().st_size > 1000 for path in cuhost.folder.glob(f"cuhost-output/flight-*-{code}.pftrace"))
        return finding["text"]

    return run


@pytest.mark.timing
def test_a_slow_step(trouble):
    assert trouble("slow", "slow_range").startswith("`step` took 4")


def test_a_stall_names_the_kernel_and_its_range(trouble):
    assert "oldest unfinished kernel is `wait_for_peer()` in `exchange`" in trouble("stall", "stall")


def test_a_fault_names_the_candidates(trouble):
    text = trouble("fault", "fault", status=1)
    assert "an illegal address" in text
    assert "`write_through(int*)` in `exchange`" in text


def test_a_crash_names_the_last_launches(trouble):
    assert "`healthy(unsigned int)` in `step`" in trouble("crash", "death", status=137)
