"""Healthy: a transformer trained with gradient accumulation.

There are 24 steps. Each has four forward and backward passes and one optimizer step. The host never waits.
"""

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)

with torch.device("cuda"):
    layers = [nn.TransformerEncoderLayer(1024, 16, 4096, dropout=0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(*layers).bfloat16()
    micro_batches = [torch.randn(32, 512, 1024, dtype=torch.bfloat16) for _ in range(4)]
    target = torch.randn(32, 512, 1024, dtype=torch.bfloat16)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

for _ in range(24):
    watch.start_step()
    for batch in micro_batches:
        loss = nn.functional.mse_loss(model(batch), target) / len(micro_batches)
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"loss {loss.item():.4f}")
watch.report()
