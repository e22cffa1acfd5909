"""Work whose cause is not the range that happens to be open. Usage: causes.py CASE."""

import asyncio
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.cuda import nvtx
from torch.utils.checkpoint import checkpoint

STEPS = 10


def ones(requires_grad: bool = False) -> torch.Tensor:
    return torch.ones(1 << 10, device="cuda", requires_grad=requires_grad)


class Scale(torch.autograd.Function):
    """One kernel forward. Backward, it calls a function and launches a given number of kernels."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, kernels: int, during_backward: Callable[[], object]) -> torch.Tensor:
        context.kernels = kernels
        context.during_backward = during_backward
        context.save_for_backward(x)
        return x.neg()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        assert context.saved_tensors
        context.during_backward()
        for _ in range(context.kernels):
            gradient = gradient.abs()
        return gradient, None, None


class Layer(torch.nn.Module):
    def __init__(self, kernels: int, wait: Callable[[], object] = int) -> None:
        super().__init__()
        self.kernels = kernels
        self.wait = wait

    def forward(self, x: torch.Tensor) -> Any:
        self.wait()
        return Scale.apply(x, self.kernels, self.wait)


class Net(torch.nn.Module):
    def __init__(self, call: Callable[..., Any]) -> None:
        super().__init__()
        self.cheap = Layer(1)
        self.costly = Layer(9)
        self.call = call

    def forward(self, x: torch.Tensor) -> Any:
        return self.call(self.costly, self.call(self.cheap, x))


def train(model: torch.nn.Module) -> None:
    x, gradient = ones(requires_grad=True), ones()
    for _ in range(STEPS):
        with nvtx.range("forward"):
            y = model(x)
        with nvtx.range("backward"):
            y.backward(gradient)
        x.grad = None


def plain() -> None:
    train(Net(lambda layer, x: layer(x)))


def checkpointed() -> None:
    train(Net(lambda layer, x: checkpoint(layer, x, use_reentrant=False)))


def reentrant() -> None:
    train(Net(lambda layer, x: checkpoint(layer, x, use_reentrant=True)))


def on_a_worker() -> None:
    worker = threading.Thread(target=plain)
    worker.start()
    worker.join()


def loader() -> None:
    """Another thread launches 20 kernels while the layer runs forward, and 20 while it runs backward."""
    meet = threading.Barrier(2)
    batch = ones()

    def load() -> None:
        for _ in range(2 * STEPS):
            meet.wait()
            for _ in range(20):
                batch.abs_()
            meet.wait()

    thread = threading.Thread(target=load)
    thread.start()
    train(Layer(1, wait=lambda: (meet.wait(), meet.wait())))
    thread.join()


def tasks() -> None:
    """small launches 10 kernels, large 90, and pushed 30 with a range that is pushed and popped."""
    x = ones()

    async def take_turns(kernels: int) -> None:
        for _ in range(STEPS):
            for _ in range(kernels):
                x.neg_()
            await asyncio.sleep(0)

    async def request(name: str, kernels: int) -> None:
        handle = nvtx.range_start(name)
        await take_turns(kernels)
        nvtx.range_end(handle)

    async def pushed() -> None:
        with nvtx.range("pushed"):
            await take_turns(3)

    async def serve() -> None:
        with nvtx.range("serve"):
            await asyncio.gather(request("small", 1), pushed(), request("large", 9))

    asyncio.run(serve())


def profiled_in_backward() -> None:
    """The app starts a profiler of its own inside a backward pass."""

    def profile() -> None:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
            pass

    train(Layer(1, wait=profile))


def llama() -> None:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4)
    model = LlamaForCausalLM(config).cuda().train()
    model.gradient_checkpointing_enable({"use_reentrant": False})
    tokens = torch.randint(1000, (2, 64), device="cuda")
    for _ in range(STEPS):
        model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()


def replays() -> None:
    """An ordinary graph, made before the range `measured`."""
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.LayerNorm(256)).cuda()
    x = torch.ones(64, 256, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph):
            model(x).clone().sum()
    with nvtx.range("measured"):
        for _ in range(STEPS):
            graph.replay()
        torch.cuda.synchronize()


def allocates() -> None:
    with nvtx.range("grow"):
        torch.empty(1 << 28, device="cuda")


globals()[sys.argv[1]]()
torch.cuda.synchronize()
