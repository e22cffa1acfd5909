"""Healthy: training with evaluation in between.

There are 48 training steps. Eight forward passes of evaluation follow every twelfth, and are not steps.
"""

import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)

with torch.device("cuda"):
    hidden = [nn.Sequential(nn.Linear(4096, 4096), nn.GELU(), nn.Dropout(0.1)) for _ in range(4)]
    model = nn.Sequential(*hidden, nn.Linear(4096, 1024)).bfloat16()
    features = torch.randn(9, 16384, 4096, dtype=torch.bfloat16)
    labels = torch.randint(1024, (9, 16384))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)


@torch.no_grad()
def accuracy() -> torch.Tensor:
    model.eval()
    correct = [(model(features[batch]).argmax(1) == labels[batch]).sum() for batch in range(1, 9)]
    model.train()
    return torch.stack(correct).sum() / labels[1:].numel()


accuracies = []
for step in range(1, 49):
    watch.start_step()
    nn.functional.cross_entropy(model(features[0]), labels[0]).backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 12 == 0:
        accuracies.append(accuracy())

print("accuracy", torch.stack(accuracies).tolist())
watch.report()
