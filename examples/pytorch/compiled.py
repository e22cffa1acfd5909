"""An unannotated torch.compile training loop. fullgraph=True makes any graph break an error.

cuhost --pytorch --python-lines --plugin nvtx_stats --plugin kernel_stats -- python compiled.py
"""

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(1024, 4096), nn.GELU(), nn.Linear(4096, 1024)).cuda()
compiled = torch.compile(model, fullgraph=True)
optimizer = torch.optim.AdamW(model.parameters())
data = torch.randn(4096, 1024, device="cuda")

for _ in range(50):
    loss = compiled(data).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
print(f"loss {loss.item():.6f}")
