"""--watch: marks the calls that may be a program's steps. The host picks among them, in decode/step_timer.rs."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from cuhost_guard import collector, collector_builtin

THIS_FILE = sys._getframe().f_code

# The values of `step_source` in host/wire/src/message.rs.
OPTIMIZER, MODEL, GRAPH = 0, 1, 2

# Past this many, modules are forgotten and learnt again.
MAX_MODULES = 1 << 17

mark_step = collector_builtin("mark_step")

# These are by id, so that no module is kept alive. A model is a module that is not known as a part of another.
models: set[int] = set()
parts: set[int] = set()


def window_flag() -> ctypes.c_bool:
    """The collector keeps its value true while a window is open."""
    collector.cuhost_follow_windows.restype = ctypes.c_void_p
    return ctypes.c_bool.from_address(collector.cuhost_follow_windows())


def mark_optimizer_step(args: tuple[Any, ...]) -> None:
    mark_step(OPTIMIZER, id(args[0]) if args else 0)


def mark_graph_replay(_args: object) -> None:
    # A server has a graph for each batch size, and their replays are one loop.
    mark_step(GRAPH, 0)


def mark_model_call(model: Any) -> None:
    """Takes a module that is not among `parts`."""
    if id(model) not in models:
        learn(model)
    mark_step(MODEL, id(model))


def learn(model: Any) -> None:
    if len(models) + len(parts) > MAX_MODULES:
        models.clear()
        parts.clear()
    models.add(id(model))
    seen = {id(model)}
    unvisited = [model]
    while unvisited:
        for part in list(vars(unvisited.pop()).get("_modules", {}).values()):
            if part is not None and id(part) not in seen:
                seen.add(id(part))
                parts.add(id(part))
                unvisited.append(part)
