"""What operators add to a launch-bound step. Run it as `cuhost --plugin operator_stats -- python operator_cost.py`.

Steps with and without them take turns in one process, since two processes differ by more than operators cost.
"""

import ctypes
import random
import statistics
import sys
import time
from pathlib import Path
from typing import Any

sys.path.append(str(Path(__file__).parents[2] / "examples/workloads"))
from train_step import median_ms, training_step

RECALLED_ROUNDS = 150
OBSERVED_ROUNDS = 12
# The budget for observing must be refilled between two observed steps.
REFILL_SECONDS = 0.25

hook: Any = sys.modules["cuhost_pytorch"]
shapes: Any = sys.modules["cuhost_shapes"]
passes = hook.passes
step = training_step(256, 4, 64)
chance = random.Random(0)


def step_ms(has_operators: bool) -> float:
    hook.passes = passes if has_operators else None
    hook.collector.cuhost_end_operator_check(ctypes.c_bool(has_operators))
    return median_ms(step, 1)


def recalled_ratio() -> float:
    times = {has_operators: step_ms(has_operators) for has_operators in chance.sample([False, True], 2)}
    return times[True] / times[False]


def observed_ratio() -> float:
    time.sleep(REFILL_SECONDS)
    median_ms(step, 2)
    without_ms = step_ms(False)
    step_ms(True)
    # A pass that has not been seen before starts observation.
    shapes.enter_pass(chance.getrandbits(64))
    shapes.leave_pass()
    return median_ms(step, 1) / without_ms


def report(name: str, ratios: list[float]) -> None:
    medians = [statistics.median(chance.choices(ratios, k=len(ratios))) for _ in range(1000)]
    low, *_, high = statistics.quantiles(medians, n=40)
    print(f"{name}: {statistics.median(ratios) - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})")


print(f"a step: {median_ms(step, 20):.2f} ms")
report("recalled", [recalled_ratio() for _ in range(RECALLED_ROUNDS)])
report("observed", [observed_ratio() for _ in range(OBSERVED_ROUNDS)])
