"""A counter in the names of ranges must not change what diagnose finds."""

from textwrap import indent

import pytest

from support.diagnosis import diagnose, findings

SYNC = "kernel loss 3ms\ncopy device_to_host 4B flags=0\nwait 2ms\n"
PROBLEMS = {
    "sync_in_loop": SYNC,
    "host_gap": "kernel loss 10us\nwait 5ms\nkernel update 10us\n",
    "pageable_copy": "copy host_to_device 64MiB 5ms flags=0 source_memory=pageable\n",
}


def block(header, body):
    return f"{header}\n" + indent(body, "  ")


def launches(count):
    return "".join(f"kernel k{index} 5us\nwait 30us\n" for index in range(count))


def warnings(report):
    found = [each for each in report.plugin("diagnose")["findings"] if each["severity"] == "warning"]
    return [(each["code"], each["text"], each["saving_ns"]) for each in found]


@pytest.mark.parametrize("name", ["step {i}", "ProfilerStep#{i}", "step{i}"])
@pytest.mark.parametrize("code", PROBLEMS)
def test_numbered_steps_have_the_findings_of_plain_ones(cuhost, code, name):
    body = block("range forward", launches(40)) + block("range metrics", PROBLEMS[code])
    plain, numbered = (diagnose(cuhost, block("repeat 40", block(f'range "{each}"', body))) for each in ("step", name))
    assert findings(plain, "warning")[code]["evidence"]["range"] == "metrics"
    assert warnings(numbered) == warnings(plain)


def test_a_line_outlasts_the_room_for_exact_places(cuhost):
    # These steps have over three times as many places as the plugin keeps.
    body = block("range forward", launches(300)) + block("with line=train.py:40", SYNC)
    plain, numbered = (diagnose(cuhost, block("repeat 50", block(f'range "{each}"', body))) for each in ("s", "s {i}"))
    expected, found = (findings(report, "warning")["sync_in_loop"] for report in (plain, numbered))
    assert found["evidence"]["line"] == "train.py:40"
    assert found["evidence"]["recoverable_ns"] == pytest.approx(expected["evidence"]["recoverable_ns"], rel=0.001)


def syncs_in(names):
    ranges = (block(f'range "{name}"', f"kernel before_{index} 1ms\n{SYNC}") for index, name in enumerate(names))
    return block("repeat 20", block("range step", "".join(ranges)))


def test_a_sync_in_every_layer_is_one_finding(cuhost):
    report = diagnose(cuhost, syncs_in(f"layers.{layer}" for layer in range(24)))
    [(code, text, _)] = warnings(report)
    assert code == "sync_in_loop"
    assert text.endswith(", in `layers.*`.")


@pytest.mark.parametrize("names", [["phase 1", "phase 2"], ["fc1", "fc2", "fc3"]])
def test_a_few_numbered_names_are_different_code(cuhost, names):
    texts = [text for _, text, _ in warnings(diagnose(cuhost, syncs_in(names)))]
    assert sorted(text.split("`")[1] for text in texts) == names


def test_stalls_in_numbered_steps_recur(cuhost):
    def run(name):
        step = block(f'range "{name}"', "kernel forward 2ms\nkernel update 1ms\nsync\n")
        stalled = block(f'range "{name}"', "kernel forward 2ms\nsync\nwait 60ms\nkernel update 1ms\nsync\n")
        return diagnose(cuhost, block("repeat 6 as round", block("repeat 15", step) + stalled.replace("{i}", "99")))

    expected, found = (findings(run(name), "warning")["host_gap"] for name in ("step", "step {round}.{i}"))
    assert "This happens 5 times" in found["text"]
    assert found["saving_ns"] == expected["saving_ns"]


def test_one_step_that_stalls_in_every_layer_does_not_recur(cuhost):
    def step(pause):
        layer = f"kernel first 100us\nsync\nwait {pause}\nkernel second 2ms\n"
        layers = (block(f"range layers.{number}", layer) for number in range(8))
        return block("range step", "wait 1us\n" + "".join(layers))

    usual = block("repeat 20", step("1us"))
    report = diagnose(cuhost, usual + step("20ms") + usual)
    assert [row["phase"] for row in report.rows("diagnose", "time")].count("outlier") == 1
    assert warnings(report) == []
