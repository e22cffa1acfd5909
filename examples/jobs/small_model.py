"""Launch-bound: a deep, narrow model whose kernels take a few microseconds each.

There are 60 steps, after three of warm-up on another stream. With `cured`, each step is one replay of a CUDA graph.
"""

import sys

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

CURED = "cured" in sys.argv

take_turn()
watch = Stopwatch(warm_up=5, event_type=torch.cuda.Event)

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(16)]).bfloat16()
    batches = torch.randn(60, 128, 256, dtype=torch.bfloat16)
inputs = batches[0].clone()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)


def train_step() -> None:
    optimizer.zero_grad()
    nn.functional.mse_loss(model(inputs), inputs).backward()
    optimizer.step()


# A capture needs a warm-up outside the default stream. Both twins do it, so that they differ only in the graph.
side_stream = torch.cuda.Stream()
side_stream.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side_stream):
    for _ in range(3):
        train_step()
torch.cuda.current_stream().wait_stream(side_stream)

if CURED:
    graph = torch.cuda.CUDAGraph()
    optimizer.zero_grad()
    with torch.cuda.graph(graph):
        train_step()

for batch in batches:
    watch.start_step()
    inputs.copy_(batch)
    if CURED:
        graph.replay()
    else:
        train_step()

torch.cuda.synchronize()
watch.report()
