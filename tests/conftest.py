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
def torch_library(tmp_path_factory):
    """The stand-in for libtorch's callbacks. With it as FAKE_TORCH_LIBRARY, the fake PyTorch has operators."""
    built = tmp_path_factory.mktemp("record_function") / "libtorch.so"
    source = ROOT / "tests/support/programs/record_function.cpp"
    subprocess.run(["c++", "-shared", "-fPIC", source, "-o", built], check=True)
    return built


def built_plugin(name):
    target = "wasm32-unknown-unknown"
    build = ["cargo", "build", "--quiet", "--package", name, "--profile", "plugin", "--target", target]
    subprocess.run([*build, "--target-dir", "target/embedded"], cwd=ROOT, check=True)
    return ROOT / "target/embedded" / target / f"plugin/{name}.wasm"


@pytest.fixture(scope="session")
def unruly():
    """A plugin that misbehaves on request."""
    return built_plugin("unruly")


@pytest.fixture(scope="session")
def pushy():
    """A plugin that has every capability, and does what the run's marks say."""
    return built_plugin("pushy")
