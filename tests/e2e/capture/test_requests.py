"""A request from `cuhost ctl` does not hold up the intake of events."""

import json
import subprocess
from collections.abc import Callable
from itertools import count
from pathlib import Path

from support.binary import Cuhost
from support.live import PATIENCE, Live, dump_options, eventually
from support.standin_fixture import Standin

# A request waits only briefly for a stalled plugin, so on a busy machine it may end before the kernels are through.
ATTEMPTS = 30
# If a request did hold up events, one kernel could still slip in before it, and one after it.
KERNELS_PER_REQUEST = 3


def gets_through_during_a_request(live: Live, launch_and_await_kernel: Callable[[], None]) -> bool:
    command = [live.cuhost.path, "ctl", "report", "--pid", str(live.pid), "--format", "json"]
    with subprocess.Popen(command, env=live.cuhost.env, stdout=subprocess.PIPE) as request:
        for _ in range(KERNELS_PER_REQUEST):
            launch_and_await_kernel()
        was_still_waiting = request.poll() is None
        answer, _ = request.communicate(timeout=PATIENCE)
    assert [plugin["name"] for plugin in json.loads(answer)["plugins"]] == ["event_dump", "unruly"]
    return was_still_waiting


def test_events_flow_while_a_report_waits_for_a_stalled_plugin(cuhost: Cuhost, standin: Standin, unruly: Path) -> None:
    script = "kernel boom; sync; print ready; until stop { readline; kernel tick; sync; print launched }"
    stalled = ["--plugin", unruly, "--opt", "do=loop", "--max-call-time", "1h"]
    arguments = [*dump_options("kernel"), *stalled, "--flush-period", "10ms", *standin.arguments(script)]
    dump = cuhost.folder / "events.jsonl"
    launched = count(1)

    with Live(cuhost, *arguments, env=standin.env) as live:

        def launch_and_await_kernel() -> None:
            expected = next(launched)
            assert live.step() == "launched"
            eventually(lambda: sum("tick" in line for line in dump.read_text().splitlines()) == expected)

        assert live.read() == "ready"
        eventually(lambda: dump.exists() and "boom" in dump.read_text())
        assert any(gets_through_during_a_request(live, launch_and_await_kernel) for _ in range(ATTEMPTS))
