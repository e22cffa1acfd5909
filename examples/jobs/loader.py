"""A slow loader: `Clips.__getitem__` computes spectra in the main process while the GPU waits.

There are 40 steps. With `cured`, six workers do the same work.
"""

import sys

import numpy
import torch
from stopwatch import Stopwatch, take_turn
from torch import nn
from torch.utils.data import DataLoader, Dataset

CURED = "cured" in sys.argv


class Clips(Dataset[torch.Tensor]):
    def __len__(self) -> int:
        return 40 * 32

    def __getitem__(self, index: int) -> torch.Tensor:
        sound = numpy.random.default_rng(index).standard_normal((512, 126))
        spectra = numpy.log1p(numpy.abs(numpy.fft.rfft(sound)))
        return torch.from_numpy(spectra.astype("float32"))


take_turn()
watch = Stopwatch(warm_up=8, event_type=torch.cuda.Event)

with torch.device("cuda"):
    hidden = [nn.Sequential(nn.Linear(4096, 4096), nn.ReLU()) for _ in range(5)]
    model = nn.Sequential(nn.Linear(64, 4096), *hidden, nn.Linear(4096, 64)).bfloat16()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
loader = DataLoader(Clips(), batch_size=32, num_workers=6 if CURED else 0, pin_memory=True)

for batch in loader:
    watch.start_step()
    spectra = batch.cuda(non_blocking=True).bfloat16()
    loss = nn.functional.mse_loss(model(spectra), spectra)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(f"loss {loss.item():.4f}")
watch.report()
