"""The documentation's links and paths lead somewhere, and its index is complete."""

import re
from pathlib import Path

import pytest

from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "tests/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# `tests` has folders of its own here, because a plugin's project also has a `tests` folder.
REPOSITORY_PATH = r"`((?:host|wit|sdk|plugins|examples|docs|tools|tests/(?:e2e|gpu|compat|bench|support))/[\w./-]+)`"


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page: Path) -> list[tuple[Path, str]]:
    """Returns the file and the anchor of each link into the repository."""
    found = []
    for target in re.findall(r"\]\(([^):]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        found.append(((page.parent / path).resolve() if path else page, anchor))
    return found


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_paths_exist(page: Path) -> None:
    for file, anchor in links(page):
        assert file.exists()
        if anchor:
            assert anchor in anchors(file)
    paths = re.findall(REPOSITORY_PATH, prose(page))
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_index_lists_every_page() -> None:
    index = ROOT / "docs/README.md"
    listed = {file for file, _ in links(index)}
    assert set(ROOT.glob("docs/*/*.md")) - listed == set()
