"""Samples of each measure under each tracer, their statistics, and their tables."""

import math
import random
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n## {title}\n", *(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", flush=True)


def number(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 2}f}"


Round = dict[str, float]
"""One sample from each tracer, taken one straight after another."""

RESAMPLES = 400


@dataclass(frozen=True)
class Estimate:
    """A statistic, and the interval that holds it with 95% confidence."""

    value: float
    low: float
    high: float

    def text(self, spell: Callable[[float], str] = number) -> str:
        return f"{spell(self.value)} ({spell(self.low)} to {spell(self.high)})"


def percent(value: float) -> str:
    return f"{value:+.1%}"


@dataclass
class Samples:
    """The rounds of one measure, grouped by the set of processes that played them.

    A machine's speed drifts by more than the tracers differ, so tracers are compared only within a round.
    """

    sets: list[list[Round]] = field(default_factory=list)

    def rounds(self) -> list[Round]:
        return [played for rounds in self.sets for played in rounds]

    def tracers(self) -> list[str]:
        return list(self.sets[0][0]) if self.sets else []

    def median(self, tracer: str) -> float:
        return statistics.median(played[tracer] for played in self.rounds())

    def estimate(self, statistic: Callable[[list[Round]], float]) -> Estimate:
        """Resamples the sets and then their rounds, so that the interval covers differences between processes too."""
        chance = random.Random(0)

        def resample() -> list[Round]:
            sets = chance.choices(self.sets, k=len(self.sets))
            return [played for rounds in sets for played in chance.choices(rounds, k=len(rounds))]

        cuts = statistics.quantiles((statistic(resample()) for _ in range(RESAMPLES)), n=40)
        return Estimate(statistic(self.rounds()), cuts[0], cuts[-1])

    def added(self, tracer: str, base: str = "bare") -> Estimate:
        return self.estimate(lambda rounds: difference(rounds, tracer, base))

    def slowdown(self, tracer: str) -> Estimate:
        return self.estimate(lambda rounds: statistics.median(each[tracer] / each["bare"] - 1 for each in rounds))

    def added_ratio(self, tracer: str, peer: str) -> Estimate:
        """What `tracer` adds, as a multiple of what `peer` adds. Infinite where the peer adds nothing."""

        def ratio(rounds: list[Round]) -> float:
            peers = difference(rounds, peer, "bare")
            # The direct difference varies far less than the two tracers' differences from bare do.
            return 1 + difference(rounds, tracer, peer) / peers if peers > 0 else math.inf

        return self.estimate(ratio)

    def row(self, tracer: str) -> list[str]:
        values = [played[tracer] for played in self.rounds()]
        low, middle, high = statistics.quantiles(values, method="inclusive") if len(values) > 1 else values * 3
        row = [tracer, Estimate(middle, low, high).text(), "", "", ""]
        if tracer != "bare":
            row[2:4] = self.added(tracer).text(), self.slowdown(tracer).text(percent)
        if tracer not in ("bare", "null") and "null" in self.tracers():
            row[4] = self.added(tracer, base="null").text()
        return row

    def print(self, title: str) -> None:
        title = f"{title}: {len(self.rounds())} rounds, {len(self.sets)} processes for each tracer"
        header = ["tracer", "median (quartiles)", "added (95% interval)", "slowdown", "over the null client"]
        print_table(title, header, map(self.row, self.tracers()))


def difference(rounds: list[Round], tracer: str, base: str) -> float:
    return statistics.median(played[tracer] - played[base] for played in rounds)
