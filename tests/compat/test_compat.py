"""Plugins and recordings frozen at each release still give their saved reports. Never change tests/compat/VERSION."""

import pytest

from support import ROOT

FROZEN = sorted(path.parent for path in ROOT.glob("tests/compat/*/*/plugin.toml"))


def test_the_first_release_is_still_there():
    assert [path.name for path in FROZEN if path.parent.name == "0.1.0"] == ["c", "rust", "tour"]


@pytest.mark.parametrize("folder", FROZEN, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_released_plugin_gives_its_saved_report(cuhost, folder):
    assert "1 passed, 0 failed" in cuhost.run("plugin", "test", folder).stdout
