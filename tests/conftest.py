"""Fixtures shared by all tests."""

import subprocess

import pytest

# Helper modules assert too, and pytest explains a failed assertion only in the modules that it rewrites.
pytest.register_assert_rewrite("support")

from support import ROOT
from support.binary import Cuhost

pytest_plugins = ["support.standin_fixture"]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def compile_cache(tmp_path_factory):
    """Kept between runs where there is a build folder, since compiling plugins takes most of a test's time."""
    return ROOT / "target/test-cache" if (ROOT / "target").is_dir() else tmp_path_factory.mktemp("cache")


@pytest.fixture
def cuhost(tmp_path, compile_cache):
    return Cuhost(tmp_path, compile_cache)


@pytest.fixture(scope="session")
def unruly(root):
    """A plugin that misbehaves on request."""
    target = "wasm32-unknown-unknown"
    build = ["cargo", "build", "--quiet", "--package", "unruly", "--profile", "plugin", "--target", target]
    subprocess.run([*build, "--target-dir", "target/embedded"], cwd=root, check=True)
    return root / "target/embedded" / target / "plugin/unruly.wasm"
