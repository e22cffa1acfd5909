"""Reads the events of a run, through the `event_dump` plugin, and the reports of its windows."""

import json
from collections import Counter, defaultdict

# The dump nests these in their parents.
CHILDREN = ["range_field", "mark_field", "api_parameter"]


def dump_options(folder, *kinds):
    kinds = ",".join(kinds)
    return ["--output-dir", folder, "--plugin", "event_dump", "--opt", "format=jsonl", "--opt", f"kind={kinds}"]


def read_dump(folder):
    """The rows of each kind."""
    rows = defaultdict(list)
    with open(folder / "events.jsonl", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            rows[row["kind"]].append(row)
            for child in CHILDREN:
                rows[child] += row.get(child, [])
    return rows


def trace_events(cuhost, kinds, *arguments, **options):
    """Returns the rows of `kinds`, which are separated by spaces, and the report."""
    report = cuhost.trace(*dump_options(cuhost.folder, *kinds.split()), *arguments, **options)
    return read_dump(cuhost.folder), report


def calls_in_all_windows(folder):
    """The kernels of each window's report, summed."""
    total = Counter()
    for report in folder.glob("report*.json"):
        rows = json.loads(report.read_text())["plugins"][0]["tables"][0]["rows"]
        total.update({row["name"]: row["calls"] for row in rows})
    return total
