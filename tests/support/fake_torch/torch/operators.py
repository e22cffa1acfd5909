"""Operators whose arguments lie in memory as PyTorch 2.11's do. FAKE_TORCH_LIBRARY names record_function.cpp's build."""

import contextlib
import ctypes
import os
import struct

from torch import _C

INPUTS_OFFSET = int(os.environ.get("FAKE_TORCH_INPUTS_OFFSET", "208"))
TENSOR, DOUBLE, INT, BOOL, LIST = 1, 3, 5, 10, 14
float16 = 5

_C.__file__ = os.environ["FAKE_TORCH_LIBRARY"]
_C.DisableTorchFunction = contextlib.nullcontext
library = ctypes.CDLL(_C.__file__)
library.run_operator.restype = ctypes.c_bool
# PyTorch's counter runs no Python, so the library reads the list's length from its header.
library.count_nodes_at(ctypes.c_void_p(id(_C.nodes) + 16))


class Tensor:
    is_nested = False

    def __init__(self, shape, strides=None, dtype=float16, device=None):
        self.shape = tuple(shape)
        strides = strides or (shape[1], 1)
        sizes = struct.pack("q40s40s", len(shape), struct.pack("2q", *shape), struct.pack("2q", *strides))
        self.memory = struct.pack("64x88s16xH", sizes, dtype)


def call(name, *arguments, body=lambda: None):
    """Returns whether the call was observed."""
    kept = []

    def address(memory):
        kept.append(ctypes.create_string_buffer(memory))
        return ctypes.addressof(kept[-1])

    def boxed(value):
        if isinstance(value, Tensor):
            return struct.pack("QQ", address(value.memory), TENSOR)
        if isinstance(value, tuple):
            first = address(b"".join(map(boxed, value)))
            return struct.pack("QQ", address(struct.pack("16xQQ", first, first + 16 * len(value))), LIST)
        payload, tag = {float: ("d", DOUBLE), int: ("q", INT), bool: ("q", BOOL)}[type(value)]
        return struct.pack(payload + "Q", value, tag)

    # What is read by another layout is a wild address.
    record = bytearray(struct.pack("Q", address(name.encode())) + b"\x55" * 300)
    struct.pack_into("QQ", record, INPUTS_OFFSET, address(b"".join(map(boxed, arguments))), len(arguments))
    return library.run_operator(ctypes.c_void_p(address(bytes(record))), ctypes.CFUNCTYPE(None)(body))


def run_node(name, number, body, hooks=lambda: None):
    """Returns how many callbacks the node had."""
    text = ctypes.create_string_buffer(name.encode())
    record = ctypes.create_string_buffer(struct.pack("Q", ctypes.addressof(text)), 308)
    struct.pack_into("q", record, INPUTS_OFFSET - 8, number)
    return library.run_node(record, ctypes.c_int64(number), ctypes.CFUNCTYPE(None)(body), ctypes.CFUNCTYPE(None)(hooks))


empty_strided = Tensor


def as_strided(*arguments):
    call("aten::as_strided", *arguments)


def dropout(*arguments):
    call("aten::dropout", *arguments)


def is_grad_enabled():
    return True
