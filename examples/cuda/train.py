"""Twenty training steps of a small network, with NVTX ranges.

cuhost --plugin nvtx_stats -- python3 train.py
cuhost --plugin nvtx_filter --opt range=backward --plugin kernel_stats -- python3 train.py
"""

import torch
from torch import nn
from torch.cuda import nvtx

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 10)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs, labels = torch.randn(512, 1024), torch.randint(10, (512,))

for _ in range(20):
    with nvtx.range("step"):
        with nvtx.range("load"):
            x, y = inputs.cuda(), labels.cuda()
        with nvtx.range("forward"):
            loss = nn.functional.cross_entropy(model(x), y)
        with nvtx.range("backward"):
            loss.backward()
        with nvtx.range("optimizer"):
            optimizer.step()
            optimizer.zero_grad()
print(f"loss: {loss.item():.3f}")
