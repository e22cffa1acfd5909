"""Tells the collector what work is for: which module made an autograd node, and which asyncio task is running.

The host does the rest, in host/join/src/pytorch and host/join/src/tasks.rs.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from cuhost_guard import Hook, collector_builtin, say_turned_off
from cuhost_operators import nvtx_config, replace_everywhere

Function = Callable[..., Any]

THIS_FILE = sys._getframe().f_code

# The flags of `hook_range` in host/wire/src/message.rs.
HIDES_NODES, CREATES_GRAPH, HAS_CLOSURE = 1, 2, 4

task_runs = collector_builtin("task_runs")
task_created = collector_builtin("task_created")

# For each thread and each backward pass that it is inside, whether `NodeRanges` started the profiler for that pass.
has_started: dict[int, list[bool]] = {}


def backward_flags(args: tuple[Any, ...]) -> int:
    """Takes the arguments of `_engine_run_backward`, of which the fourth is `create_graph`."""
    hides_nodes = bool(has_started) and has_started.get(threading.get_ident(), [False])[-1]
    creates_graph = len(args) > 3 and args[3] is True
    return HIDES_NODES * hides_nodes | CREATES_GRAPH * creates_graph


class NodeRanges:
    """Has PyTorch's NVTX profiler push a range for each autograd node, and for nothing else, during a backward pass.

    Hooks on the nodes would tell the same, but they need a walk of the graph, and the GIL for each node. Where the
    collector observes operators, it follows the nodes itself, at a fraction of this cost.
    """

    def __init__(self, torch: ModuleType) -> None:
        profiler = torch._C._profiler
        self.torch = torch
        self.types = profiler.ActiveProfilerType
        self.arguments = (nvtx_config(profiler), set[object](), {profiler.RecordScope.BACKWARD_FUNCTION})
        self.enable = torch._C._autograd._enable_profiler
        self.disable = torch._C._autograd._disable_profiler
        self.running_type = torch._C._autograd._profiler_type
        self.has_given_way = False
        starter = functools.wraps(self.enable)(self.starting_alone(self.enable))
        replace_everywhere(torch._C._autograd, "_enable_profiler", starter)

    def begin(self, _args: object) -> None:
        running = self.running_type()
        # A profiler for all threads shows only in this flag.
        is_profiled = getattr(getattr(self.torch.autograd, "profiler", None), "_is_profiler_enabled", False)
        is_free = running == self.types.NONE and not is_profiled
        if is_free:
            self.enable(*self.arguments)
        elif running != self.types.NVTX:
            self.give_way()
        has_started.setdefault(threading.get_ident(), []).append(is_free)

    def end(self, _args: object) -> None:
        passes = has_started[threading.get_ident()]
        is_ours = passes.pop()
        if not passes:
            del has_started[threading.get_ident()]
        if is_ours and self.running_type() == self.types.NVTX:
            self.disable()

    def give_way(self) -> None:
        if not self.has_given_way:
            self.has_given_way = True
            say_turned_off("modules lack their backward work while the app runs PyTorch's profiler itself")

    def starting_alone(self, start: Function) -> Function:
        """A thread may have one profiler, and the app may start its own from inside a backward pass."""

        def start_alone(*args: Any, **kwargs: Any) -> Any:
            is_on = any(any(passes) for passes in list(has_started.values()))
            if is_on and self.running_type() == self.types.NVTX:
                self.disable()
                self.give_way()
            return start(*args, **kwargs)

        return start_alone


task_hook = Hook("asyncio")


def follow_tasks(wrap: Function, is_awake: ctypes.c_bool) -> None:
    """Every turn of a task is run by a handle of the standard event loop. Other loops, such as uvloop's, have their own."""
    import asyncio

    task_classes = (asyncio.Task, asyncio.tasks._PyTask)  # type: ignore[attr-defined]
    create_task = asyncio.BaseEventLoop.create_task

    def begin_turn(args: tuple[Any, ...]) -> None:
        owner = getattr(args[0]._callback, "__self__", None)
        task_runs(id(owner) if isinstance(owner, task_classes) else 0)

    @functools.wraps(create_task)
    def create_and_tell(*args: Any, **kwargs: Any) -> Any:
        task = create_task(*args, **kwargs)
        if is_awake.value:
            task_created(id(task))
        return task

    run_turn = wrap(asyncio.Handle._run, task_hook, begin_turn, lambda _: task_runs(0))
    asyncio.Handle._run = run_turn  # type: ignore[method-assign]
    asyncio.BaseEventLoop.create_task = create_and_tell  # type: ignore[method-assign]
