"""Lets the collector observe PyTorch's operators, and tells it where each pass over the model begins.

The collector does the rest, in host/collector/src/operators.
"""

from __future__ import annotations

import ctypes
import json
import sys
from types import ModuleType
from typing import Any, NamedTuple

from cuhost_guard import Hook, collector, collector_builtin, say_note

THIS_FILE = sys._getframe().f_code


class Build(NamedTuple):
    version: str
    has_new_abi: bool


class Layout(NamedTuple):
    """The fields of `Layout` in host/collector/src/operators/values.rs."""

    inputs: int
    sizes: int
    data_type: int
    list: int
    undefined_type: int
    tensor_tag: int
    double_tag: int
    int_tag: int
    bool_tag: int
    list_tag: int
    node_number: int
    node_pointer_words: int


# From tools/torch_layouts.py.
LAYOUTS = {
    Build("2.3", False): Layout(184, 64, 168, 16, 37, 1, 3, 5, 9, 13, 24, 2),
    Build("2.3", True): Layout(208, 64, 168, 16, 37, 1, 3, 5, 9, 13, 24, 2),
    Build("2.4", False): Layout(184, 64, 168, 16, 37, 1, 3, 5, 9, 13, 24, 2),
    Build("2.4", True): Layout(208, 64, 168, 16, 37, 1, 3, 5, 9, 13, 24, 2),
    Build("2.5", False): Layout(184, 64, 168, 16, 37, 1, 3, 5, 9, 13, 24, 2),
    Build("2.5", True): Layout(208, 64, 168, 16, 37, 1, 3, 5, 9, 13, 24, 2),
    Build("2.6", False): Layout(184, 64, 168, 16, 44, 1, 3, 5, 9, 13, 24, 2),
    Build("2.6", True): Layout(208, 64, 168, 16, 44, 1, 3, 5, 9, 13, 24, 2),
    Build("2.7", True): Layout(208, 64, 168, 16, 45, 1, 3, 5, 9, 13, 24, 2),
    Build("2.8", True): Layout(208, 64, 168, 16, 46, 1, 3, 5, 9, 13, 24, 2),
    Build("2.9", True): Layout(208, 64, 168, 16, 46, 1, 3, 5, 10, 14, 24, 2),
    Build("2.10", True): Layout(208, 64, 168, 16, 46, 1, 3, 5, 10, 14, 24, 2),
    Build("2.11", True): Layout(208, 64, 168, 16, 46, 1, 3, 5, 10, 14, 24, 2),
    Build("2.12", True): Layout(208, 64, 168, 16, 46, 1, 3, 5, 10, 14, 24, 2),
    Build("2.13", True): Layout(208, 56, 160, 16, 46, 1, 3, 5, 10, 14, 16, 1),
    Build("2.14", True): Layout(208, 56, 160, 16, 47, 1, 3, 5, 10, 14, 16, 1),
    Build("2.15", True): Layout(208, 56, 160, 16, 47, 1, 3, 5, 10, 14, 16, 1),
    Build("2.16", True): Layout(208, 56, 160, 16, 48, 1, 3, 5, 10, 14, 16, 1),
}

# In the order of `Functions` in host/collector/src/operators/torch.rs.
FUNCTIONS = [
    "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE",
    "_ZN2at14removeCallbackEm",
    "_ZNK2at14RecordFunction4nameEv",
    "_ZN2at15sequence_number4peekEv",
    "_ZN5torch8autograd16get_current_nodeEv",
]

# A function's name does not show what it returns. These take a node's pointer, so each shows one length of that.
SET_ACCUMULATOR = "_ZN5torch8autograd4impl20set_grad_accumulatorERKN2at6TensorE"
TAKERS_OF_NODE_POINTERS = {
    1: f"{SET_ACCUMULATOR}N3c1018weak_intrusive_ptrINS0_4NodeENS6_6detail34intrusive_target_default_null_typeIS8_EEEE",
    2: f"{SET_ACCUMULATOR}St8weak_ptrINS0_4NodeEE",
}

# No more of a list's or a dictionary's items than this are looked at for their shapes.
MOST_ITEMS = 16

hook = Hook("PyTorch's operators for their shapes", say_note)

enter_pass = collector_builtin("enter_pass")
leave_pass = collector_builtin("leave_pass")
next_node = collector_builtin("next_node")


class Passes:
    """Tells the collector of each call of a module that is inside no other, with the shapes of its inputs."""

    def __init__(self, torch: ModuleType) -> None:
        self.torch = torch

    def enter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        seed = 0
        try:
            with self.torch._C.DisableTorchFunction():
                shapes = self.shapes_in([*args[1:], *kwargs.values()], depth=1)
            seed = hash((id(args[0]), self.torch.is_grad_enabled(), *shapes))
        except Exception as error:  # noqa: BLE001
            hook.fail(error)
        enter_pass(seed)

    def shapes_in(self, values: list[Any], depth: int) -> list[Any]:
        """Only exact types are looked into, since a subclass could run the app's code."""
        shapes = []
        for value in values:
            kind = type(value)
            if kind is self.torch.Tensor and not value.is_nested:
                shapes.append(value.shape)
            elif depth > 0 and (kind is list or kind is tuple):
                shapes += self.shapes_in(list(value[:MOST_ITEMS]), depth - 1)
            elif depth > 0 and kind is dict and len(value) <= MOST_ITEMS:
                shapes += self.shapes_in(list(value.values()), depth - 1)
        return shapes


def observe_operators(torch: ModuleType) -> Passes | None:
    version = str(torch.__version__)
    build = Build(".".join(version.split(".")[:2]), bool(torch._C._GLIBCXX_USE_CXX11_ABI))
    if build not in LAYOUTS:
        known = [known.version for known in LAYOUTS]
        say_note(f"operators have no names or shapes: cuhost knows PyTorch {known[0]} to {known[-1]}, not {version}")
        return None
    if not install_and_check(torch, LAYOUTS[build]):
        say_note(f"operators have no names or shapes: cuhost can't read them from this build of PyTorch {version}")
        return None
    return Passes(torch)


def install_and_check(torch: ModuleType, layout: Layout) -> bool:
    """A build between two releases may have another layout. So the collector first reads arguments that are known."""
    library = ctypes.CDLL(torch._C.__file__)
    addresses = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in FUNCTIONS]
    if not hasattr(library, TAKERS_OF_NODE_POINTERS[layout.node_pointer_words]):
        layout = layout._replace(node_pointer_words=0)
    arguments_were = collector.cuhost_arguments_were
    arguments_were.restype = ctypes.c_bool

    def was_read(*arguments: object) -> bool:
        return bool(arguments_were(json.dumps(arguments, separators=(",", ":")).encode()))

    tensor = torch.empty_strided((2, 3), (1, 2), dtype=torch.float16, device="cpu")
    described = {"type": "float16", "shape": [2, 3], "strides": [1, 2]}
    has_passed = False
    collector.cuhost_begin_operator_check(words(addresses), words(list(layout)))
    try:
        torch.as_strided(tensor, (2,), (3,), 1)
        reads_lists = was_read(described, [2], [3], 1)
        torch.dropout(tensor, 0.0, False)
        has_passed = was_read(described, 0.0, False) and reads_lists
    finally:
        collector.cuhost_end_operator_check(ctypes.c_bool(has_passed))
    return has_passed


def words(values: list[Any]) -> Any:
    return (ctypes.c_size_t * len(values))(*values)
