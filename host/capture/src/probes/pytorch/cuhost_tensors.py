"""--tensors: tells the collector which tensors are parameters, buffers, gradients and optimizer state.

The collector follows the allocator by itself, in host/collector/src/cuda/tensors.rs. Nothing here keeps a tensor or
even a weak reference to one, since either would change what PyTorch may do with it.
"""

from __future__ import annotations

import ctypes
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any

from cuhost_guard import Hook, collector

Function = Callable[..., Any]

THIS_FILE = sys._getframe().f_code

# The values of `TensorUse` in wit/schema/8-tensors.toml.
PARAMETER, BUFFER, GRADIENT, OPTIMIZER_STATE = 1, 2, 3, 4

# An app may move or copy its model in every step. Past this first allowance, listing takes this share of its time.
FREE_SECONDS = 0.5
SHARE_OF_TIME = 0.002

# Past this many, the modules of parameters are forgotten.
MAX_PARAMETERS = 1 << 18


def say_roles_are_off(text: str) -> None:
    collector.cuhost_tensor_roles_off(text[:500].encode(errors="replace"))


hook = Hook("the roles of tensors", say_roles_are_off)


class Roles:
    def __init__(self, torch: ModuleType, labelled_parts: Callable[[Any], Iterable[tuple[str, Any]]]) -> None:
        self.torch = torch
        self.labelled_parts = labelled_parts
        self.send = collector.cuhost_tensor_role
        self.send.argtypes = [ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint32, ctypes.c_char_p]
        self.send.restype = None
        self.started = time.monotonic()
        self.seconds_spent = 0.0
        # These three are by id.
        self.module_of_parameter: dict[int, bytes] = {}
        self.steps_taken: dict[int, int] = {}
        self.optimizer_watchers: dict[int, weakref.ref[Any]] = {}

    def list_model(self, root: Any) -> None:
        self.within_allowance(self.send_model, root)

    def count_step(self, optimizer: Any) -> None:
        """State appears in the first step, and seldom later. So it is listed after steps 1, 2, 4, 8 and so on."""
        key = id(optimizer)
        if key not in self.optimizer_watchers or self.optimizer_watchers[key]() is not optimizer:
            self.remember(optimizer)
        steps = self.steps_taken[key] = self.steps_taken.get(key, 0) + 1
        is_power_of_two = steps & (steps - 1) == 0
        if is_power_of_two:
            self.within_allowance(self.send_optimizer, optimizer)

    def remember(self, optimizer: Any) -> None:
        """It may have the id of one that is gone, so those are forgotten first."""
        self.optimizer_watchers = {known: ref for known, ref in self.optimizer_watchers.items() if ref() is not None}
        self.steps_taken = {known: self.steps_taken.get(known, 0) for known in self.optimizer_watchers}
        self.optimizer_watchers[id(optimizer)] = weakref.ref(optimizer)

    def within_allowance(self, send_all: Callable[[Any], None], owner: Any) -> None:
        start = time.monotonic()
        if self.seconds_spent > FREE_SECONDS + SHARE_OF_TIME * (start - self.started):
            return
        # A subclass or a mode of the app's would otherwise see every attribute that is read.
        with self.torch._C.DisableTorchFunction():
            send_all(owner)
        self.seconds_spent += time.monotonic() - start

    def send_model(self, root: Any) -> None:
        if len(self.module_of_parameter) > MAX_PARAMETERS:
            self.module_of_parameter.clear()
        for label, module in self.labelled_parts(root):
            name = label.encode(errors="replace")
            for parameter in self.tensors_in(vars(module).get("_parameters")):
                self.module_of_parameter[id(parameter)] = name
                self.send_parameter(parameter, name)
            for buffer in self.tensors_in(vars(module).get("_buffers")):
                self.send_tensor(buffer, BUFFER, name)

    def send_optimizer(self, optimizer: Any) -> None:
        for group in vars(optimizer).get("param_groups", []):
            for parameter in self.tensors_in(group.get("params")):
                self.send_parameter(parameter, self.module_of_parameter.get(id(parameter)))
        for parameter, state in list(vars(optimizer).get("state", {}).items()):
            for tensor in self.tensors_in(state):
                self.send_tensor(tensor, OPTIMIZER_STATE, self.module_of_parameter.get(id(parameter)))

    def send_parameter(self, parameter: Any, module: bytes | None) -> None:
        self.send_tensor(parameter, PARAMETER, module)
        # Asking any other tensor for its gradient prints a warning.
        if parameter.is_leaf and parameter.grad is not None:
            self.send_tensor(parameter.grad, GRADIENT, module)

    def send_tensor(self, tensor: Any, role: int, module: bytes | None) -> None:
        if self.torch._C._dispatch_keys(tensor).has(self.torch._C.DispatchKey.Python):
            # A wrapper, such as a DTensor or a quantized weight, has its memory in tensors that are its attributes.
            inner: list[Any] = [*vars(tensor).values(), getattr(tensor, "_local_tensor", None)]
            plain = [each for each in inner if type(each) is self.torch.Tensor]
        else:
            plain = [tensor]
        for each in plain:
            if each.is_cuda and self.torch._C._has_storage(each):
                self.send_memory(each, role, module)

    def send_memory(self, tensor: Any, role: int, module: bytes | None) -> None:
        try:
            address = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()
        except RuntimeError:
            # The tensors that stand for others inside vmap and its relatives have no address.
            return
        if address > 0:
            self.send(address, tensor.get_device(), role, module)

    def tensors_in(self, value: object, depth: int = 2) -> Iterator[Any]:
        if issubclass(type(value), self.torch.Tensor):
            yield value
        elif depth > 0 and isinstance(value, (dict, list, tuple)):
            for item in list(value.values() if isinstance(value, dict) else value):
                yield from self.tensors_in(item, depth - 1)


roles: Roles | None = None


def install(torch: ModuleType, wrap: Function, labelled_parts: Function) -> None:
    global roles
    has_allocator = collector.cuhost_follow_tensors()
    if not has_allocator:
        return
    roles = Roles(torch, labelled_parts)

    # This is how .cuda(), .to() and .half() reach a module's tensors.
    module_class = torch.nn.Module
    module_class._apply = after_outermost_call(module_class._apply, roles.list_model, wrap)


def list_model(root: Any) -> None:
    """Call this before a model's first call."""
    if roles is not None and hook.is_on:
        with hook:
            roles.list_model(root)


def count_step(args: tuple[Any, ...]) -> None:
    """Call this after an optimizer's step, also one that failed, with its arguments."""
    try:
        if roles is not None and hook.is_on and args:
            roles.count_step(args[0])
    except Exception as error:  # noqa: BLE001
        hook.fail(error)


def after_outermost_call(method: Function, action: Callable[[Any], None], wrap: Function) -> Function:
    """Gives `action` the object of each call of `method` that is not inside another, also one that failed."""
    # For each thread, how many calls it is inside.
    depths: Counter[int] = Counter()

    def begin(_args: object) -> None:
        depths[threading.get_ident()] += 1

    def end(args: tuple[Any, ...]) -> None:
        thread = threading.get_ident()
        depths[thread] -= 1
        if depths[thread] == 0:
            del depths[thread]
            if args:
                action(args[0])

    wrapped: Function = wrap(method, hook, begin, end)
    return wrapped
