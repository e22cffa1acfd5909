"""Generated runs of several shapes, as scenarios. What an analysis spends on a kernel depends much on the shape."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

LAYERS = 24
MODULES = {"norm": 2, "attention": 7, "mlp": 4}
"""How many kernels each has in the forward pass. The backward pass has twice as many."""
OPTIMIZER_KERNELS = 64
KERNEL_NAMES = 150
LAUNCH_NS = 1000
"""How far a launch moves a scenario's clock."""
DISTINCT_STEPS = 20
"""Their times differ, so that no batch compresses better than a real run's."""


@dataclass(frozen=True)
class Kernel:
    words: str
    typical_ns: int


def make_kernel(index: int) -> Kernel:
    chance = random.Random(index)
    functor = f"at::native::Functor{index}<c10::BFloat16>"
    name = f"void at::native::vectorized_elementwise_kernel<4, {functor}, std::array<char*, 3ul> >(int, {functor})"
    words = (
        f'"{name}" symbol=_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_Functor{index}'
        f" grid={chance.choice([96, 512, 1024, 4096])},{chance.choice([1, 1, 8])}"
        f" block={chance.choice([128, 256, 384])} registers_per_thread={chance.randrange(16, 200)}"
        f" static_shared_bytes={chance.choice([0, 0, 16])} dynamic_shared_bytes={chance.choice([0, 0, 49152])}"
        f" line=model.py:{index % 60}"
    )
    return Kernel(words, round(chance.lognormvariate(8.8, 0.9)))


KERNELS = [make_kernel(index) for index in range(KERNEL_NAMES)]


def indented(header: str, block: Iterator[str]) -> Iterator[str]:
    yield header
    for line in block:
        yield f"  {line}"


class Step:
    """Writes one step. It follows the scenario's clock, so that each kernel can start a little after the one before."""

    def __init__(self, chance: random.Random) -> None:
        self.chance = chance
        self.clock_ns = 0
        self.free_at_ns: dict[int, int] = {}
        """By stream."""

    def wait(self, least_ns: int, most_ns: int) -> str:
        ns = self.chance.randrange(least_ns, most_ns)
        self.clock_ns += ns
        return f"wait {ns}ns"

    def work(self, words: str, ns: int, stream: int = 7) -> str:
        turnaround_ns = self.chance.randrange(1000, 2000)
        start_ns = max(self.clock_ns, self.free_at_ns.get(stream, 0)) + turnaround_ns
        line = f"{words} {ns}ns stream={stream} start=+{start_ns - self.clock_ns}ns"
        self.free_at_ns[stream] = start_ns + ns
        self.clock_ns += LAUNCH_NS
        return line

    def launches(self, first: int, count: int, stream: int = 7) -> Iterator[str]:
        for index in range(first, first + count):
            kernel = KERNELS[index % KERNEL_NAMES]
            ns = round(kernel.typical_ns * self.chance.uniform(0.95, 1.1))
            yield self.work(f"kernel {kernel.words}", ns, stream)
            yield self.wait(4000, 12000)

    def layer(self, index: int, is_backward: bool) -> Iterator[str]:
        # Layers are of three sorts, and the backward pass has kernels of its own.
        first = index % 3 * 40 + 13 * is_backward
        for module, forward_kernels in MODULES.items():
            count = forward_kernels * (1 + is_backward)
            # Some gradients are worked out beside the rest.
            stream = 9 if is_backward and module == "norm" else 7
            yield from indented(f"range layers.{index}.{module}", self.launches(first, count, stream))
            first += count
        if is_backward:
            yield self.work("memset 4KiB", 1000)

    def model_pass(self, is_backward: bool) -> Iterator[str]:
        for index in range(LAYERS):
            yield from indented(f"range layers.{index}", self.layer(index, is_backward))

    def lines(self) -> Iterator[str]:
        yield self.wait(200_000, 400_000)
        yield self.work("copy host_to_device 4MiB", 180_000)
        yield from indented("range forward", self.model_pass(False))
        yield from indented("range backward", indented("thread 2", self.model_pass(True)))
        yield from indented("range optimizer.step", self.launches(120, OPTIMIZER_KERNELS))
        yield self.work("copy device_to_host 4B", 2000)
        yield "sync"


def training(chance: random.Random) -> Iterator[str]:
    return indented("range step", Step(chance).lines())


def short_kernel(chance: random.Random, index: int) -> str:
    return f"kernel {KERNELS[index % KERNEL_NAMES].words} {chance.randrange(2000, 5000)}ns"


def late_launches(chance: random.Random, count: int) -> Iterator[str]:
    """The GPU waits for each of them."""
    for index in range(count):
        yield short_kernel(chance, index)
        yield f"wait {chance.randrange(15_000, 40_000)}ns"


def launch_bound(chance: random.Random) -> Iterator[str]:
    yield from indented("range step", late_launches(chance, 330))
    yield "sync"


def sampled(chance: random.Random) -> Iterator[str]:
    yield 'stack_sample 10ms stack="main (train.py:8);forward (model.py:4)"'
    yield from launch_bound(chance)


def numbered(chance: random.Random) -> Iterator[str]:
    yield from indented(f'range "epoch {{i}} batch {chance.getrandbits(32)}"', late_launches(chance, 330))
    yield "sync"


def decoding(chance: random.Random) -> Iterator[str]:
    yield from late_launches(chance, 50)
    yield "copy device_to_host 8B flags=0"


def graph(chance: random.Random) -> Iterator[str]:
    yield from indented("graph", (short_kernel(chance, index) for index in range(500)))
    yield "sync"


def wide_graph(chance: random.Random) -> Iterator[str]:
    """All of its nodes run at once, in one stream."""
    yield from indented("graph", (f"{short_kernel(chance, index)} start=+{index}ns" for index in range(200)))
    yield "wait 10us"
    yield "sync"


def one_kernel(chance: random.Random) -> Iterator[str]:
    return late_launches(chance, 1)


SHAPES: dict[str, Callable[[random.Random], Iterator[str]]] = {
    "training": training,
    "graph": graph,
    "wide_graph": wide_graph,
    "launch_bound": launch_bound,
    "sampled": sampled,
    "numbered": numbered,
    "decoding": decoding,
    "one_kernel": one_kernel,
}
"""Each writes one step."""


def scenario(shape: str, kernels: int) -> tuple[str, int]:
    """Returns a scenario of about so many kernels, and their exact number."""
    chance = random.Random(1)
    steps = [line for _ in range(DISTINCT_STEPS) for line in SHAPES[shape](chance)]
    kernels_of_steps = sum(line.lstrip().startswith("kernel ") for line in steps)
    repeats = max(kernels // kernels_of_steps, 1)
    # As in a live run, these have cuhost look for unseen work.
    lines = [f"coverage {kind} state=collecting" for kind in ("kernel", "copy", "memset", "launch")]
    lines.extend(indented(f"repeat {repeats}", iter(steps)))
    return "\n".join(lines) + "\n", repeats * kernels_of_steps
