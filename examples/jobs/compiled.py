"""Healthy: a model under `torch.compile`.

There are 60 steps. The first compiles the forward and the backward pass, once each, and is no steady step.
"""

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)

with torch.device("cuda"):
    net = nn.Sequential(nn.Linear(8192, 8192, bias=False), nn.GELU(), nn.Linear(8192, 8192, bias=False)).bfloat16()
    inputs = torch.randn(16384, 8192, dtype=torch.bfloat16)
model = torch.compile(net)
optimizer = torch.optim.SGD(net.parameters(), lr=1e-3)

for _ in range(60):
    watch.start_step()
    loss = nn.functional.mse_loss(model(inputs), inputs)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"loss {loss.item():.4f}")
watch.report()
