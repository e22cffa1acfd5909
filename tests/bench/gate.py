"""Counts how often `cuhost diff` fails a rerun, and how often it catches a slower run.

Record the runs with `examples/jobs/record.py --gate 22 --output FOLDER`, and give that folder to this script. It needs no
GPU. docs/guide/regressions.md has the latest figures.
"""

import argparse
import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import permutations, product
from pathlib import Path

PROGRAMS = ["gate_gpu_bound", "gate_launch_bound"]
CHECK_FAILED = 3

Pair = tuple[Path, Path]


@dataclass
class Outcome:
    failed: bool
    step_regressed: bool


def compare(cuhost: str, threshold: str, pair: Pair) -> Outcome:
    command = [cuhost, "diff", *map(str, pair), "--fail-above", threshold, "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, CHECK_FAILED):
        raise SystemExit(done.stderr)
    step = json.loads(done.stdout)["step"]
    return Outcome(done.returncode == CHECK_FAILED, step is not None and step["verdict"] == "regressed")


def pairings(folder: Path, program: str) -> dict[str, list[Pair]]:
    """All pairs share their runs, so one odd run counts many times. In disjoint pairs each run counts once."""
    same = sorted(folder.glob(f"{program}_[0-9]*.cuhost"))
    slower = sorted(folder.glob(f"{program}_slower_[0-9]*.cuhost"))
    if len(same) < 2 or not slower:
        raise SystemExit(f"{folder} lacks recordings of {program}")
    return {
        "Reruns, all ordered pairs": list(permutations(same, 2)),
        "Reruns, disjoint pairs": list(zip(same[::2], same[1::2], strict=False)),
        "10% slower, all pairs": list(product(same, slower)),
        "10% slower, disjoint pairs": list(zip(same, slower, strict=False)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("programs", nargs="*", default=PROGRAMS, help="only these of the two programs")
    parser.add_argument("--cuhost", default="target/release/cuhost")
    parser.add_argument("--fail-above", default="5%")
    parser.add_argument("--jobs", type=int, default=4, help="how many comparisons run at once")
    args = parser.parse_args()

    print("| Program | Compared | Pairs | Failed | Failed on step time |")
    print("|---|---|--:|--:|--:|")
    for program in args.programs:
        groups = pairings(args.folder, program)
        pairs = sorted({pair for group in groups.values() for pair in group})
        with ThreadPoolExecutor(args.jobs) as pool:
            results = pool.map(lambda pair: compare(args.cuhost, args.fail_above, pair), pairs)
        outcomes = dict(zip(pairs, results, strict=True))

        for title, group in groups.items():
            failed = sum(outcomes[pair].failed for pair in group)
            on_step_time = sum(outcomes[pair].step_regressed for pair in group)
            print(f"| `{program}.cu` | {title} | {len(group)} | {failed} | {on_step_time} |", flush=True)


if __name__ == "__main__":
    main()
