"""An unannotated training loop with one planted problem, or its cure.

cuhost --pytorch --python-lines --plugin diagnose -- python planted.py sync_in_loop [cured]
"""

import argparse
import gc
import time

import torch
from torch.utils.data import DataLoader, Dataset

STEPS = 40
WIDTH = 4096


class Samples(Dataset[torch.Tensor]):
    def __init__(self, seconds_each: float) -> None:
        self.seconds_each = seconds_each

    def __len__(self) -> int:
        return STEPS

    def __getitem__(self, index: int) -> torch.Tensor:
        time.sleep(self.seconds_each)  # Reading and decoding.
        return torch.full((WIDTH,), index / STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["sync_in_loop", "slow_dataloader", "gc_pause"])
    parser.add_argument("cured", nargs="?", choices=["cured"])
    args = parser.parse_args()
    planted = None if args.cured else args.case

    samples = Samples(0.04 if args.case == "slow_dataloader" else 0)
    workers = 8 if args.case == "slow_dataloader" and args.cured else 0
    loader = DataLoader(samples, batch_size=1, num_workers=workers, pin_memory=True)
    model = torch.nn.Sequential(*[torch.nn.Linear(WIDTH, WIDTH, device="cuda") for _ in range(2)])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    noise = torch.randn(4096, WIDTH, device="cuda")
    total = torch.zeros((), device="cuda")
    if args.case == "gc_pause" and args.cured:
        gc.freeze()

    for step, sample in enumerate(loader):
        loss = model(noise + sample.cuda(non_blocking=True)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if planted == "sync_in_loop":
            total += loss.item()
        else:
            total += loss.detach()
        if args.case == "sync_in_loop":
            sum(range(100_000))  # Book-keeping, which the GPU's queue hides unless it has been emptied.
        if args.case == "gc_pause" and step % 4 == 3:
            gc.collect()
    print(f"mean loss {total.item() / STEPS:.4f}")


if __name__ == "__main__":
    main()
