"""What the parts of the PyTorch hook add to a launch-bound step. Run it as `cuhost --pytorch -- python hook_cost.py`.

Steps with and without each part take turns in one process, since two processes differ by more than the parts cost.
"""

import random
import statistics
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "examples/workloads"))
from train_step import median_ms, training_step

ROUNDS = 250

hook = sys.modules["cuhost_pytorch"]
MODES = {
    "no ranges": [],
    "ranges": [hook.torch_hook],
    "ranges and backward nodes": [hook.torch_hook, hook.node_hook],
}


def main() -> None:
    step = training_step(256, 4, 64)
    median_ms(step, 20)
    order = random.Random(0)
    times: dict[str, list[float]] = {mode: [] for mode in MODES}
    for _ in range(ROUNDS):
        for mode in order.sample(list(MODES), len(MODES)):
            for part in (hook.torch_hook, hook.node_hook):
                part.is_on = part in MODES[mode]
            times[mode].append(median_ms(step, 1))

    for mode, own in times.items():
        ratios = [mine / bare for mine, bare in zip(own, times["no ranges"], strict=True)]
        medians = [statistics.median(order.choices(ratios, k=ROUNDS)) for _ in range(1000)]
        low, *_, high = statistics.quantiles(medians, n=40)
        print(f"{mode}: {statistics.median(own):.2f} ms, {statistics.median(ratios) - 1:+.1%}", end=" ")
        print(f"({low - 1:+.1%} to {high - 1:+.1%})")


main()
