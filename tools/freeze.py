"""Freezes what a release promises, into a folder that the tests then hold every later commit to.

A file that is already in the folder is never replaced. tests/compat/README.md says what is frozen, and how.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from compat.frozen import LANGUAGES, RELEASES, build_source, layout, version_of
from compat.surfaces import SURFACES
from support import ROOT
from support.binary import Cuhost
from support.sdk_projects import CARGO_OUTPUT, Projects

# What a release takes over from the one before, unless its folder already has its own.
INHERITED = ["*.scenario", "saxpy.cuhost", "inputs/**/*", "source/**/*", "*/plugin.toml"]


class Freezer:
    def __init__(self, binary: Path, release: Path, scratch: Path) -> None:
        self.binary = binary
        self.release = release
        self.scratch = scratch
        self.projects = Projects(self.cuhost("projects"))

    def cuhost(self, job: str) -> Cuhost:
        """The release's binary, in an empty folder."""
        folder = self.scratch / job
        folder.mkdir()
        return Cuhost(folder, self.scratch / "cache", self.binary)

    def is_frozen(self, name: str) -> bool:
        frozen = (self.release / name).exists()
        if frozen:
            print(f"not replacing {name}: it is frozen")
        return frozen

    def add(self, name: str | Path, contents: bytes) -> None:
        """The only way in which anything is written to the release's folder. It fails on a file that exists."""
        path = self.release / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "xb") as file:
            file.write(contents)
        print(f"froze {name}")

    def inherit_inputs(self) -> None:
        earlier = [other for other in RELEASES if version_of(other) < version_of(self.release)]
        if not earlier:
            return
        for pattern in INHERITED:
            for path in earlier[-1].glob(pattern):
                name = path.relative_to(earlier[-1])
                is_input = path.is_file() and not path.name.endswith(".expected.json")
                if is_input and not (self.release / name).exists():
                    self.add(name, path.read_bytes())

    def save_reports(self, project: Path, name: str) -> None:
        """Runs the tests of a copy of the project `name`, and freezes their reports."""
        self.projects.cuhost.run("plugin", "test", "--update", project, timeout=1200)
        for saved in sorted(project.glob("tests/*.expected.json")):
            self.add(f"{name}/tests/{saved.name}", saved.read_bytes())

    def plugin_sources(self) -> None:
        for language in LANGUAGES:
            name = f"source/{language}"
            if not self.is_frozen(f"{name}/tests"):
                self.save_reports(build_source(self.projects, self.release, language), name)

    def core_module(self) -> Path:
        """Rust's template as the compiler leaves it. Unlike a component, it carries the whole WIT."""
        self.projects.cuhost.run("plugin", "new", "summary", "--lang", "rust")
        build = ["cargo", "build", "--release", "--target", "wasm32-unknown-unknown"]
        self.projects.run(*build, cwd=self.projects.folder / "summary")
        return CARGO_OUTPUT / "wasm32-unknown-unknown/release/summary.wasm"

    def c_template(self) -> Path:
        self.projects.cuhost.run("plugin", "new", "c", "--lang", "c")
        self.projects.build(self.projects.folder / "c")
        return self.projects.folder / "c/c.wasm"

    def c_tour(self) -> Path:
        return build_source(self.projects, self.release, "c") / "tour.wasm"

    def built_plugins(self) -> None:
        builds = {"rust/core.wasm": self.core_module, "c/c.wasm": self.c_template, "tour/tour.wasm": self.c_tour}
        for name, build in builds.items():
            if not self.is_frozen(name):
                self.add(name, build().read_bytes())
        copy = Path(shutil.copytree(self.release, self.scratch / "release"))
        for name in ("rust", "c", "tour"):
            if not self.is_frozen(f"{name}/tests"):
                self.save_reports(copy / name, name)

    def surfaces(self) -> None:
        for name, observe in SURFACES.items():
            if not self.is_frozen(f"{name}.json"):
                answer = observe(self.cuhost(name), self.release)
                self.add(f"{name}.json", f"{layout(answer)}\n".encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the release's cuhost")
    parser.add_argument("folder", type=Path, help="tests/compat/VERSION, with a new pytorch/train.cuhost in it")
    args = parser.parse_args()
    binary = args.binary.resolve()
    release = args.folder.resolve()

    version = subprocess.check_output([binary, "--version"], text=True).split()[1]
    if version != release.name:
        sys.exit(f"freeze: {args.binary} is release {version}, so the folder must have that name")
    if not (release / "pytorch/train.cuhost").exists():
        sys.exit(f"freeze: first record a PyTorch program with this release, as {args.folder}/pytorch/train.cuhost")

    subprocess.run(["sh", "tools/standin.sh"], cwd=ROOT, check=True)
    with tempfile.TemporaryDirectory(prefix="freeze") as scratch:
        freezer = Freezer(binary, release, Path(scratch))
        freezer.inherit_inputs()
        freezer.built_plugins()
        freezer.surfaces()
        freezer.plugin_sources()


if __name__ == "__main__":
    main()
