"""Memory levels off where things never end. `make capture-soak` runs this."""

import pytest

LEAKS = {
    "launches whose kernels never come": "range r%i { kernel never fate=vanished ns=1 }",
    "distinct range names": "range name%i { }",
    "pushes never popped": "push leak%i",
    "starts never ended": "start leak%i",
}


@pytest.mark.parametrize("leak", LEAKS)
def test_memory_levels_off(cuhost, standin, leak):
    def peak_megabytes(millions):
        script = f"repeat {millions}000000 {{ {LEAKS[leak]} }}"
        report = standin.trace(
            cuhost, script, "--plugin", "kernel_stats", "--plugin", "nvtx_stats", "--queue-size", "32MiB"
        )
        return report["run"]["cost"]["peak_memory_bytes"] / 1e6

    short, long = peak_megabytes(1), peak_megabytes(4)
    print(f"{leak}: {short:.0f} MB after 1 million, {long:.0f} MB after 4 million")
    assert long < 1.25 * short
