"""The few names of PyTorch that cuhost's hook touches, on the stand-in driver. tests/gpu tries the real thing."""

import ctypes
import os
from types import SimpleNamespace

from torch import autograd
from torch._C import nodes, range_calls  # noqa: F401
from torch.nn.modules.module import Module  # noqa: F401

# As in PyTorch, the GIL is released during each call.
standin = ctypes.CDLL(os.environ["STANDIN_LIBRARY"])


def run(script):
    standin.standin_run(script.encode())


class BaseIterator:
    def __next__(self):
        raise StopIteration


class DataLoader:
    def __iter__(self):
        return BaseIterator()


class Optimizer:
    profile_hook_step = staticmethod(lambda step: step)


class CUDAGraph:
    def replay(self):
        run("kernel replayed")


def run_backward(*_, meanwhile="", instead=None):
    """On another thread, runs a kernel and then that of each node, in the range that the profiler gives it."""
    if instead:
        return instead()
    script = "kernel gradient"
    for number, kernel in reversed(list(enumerate(nodes))):
        script += f'; range "NegBackward0, seq = {number}, op_id = 1" {{ kernel {kernel} }}'
    return run(f"thread {{ {script} }}; join; {meanwhile}")


autograd._engine_run_backward = run_backward
backends = SimpleNamespace(cuda=SimpleNamespace(is_built=lambda: True))
cuda = SimpleNamespace(CUDAGraph=CUDAGraph)
compiler = SimpleNamespace(is_dynamo_compiling=lambda: False)
optim = SimpleNamespace(Optimizer=Optimizer)
dataloader = SimpleNamespace(DataLoader=DataLoader, _BaseDataLoaderIter=BaseIterator)
utils = SimpleNamespace(data=SimpleNamespace(dataloader=dataloader))

# Without the library it has no operators, so it is of no version that cuhost knows.
__version__ = "0.0"
if "FAKE_TORCH_LIBRARY" in os.environ:
    from torch.operators import *

    __version__ = os.environ.get("FAKE_TORCH_VERSION", "2.11.0+cu130")
