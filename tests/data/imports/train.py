"""Six small training steps. With a path as its argument, it writes torch.profiler's trace of them there.

Each step has one all-gather on one rank, one replay of a graph of two kernels, and one sync.
"""

import contextlib
import sys

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, schedule

STEPS = 6

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 8)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batch = torch.randn(64, 256)
counter = torch.zeros(1024, device="cuda")
gathered = torch.zeros(1024, device="cuda")

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    counter.add_(1).sin_()


def step() -> float:
    loss = model(batch.cuda()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    graph.replay()
    dist.all_gather_into_tensor(gathered, counter)
    return float(loss.item())


step()
with contextlib.ExitStack() as stack:
    profiler = None
    if len(sys.argv) > 1:
        profiler = profile(
            activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA],
            schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1),
            on_trace_ready=lambda done: done.export_chrome_trace(sys.argv[1]),
            record_shapes=True,
            with_stack=True,
            profile_memory=True,
        )
        stack.enter_context(profiler)
    for _ in range(STEPS + 1):
        step()
        if profiler:
            profiler.step()
dist.destroy_process_group()
