"""A periodic stall: `torch.save` stops the GPU after every tenth step.

There are 50 steps. The median step is healthy, and only the mean shows the cost. `cured` saves once, at the end.
"""

import sys
import tempfile

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

STEPS = 50
SAVE_EVERY = STEPS if "cured" in sys.argv else 10

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)

with torch.device("cuda"):
    model = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 4096), nn.LayerNorm(4096)) for _ in range(4)]).bfloat16()
    inputs = torch.randn(16384, 4096, dtype=torch.bfloat16)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

with tempfile.TemporaryDirectory() as folder:
    for step in range(1, STEPS + 1):
        watch.start_step()
        nn.functional.mse_loss(model(inputs), inputs).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_EVERY == 0:
            torch.save(model.state_dict(), f"{folder}/latest.pt")

watch.report()
