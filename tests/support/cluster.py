"""Plays a job of many ranks as NCCL would run it, and writes it as a scenario whose answers are known."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.binary import Report

US = 1_000
MS = 1_000_000
MIB = 1 << 20


def findings_of(report: Report) -> list[dict[str, Any]]:
    """The findings of nccl_stats, with their evidence by name."""
    findings = report.plugin("nccl_stats")["findings"]
    return [found | {"evidence": {fact["name"]: fact["value"] for fact in found["evidence"]}} for found in findings]


@dataclass(frozen=True)
class Group:
    hash: int
    ranks: tuple[int, ...]


class Job:
    """Each rank does one thing at a time. Times are true ones, and `skews` says how far each host's clock is ahead."""

    def __init__(self, ranks: int, per_host: int = 8, skews: Sequence[int] = (), names_groups: bool = True) -> None:
        self.ranks = range(ranks)
        self.per_host, self.skews, self.names_groups = per_host, skews, names_groups
        self.now = dict.fromkeys(self.ranks, 10 * MS)
        self.lines: dict[int, list[str]] = defaultdict(list)
        self.wait_ns = 0
        self.groups = 0
        self.chance = random.Random(0)
        # The ranks of a collective end up to this long after each other.
        self.end_jitter_ns = 0
        # Nothing that begins before this is written, as if the rank's window were still closed.
        self.opens_at: dict[int, int] = defaultdict(int)

    def write(self, rank: int, *lines: str) -> None:
        if self.now[rank] >= self.opens_at[rank]:
            self.lines[rank] += lines

    def fields(self, group: Group, more: str) -> str:
        return "  field " + (f'"NCCL communicator ID"={group.hash:#x} ' if self.names_groups else "") + more

    def group(self, ranks: Iterable[int]) -> Group:
        self.groups += 1
        group = Group(0xC000 + self.groups, tuple(ranks))
        for place, rank in enumerate(group.ranks):
            size_and_rank = f'"No. of ranks"={len(group.ranks)} Rank={place}'
            self.write(rank, "range ncclCommInitRank domain=NCCL 1us", self.fields(group, size_and_rank))
        return group

    def compute(self, rank: int, ns: int, name: str = "gemm") -> None:
        self.write(rank, f"kernel {name} at={self.now[rank]} start={self.now[rank]} {ns}ns")
        self.now[rank] += ns

    def host(self, rank: int, ns: int, name: str | None = None) -> None:
        """The rank's GPU stands idle, while its host is in the range `name`."""
        if name:
            self.write(rank, f'range "{name}" at={self.now[rank]} {ns}ns')
        self.now[rank] += ns

    def run(self, rank: int, name: str, end: int) -> str:
        return f"  kernel ncclDevKernel_{name} start={self.now[rank]} {end - self.now[rank]}ns stream=20"

    def call(self, rank: int, group: Group, name: str, end: int, fields: str, kernel: str | None = None) -> None:
        call = f"range nccl{name} domain=NCCL at={self.now[rank] - 2 * US}"
        self.write(rank, call, self.fields(group, fields), self.run(rank, kernel or name, end))
        self.now[rank] = end

    def end_of(self, ranks: Sequence[int], ns: int) -> int:
        """When a transfer of `ns` ends that needs all these ranks."""
        last = max(self.now[rank] for rank in ranks)
        self.wait_ns += sum(last - self.now[rank] for rank in ranks)
        return last + ns

    def collective(self, group: Group, name: str = "AllReduce", ns: int = MS, size: int = MIB) -> None:
        end = self.end_of(group.ranks, ns)
        for rank in group.ranks:
            jitter = self.chance.randint(0, self.end_jitter_ns)
            self.call(rank, group, name, end + jitter, f'"Message size [bytes]"={size}')

    def send(self, group: Group, sender: int, receiver: int, ns: int = MS) -> None:
        end = self.end_of([sender, receiver], ns)
        for rank, name, peer in [(sender, "Send", receiver), (receiver, "Recv", sender)]:
            fields = f'"Message size [bytes]"={MIB} "Peer rank"={group.ranks.index(peer)}'
            self.call(rank, group, name, end, fields, kernel="SendRecv")

    def all_to_all(self, group: Group, ns: int = MS) -> None:
        end = self.end_of(group.ranks, ns)
        for rank in group.ranks:
            self.write(rank, f"range ncclGroupStart domain=NCCL 1us at={self.now[rank] - 500 * US}")
            for peer in range(len(group.ranks)):
                fields = self.fields(group, f'"Message size [bytes]"={MIB} "Peer rank"={peer}')
                self.write(rank, "range ncclSend domain=NCCL 1us", fields, "range ncclRecv domain=NCCL 1us", fields)
            self.write(rank, "range ncclGroupEnd domain=NCCL", self.run(rank, "SendRecv", end))
            self.now[rank] = end

    def pause(self, ns: int) -> None:
        """All ranks stand idle, and hand over their events so far."""
        for rank in self.ranks:
            self.write(rank, "batch")
            self.host(rank, ns)

    def write_files(self, folder: Path) -> list[str]:
        """Writes a scenario for each rank, and returns their names."""
        for rank in self.ranks:
            (folder / f"{rank}.scenario").write_text(self.scenario_of(rank))
        return [f"{rank}.scenario" for rank in self.ranks]

    def scenario_of(self, rank: int) -> str:
        host = rank // self.per_host
        skew = self.skews[host] if self.skews else 0
        lines = [f"process rank={rank} host=n{host} skew={skew}", *(f"  {line}" for line in self.lines[rank])]
        return "\n".join(lines) + "\n"

    def scenario(self) -> str:
        return "".join(map(self.scenario_of, self.ranks))
