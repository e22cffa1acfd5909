"""Healthy: ResNet-18 with `cudnn.benchmark`.

There are 30 steps. cuDNN tries its algorithms during the first, and those kernels are no part of a steady step.
"""

import torch
import torchvision
from stopwatch import Stopwatch, take_turn

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)
torch.backends.cudnn.benchmark = True

model = torchvision.models.resnet18().to("cuda", memory_format=torch.channels_last)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
images = torch.randn(256, 3, 224, 224, device="cuda").contiguous(memory_format=torch.channels_last)
labels = torch.randint(1000, (256,), device="cuda")

for _ in range(30):
    watch.start_step()
    with torch.autocast("cuda", torch.bfloat16):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"loss {loss.item():.4f}")
watch.report()
