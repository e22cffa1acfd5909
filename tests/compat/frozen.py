"""Finds, writes and compares the files that are frozen for each release. README.md describes them."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support import ROOT
from support.sdk_projects import Projects

Json = dict[str, Any]


def version_of(release: Path) -> tuple[int, ...]:
    return tuple(map(int, release.name.split(".")))


RELEASES = sorted(ROOT.glob("tests/compat/[0-9]*"), key=version_of)
LANGUAGES = ["rust", "python", "js", "c", "go"]
LINE_WIDTH = 120


def broken_promises(frozen: Any, today: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """Says what `today` has lost or changed of `frozen`. It may add keys to any dict, and items to any list."""
    place = " > ".join(path)
    if isinstance(frozen, dict) and isinstance(today, dict):
        for key, value in frozen.items():
            if key in today:
                yield from broken_promises(value, today[key], (*path, key))
            else:
                yield f"{' > '.join([*path, key])} is gone"
    elif isinstance(frozen, list) and isinstance(today, list):
        for item in frozen:
            if item not in today:
                yield f"{place} has lost {json.dumps(item)}, and is now {json.dumps(today)}"
    # Comparing the JSON tells 1 from 1.0 and from true, which Python's == does not.
    elif json.dumps(frozen) != json.dumps(today):
        yield f"{place} was {json.dumps(frozen)}, and is now {json.dumps(today)}"


def layout(value: Any, indent: str = "") -> str:
    """JSON in which a list, or a short dict of plain values, stays on one line."""
    one_line = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, dict):
        return one_line
    is_flat = not any(isinstance(item, dict) for item in value.values())
    if is_flat and len(indent + one_line) < LINE_WIDTH:
        return one_line
    inner = indent + "  "
    lines = [f"{inner}{json.dumps(key, ensure_ascii=False)}: {layout(item, inner)}" for key, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def build_source(projects: Projects, release: Path, language: str) -> Path:
    """Builds a copy of a release's plugin, once. A project with no SDK gets that of the binary that builds it."""

    def make(folder: Path) -> None:
        shutil.copytree(release / "source", folder)
        projects.build(folder / language)

    return projects.once(f"source-{release.name}-{language}", make) / language
