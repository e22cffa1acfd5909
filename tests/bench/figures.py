"""Samples of each measure under each tracer, and their tables."""

import statistics
from collections import defaultdict
from collections.abc import Iterable


def print_table(title: str, header: list[str], rows: Iterable[list[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n## {title}\n", *(f"| {' | '.join(cells)} |" for cells in lines), sep="\n", flush=True)


def number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.{0 if abs(value) >= 100 else 2}f}"


class Figures:
    """Holds one sample per process, since processes differ more than the moments of one process do."""

    def __init__(self) -> None:
        self.samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, measure: str, tracer: str, value: float) -> None:
        self.samples[measure][tracer].append(value)

    def median(self, measure: str, tracer: str) -> float:
        return statistics.median(self.samples[measure][tracer])

    def added(self, measure: str, tracer: str) -> float:
        return self.median(measure, tracer) - self.median(measure, "bare")

    def row(self, measure: str, tracer: str) -> list[str]:
        values = self.samples[measure][tracer]
        added = self.added(measure, tracer)
        return [
            tracer,
            number(self.median(measure, tracer)),
            f"{number(min(values))} to {number(max(values))}",
            number(added, "+"),
            f"{added / self.median(measure, 'bare'):+.1%}",
            " ".join(map(number, values)),
        ]

    def print(self) -> None:
        header = ["tracer", "median", "range", "added", "share", "processes"]
        for measure, tracers in self.samples.items():
            print_table(measure, header, (self.row(measure, tracer) for tracer in tracers))
