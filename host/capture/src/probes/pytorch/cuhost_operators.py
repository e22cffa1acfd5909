"""--pytorch-operators: runs PyTorch's NVTX profiler, as emit_nvtx does, while the app runs no profiler of its own.

PyTorch allows a thread one profiler at a time, and raises an error for a second. So every function through which the
app could meet cuhost's is replaced, under each name that it has.
"""

from __future__ import annotations

import atexit
import functools
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

from cuhost_guard import Hook, say_turned_off

Function = Callable[..., Any]

THIS_FILE = sys._getframe().f_code

hook = Hook("PyTorch's operators")


class OperatorRanges:
    def __init__(self, torch: ModuleType) -> None:
        self.profiler = torch._C._profiler
        self.autograd = torch._C._autograd
        self.enable = self.autograd._enable_profiler
        self.disable = self.autograd._disable_profiler
        self.running_type = self.autograd._profiler_type
        self.home_thread = threading.get_ident()
        # The threads on which a profiler of the app's has been started and not stopped.
        self.apps_threads: set[int] = set()

    def install(self) -> None:
        no_profiler = self.profiler.ActiveProfilerType.NONE
        wrappers: dict[str, Callable[[Function], Function]] = {
            "_prepare_profiler": self.starting_alone,
            "_enable_profiler": self.starting_alone,
            "_enable_profiler_legacy": self.starting_alone,
            "_disable_profiler": self.resuming_after,
            "_disable_profiler_legacy": self.resuming_after,
            "_profiler_enabled": functools.partial(self.answering, False),
            "_profiler_type": functools.partial(self.answering, no_profiler),
        }
        for name, wrap in wrappers.items():
            function = getattr(self.autograd, name, None)
            if function is not None:
                replace_everywhere(self.autograd, name, functools.wraps(function)(wrap(function)))
        atexit.register(self.stop)
        self.start()

    def is_running(self) -> bool:
        """Autograd's threads inherit the profiler of the thread that calls them, so only PyTorch knows."""
        is_nvtx = self.running_type() == self.profiler.ActiveProfilerType.NVTX
        return bool(is_nvtx) and threading.get_ident() not in self.apps_threads

    def start(self) -> None:
        """Unlike emit_nvtx, this doesn't synchronize, which would start CUDA ahead of a fork."""
        self.enable(nvtx_config(self.profiler), set())

    def stop(self) -> None:
        with hook:
            if self.is_running():
                self.disable()

    def starting_alone(self, start: Function) -> Function:
        def start_alone(*args: Any, **kwargs: Any) -> Any:
            was_running = self.is_running()
            self.stop()
            self.apps_threads.add(threading.get_ident())
            result = start(*args, **kwargs)
            # An NVTX profiler of the app's gives the operators their ranges just as well.
            if was_running and self.running_type() != self.profiler.ActiveProfilerType.NVTX:
                say_turned_off("operators have no ranges while the app runs PyTorch's profiler itself")
            return result

        return start_alone

    def resuming_after(self, stop: Function) -> Function:
        def stop_and_resume(*args: Any, **kwargs: Any) -> Any:
            self.stop()
            try:
                return stop(*args, **kwargs)
            finally:
                with hook:
                    self.resume()

        return stop_and_resume

    def resume(self) -> None:
        if self.running_type() != self.profiler.ActiveProfilerType.NONE:
            return
        self.apps_threads.discard(threading.get_ident())
        if hook.is_on and threading.get_ident() == self.home_thread:
            self.start()

    def answering(self, answer: object, ask: Function) -> Function:
        def ask_about_the_app() -> Any:
            return answer if self.is_running() else ask()

        return ask_about_the_app


def nvtx_config(profiler: ModuleType) -> Any:
    return profiler.ProfilerConfig(profiler.ProfilerState.NVTX, *[False] * 5, profiler._ExperimentalConfig())


def replace_everywhere(home: ModuleType, name: str, replacement: Function) -> None:
    """PyTorch's modules import these functions by name, so each has its own reference. Later imports copy the new."""
    original = getattr(home, name)
    setattr(home, name, replacement)
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.") and getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, replacement)
