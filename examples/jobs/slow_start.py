"""Start-up is the cost: a model's weights are initialised on the CPU and then copied, for only 20 short steps.

The steps are healthy. With `cured`, the model is built on the GPU: compare `total_ms`.
"""

import sys

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

CURED = "cured" in sys.argv

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)

batches = torch.randn(20, 1024, 8192, device="cuda", dtype=torch.bfloat16)
with torch.device("cuda" if CURED else "cpu"):
    model = nn.Sequential(*[nn.Linear(8192, 8192) for _ in range(6)])
model = model.cuda().bfloat16().eval()

predictions = []
with torch.no_grad():
    for batch in batches:
        watch.start_step()
        predictions.append(model(batch).argmax(1))

print("predictions", len(torch.cat(predictions).cpu()))
watch.report()
