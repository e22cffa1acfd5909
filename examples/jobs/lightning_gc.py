"""Garbage collection: a Lightning callback calls `gc.collect()` after every batch.

There are 20 steps. Lightning runs each inside `optimizer.step`, which is not to blame. `cured` drops the callback.
"""

import gc
import sys

import pytorch_lightning as lightning
import torch
from stopwatch import Stopwatch, take_turn
from torch import nn

CURED = "cured" in sys.argv

take_turn()
watch = Stopwatch(warm_up=3, event_type=torch.cuda.Event)


class Autoencoder(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(*[nn.Sequential(nn.Linear(4096, 4096), nn.SiLU()) for _ in range(6)])

    def training_step(self, batch: torch.Tensor, batch_idx: int) -> torch.Tensor:
        watch.start_step()
        return nn.functional.mse_loss(self.net(batch), batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1e-3)


class FreeMemory(lightning.Callback):
    def on_train_batch_end(self, *args: object, **kwargs: object) -> None:
        gc.collect()


with torch.device("cuda"):
    model = Autoencoder()
    batch = torch.randn(16384, 4096)
trainer = lightning.Trainer(
    max_epochs=1,
    accelerator="cuda",
    devices=1,
    precision="bf16-mixed",
    callbacks=[] if CURED else [FreeMemory()],
    logger=False,
    enable_checkpointing=False,
    enable_model_summary=False,
    enable_progress_bar=False,
)
trainer.fit(model, torch.utils.data.DataLoader([batch] * 20, batch_size=None))

torch.cuda.synchronize()
watch.report()
