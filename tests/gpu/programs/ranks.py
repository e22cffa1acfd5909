"""One rank of a torchrun job. Rank N launches 10 * (N + 1) kernels inside the range `work`."""

import os

import torch

values = torch.zeros(1024, device="cuda")
with torch.cuda.nvtx.range("work"):
    for _ in range(10 * (int(os.environ["RANK"]) + 1)):
        values.add_(1)
torch.cuda.synchronize()
