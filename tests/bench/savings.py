"""Compares the savings that diagnose estimates with those that the jobs' cured twins measured. Needs no GPU.

It prints the table of docs/guide/idle-gpu.md, for a folder that examples/jobs/record.py has filled.
"""

import argparse
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CURED = "_cured"

Finding = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """One job's savings, in milliseconds a step."""

    job: str
    top_code: str
    top_ms: float
    all_warnings_ms: float
    measured_ms: float

    def error(self, estimate_ms: float) -> float:
        return estimate_ms / self.measured_ms - 1


def warnings_of(cuhost: Path, recording: Path) -> list[Finding]:
    printed = subprocess.check_output([cuhost, "replay", recording, "--plugin", "diagnose", "--format", "json"])
    findings = json.loads(printed)["plugins"][0]["findings"]
    return [finding for finding in findings if finding["severity"] == "warning"]


def compare(job: str, warnings: list[Finding], answers: dict[str, Any]) -> Comparison:
    """Means, unlike medians, hold the cost of periodic stalls. Only the total time holds that of start-up."""
    before, after = answers[job], answers[job + CURED]
    if warnings[0]["code"] == "slow_start":
        measured_ms = (before["total_ms"] - after["total_ms"]) / before["steps"]
    else:
        measured_ms = before["mean_ms"] - after["mean_ms"]
    savings_ms = [(warning["saving_ns"] or 0) / 1e6 for warning in warnings]
    return Comparison(job, warnings[0]["code"], savings_ms[0], sum(savings_ms), measured_ms)


def table_row(found: Comparison) -> str:
    cells = [f"`{found.job}`", f"`{found.top_code}`", f"{found.measured_ms:.3g}"]
    for estimate_ms in (found.top_ms, found.all_warnings_ms):
        cells.append(f"{estimate_ms:.3g} ({round(found.error(estimate_ms) * 100):+}%)")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuhost", type=Path, default=ROOT / "target/debug/cuhost")
    parser.add_argument("--jobs", type=Path, default=ROOT / "tests/data/jobs", help="recordings, with answers.json")
    args = parser.parse_args()
    answers = json.loads((args.jobs / "answers.json").read_text())

    print("| Job | Top finding | Measured, ms a step | Estimate of the top finding | Sum of all warnings |")
    print("|---|---|--:|--:|--:|")
    for job in sorted(answers):
        if job + CURED not in answers:
            continue
        warnings = warnings_of(args.cuhost, args.jobs / f"{job}.cuhost")
        print(table_row(compare(job, warnings, answers)) if warnings else f"| `{job}` | none | | | |")


if __name__ == "__main__":
    main()
