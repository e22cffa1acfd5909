"""Replays jobs of more and more ranks through nccl_stats, checks its answers, and gives its time and memory.

Each rank is a file with 1,000 all-reduces, and rank 5 is 1.5 ms late for all of them. The plugin is always built
with optimisation, so its own figures hold for a debug build of cuhost too.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from bench.figures import number, print_table
from bench.tracers import CUHOST

LATE_RANK = 5
LATE_US = 1500
CALLS_IN_A_BATCH = 100
MIB = 1 << 20


def scenario(rank: int, ranks: int, batches: int) -> str:
    late_us = LATE_US if rank == LATE_RANK else 0
    return f"""process rank={rank} host=node{rank // 8} skew={rank // 8 % 50}ms
  range ncclCommInitRank domain=NCCL
    field "NCCL communicator ID"=0xc0 "No. of ranks"={ranks}
  repeat {batches}
    repeat {CALLS_IN_A_BATCH}
      range ncclAllReduce domain=NCCL 3ms
        field "NCCL communicator ID"=0xc0 "Message size [bytes]"=1MiB
        kernel ncclDevKernel_AllReduce start=+{late_us + 5}us {2000 - late_us}us stream=20
    batch
"""


def measure(ranks: int, batches: int, folder: Path) -> list[str]:
    files = [f"{rank}.scenario" for rank in range(ranks)]
    for rank, file in enumerate(files):
        (folder / file).write_text(scenario(rank, ranks, batches))
    command = [CUHOST, "replay", *files, "--plugin", "nccl_stats", "--format", "json"]
    report = json.loads(subprocess.check_output(command, cwd=folder))
    [plugin] = report["plugins"]

    calls = batches * CALLS_IN_A_BATCH
    [row] = plugin["tables"][0]["rows"]
    named = [finding["evidence"][0]["value"] for finding in plugin["findings"]]
    if (row["wait_ns"], named) != ((ranks - 1) * calls * LATE_US * 1000, [f"rank {LATE_RANK}"]):
        raise SystemExit(f"bench: a wrong answer for {ranks} ranks: {row}, {plugin['findings']}")

    cost = report["run"]["cost"]
    [own] = cost["plugins"]
    figures = [own["time_ns"] / (ranks * calls), own["memory_bytes"] / MIB, cost["peak_memory_bytes"] / MIB]
    return [f"{ranks:,}", f"{ranks * calls:,}", *map(number, figures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench.many_ranks", description=__doc__)
    parser.add_argument("ranks", nargs="*", type=int, default=[64, 512, 4096], help="default: 64, 512 and 4096")
    parser.add_argument("--batches", type=int, default=10, help="hundreds of calls for each rank (default: 10)")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench") as name:
        rows = [measure(ranks, args.batches, Path(name)) for ranks in sorted(args.ranks)]
    print_table("nccl_stats", ["ranks", "kernels", "plugin, ns a kernel", "plugin, MiB", "cuhost, MiB"], rows)


if __name__ == "__main__":
    main()
