"""Today's cuhost keeps what each release promised. Never change the files of a release: see README.md."""

import json
from pathlib import Path

import pytest

from compat.frozen import LANGUAGES, RELEASES, Json, broken_promises, build_source
from compat.surfaces import SURFACES
from support import ROOT
from support.binary import Cuhost
from support.sdk_projects import Projects, projects  # noqa: F401

# ruff: noqa: F811

FIRST_RELEASE = ROOT / "tests/compat/0.1.0"
BUILT_PLUGINS = [path.parent for release in RELEASES for path in sorted(release.glob("*/plugin.toml"))]
FROZEN_SURFACES = [path for release in RELEASES for path in sorted(release.glob("*.json"))]


def short_name(path: Path) -> str:
    return f"{path.parent.name}-{path.stem}"


def sources(*languages: str) -> list[object]:
    """Parameters that keep the tests of one build on one worker, so that none waits for another's."""
    return [
        pytest.param(release, name, id=f"{release.name}-{name}", marks=pytest.mark.xdist_group(f"source-{name}"))
        for release in RELEASES
        for name in languages
        if (release, name) != (FIRST_RELEASE, "go")  # It had no SDK for Go.
    ]


def test_the_first_release_is_still_there() -> None:
    assert [path.name for path in BUILT_PLUGINS if path.parent == FIRST_RELEASE] == ["c", "rust", "tour"]
    surfaces = [path.stem for path in FROZEN_SURFACES if path.parent == FIRST_RELEASE]
    assert surfaces == ["flags", "json_keys", "parquet", "plugins", "pytorch", "schema"]


@pytest.mark.parametrize("folder", BUILT_PLUGINS, ids=short_name)
def test_a_released_plugin_gives_its_saved_report(cuhost: Cuhost, folder: Path) -> None:
    assert "1 passed, 0 failed" in cuhost.run("plugin", "test", folder).stdout


@pytest.mark.usefixtures("standin_build")
@pytest.mark.parametrize("frozen", FROZEN_SURFACES, ids=short_name)
def test_nothing_released_has_gone_or_changed(cuhost: Cuhost, frozen: Path) -> None:
    release = frozen.parent
    today = SURFACES[frozen.stem](cuhost, release)
    broken = list(broken_promises(json.loads(frozen.read_text()), today))
    if broken:
        pytest.fail("\n".join([f"Since release {release.name}, in {frozen.name}:", *broken]), pytrace=False)


@pytest.mark.parametrize(("release", "language"), sources(*LANGUAGES))
def test_a_released_source_builds_with_todays_sdk_and_gives_its_saved_reports(
    projects: Projects, cuhost: Cuhost, release: Path, language: str
) -> None:
    project = build_source(projects, release, language)
    saved_reports = len(list(release.glob(f"source/{language}/tests/*.expected.json")))
    assert saved_reports > 0
    assert f"{saved_reports} passed, 0 failed" in cuhost.run("plugin", "test", project).stdout


@pytest.mark.parametrize(("release", "language"), sources("rust"))
def test_a_released_rust_source_passes_its_native_tests(projects: Projects, release: Path, language: str) -> None:
    project = build_source(projects, release, language)
    # Every release's crate has one name and one target folder, so cargo would take another release's build for fresh.
    (project / "src/lib.rs").touch()
    assert "1 passed" in projects.run("cargo", "test", "--release", cwd=project).stdout


@pytest.mark.parametrize(("release", "language"), sources("js"))
def test_a_released_typescript_source_still_type_checks(projects: Projects, release: Path, language: str) -> None:
    """A build drops the types unread."""
    project = build_source(projects, release, language)
    checked = projects.run(ROOT / ".tools/node/node_modules/.bin/tsc", "--listFiles", cwd=project)
    assert "plugin.ts" in checked.stdout


@pytest.mark.parametrize(
    ("today", "broken"),
    [
        ({"--format": {"default": 1, "values": ["csv", "json", "html"], "short": "-f"}, "--new": {}}, []),
        ({}, ["--format is gone"]),
        ({"--format": {"values": ["csv", "json"]}}, ["--format > default is gone"]),
        ({"--format": {"default": 1.0, "values": ["json", "csv"]}}, ["--format > default was 1, and is now 1.0"]),
        ({"--format": {"default": 1, "values": ["csv"]}}, ['--format > values has lost "json", and is now ["csv"]']),
        ({"--format": None}, ['--format was {"default": 1, "values": ["json", "csv"]}, and is now null']),
    ],
)
def test_an_addition_passes_and_any_other_change_is_named(today: Json, broken: list[str]) -> None:
    assert list(broken_promises({"--format": {"default": 1, "values": ["json", "csv"]}}, today)) == broken
