"""PyTorch's native part, with its rule of one profiler at a time."""
# ruff: noqa: N999

import os
from types import SimpleNamespace

running = ["none"]
# The kernels of the autograd nodes that have been made, by number.
nodes = []
# The calls by which the hook makes ranges.
range_calls = []


def enable(state, _activities, _scopes=()):
    if running != ["none"]:
        raise RuntimeError("Profiler is already enabled on this thread.")
    running[0] = state


def disable():
    if running == ["none"]:
        raise RuntimeError("Can't disable Kineto profiler when it's not running")
    running[0] = "none"


def next_node():
    range_calls.append("next_node")
    if "FAKE_TORCH_REFUSES" in os.environ:
        raise RuntimeError("refused")
    return len(nodes)


_GLIBCXX_USE_CXX11_ABI = True
_autograd = SimpleNamespace(
    _enable_profiler=enable,
    _disable_profiler=disable,
    _profiler_enabled=lambda: running != ["none"],
    _get_sequence_nr=next_node,
    _profiler_type=lambda: running[0],
)
states = SimpleNamespace(NONE="none", NVTX="nvtx")
_profiler = SimpleNamespace(
    RecordScope=SimpleNamespace(BACKWARD_FUNCTION=1),
    ActiveProfilerType=states,
    ProfilerState=states,
    ProfilerConfig=lambda state, *_: state,
    _ExperimentalConfig=dict,
)
