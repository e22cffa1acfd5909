"""Adds NVTX ranges to PyTorch, and lends the line of a backward pass to the threads that run it.

torch.compile must see none of this. It traces through a wrapper only as far as the test of `is_compiling`, and
is told never to compile this file's frames on their own.
"""

from __future__ import annotations

import atexit
import functools
import gc
import os
import sys
import weakref
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

Function = Callable[..., Any]

RANGES = "CUHOST_PYTORCH" in os.environ
OPERATORS = "CUHOST_PYTORCH_OPERATORS" in os.environ
LINES = "CUHOST_PYTHON_LINES" in os.environ
THIS_FILE = sys._getframe().f_code


def do_nothing(*_: object) -> None:
    pass


# Set once torch has been imported.
push: Function = do_nothing
pop: Function = do_nothing
is_compiling: Function = do_nothing

module_labels: dict[int, str] = {}
module_watchers: dict[int, weakref.ref[Any]] = {}


def after_import(module: ModuleType) -> None:
    if module.__name__ == "torch":
        instrument_torch(module)
    elif module.__name__ == "torch._dynamo":
        hide_from_compiler(THIS_FILE, module.eval_frame.skip_code)
    elif RANGES:
        # This early, so that torch.fx and the compiler take the wrapper for PyTorch's own method.
        module.Module.__call__ = with_module_range(module.Module.__call__)


def instrument_torch(torch: ModuleType) -> None:
    global push, pop, is_compiling
    is_compiling = torch.compiler.is_dynamo_compiling
    if not torch.backends.cuda.is_built():
        return
    if LINES:
        replace_backward(torch, lending_line)
    if not RANGES:
        return
    push, pop = torch._C._nvtx.rangePushA, torch._C._nvtx.rangePop
    replace_backward(torch, lambda run: with_range("autograd.backward", run))
    loader = torch.utils.data.dataloader
    loader.DataLoader.__iter__ = with_range("DataLoader.start", loader.DataLoader.__iter__)
    loader._BaseDataLoaderIter.__next__ = with_range("DataLoader.next", loader._BaseDataLoaderIter.__next__)
    add_optimizer_ranges(torch.optim.Optimizer)
    gc.callbacks.append(mark_collection)
    if OPERATORS:
        add_operator_ranges(torch)


def hide_from_compiler(code: CodeType, skip_code: Function) -> None:
    skip_code(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            hide_from_compiler(constant, skip_code)


def with_range(label: str, function: Function) -> Function:
    @functools.wraps(function)
    def in_range(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        push(label)
        try:
            return function(*args, **kwargs)
        finally:
            pop()

    return in_range


def with_module_range(call: Function) -> Function:
    @functools.wraps(call)
    def in_module_range(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return call(self, *args, **kwargs)
        push(module_labels.get(id(self)) or label_modules(self))
        try:
            return call(self, *args, **kwargs)
        finally:
            pop()

    return in_module_range


def label_modules(root: Any) -> str:
    """Labels a module by its class, and those inside it by class and path. Returns the root's label."""
    for path, module in root.named_modules():
        key = id(module)
        path = path.replace("_orig_mod", "").strip(".").replace("..", ".")  # What torch.compile adds.
        label = f"{type(module).__name__}: {path}" if path else type(module).__name__
        module_labels[key] = label.encode(errors="replace").decode()
        module_watchers[key] = weakref.ref(module, functools.partial(forget_module, key))
    return module_labels.get(id(root), type(root).__name__)


def forget_module(key: int, _: object, tables: Any = (module_labels, module_watchers)) -> None:
    """The default argument outlives this file's globals, which go while the interpreter shuts down."""
    for table in tables:
        table.pop(key, None)


def replace_backward(torch: ModuleType, wrap: Callable[[Function], Function]) -> None:
    """Wraps the one function through which backward() and grad() reach the autograd engine."""
    torch.autograd._engine_run_backward = wrap(torch.autograd._engine_run_backward)


def lending_line(run_backward: Function) -> Function:
    import ctypes

    lend = ctypes.PyDLL(os.environ["CUDA_INJECTION64_PATH"]).cuhost_lend_python_line
    running: list[None] = []  # Checkpointing runs one backward pass inside another.

    @functools.wraps(run_backward)
    def lending(*args: Any, **kwargs: Any) -> Any:
        if is_compiling() or running:
            return run_backward(*args, **kwargs)
        running.append(None)
        lend(1)
        try:
            return run_backward(*args, **kwargs)
        finally:
            lend(0)
            running.pop()

    return lending


def add_optimizer_ranges(optimizer: Any) -> None:
    """Every optimizer class passes its step through profile_hook_step, once, when it is first used."""
    hook_step = optimizer.profile_hook_step

    def hook_step_in_range(step: Function) -> Function:
        return with_range("optimizer.step", hook_step(step))

    optimizer.profile_hook_step = staticmethod(hook_step_in_range)


def mark_collection(phase: str, info: dict[str, int]) -> None:
    if push is None or pop is None:  # The interpreter is shutting down.
        return
    if phase == "start":
        push(f"gc: generation {info['generation']}")
    else:
        pop()


def add_operator_ranges(torch: ModuleType) -> None:
    """What emit_nvtx does, without its synchronize, which would start CUDA ahead of a fork."""
    profiler = torch._C._profiler
    config = profiler.ProfilerConfig(profiler.ProfilerState.NVTX, *[False] * 5, profiler._ExperimentalConfig())
    torch.autograd._enable_profiler(config, set())
    enabled = [True]

    def disable() -> None:
        if enabled and torch.autograd._profiler_enabled():
            enabled.clear()
            torch.autograd._disable_profiler()

    def giving_way(start: Function) -> Function:
        def start_alone(*args: Any, **kwargs: Any) -> Any:
            disable()
            return start(*args, **kwargs)

        return start_alone

    # PyTorch allows one profiler at a time, and the app's own comes first.
    for name in ("_prepare_profiler", "_enable_profiler"):
        setattr(torch.autograd.profiler, name, giving_way(getattr(torch.autograd.profiler, name)))
    atexit.register(disable)
