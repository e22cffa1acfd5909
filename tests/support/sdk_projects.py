"""Plugin projects for the SDK tests. Builds are slow, so each is made once a session, whichever worker asks first."""

import fcntl
import json
import os
import re
import shutil
import subprocess

import pytest

from support import ROOT
from support.binary import Cuhost

# Kept between sessions: the Rust SDK's dependencies.
CARGO_OUTPUT = ROOT / "target/plugin-projects"


class Projects:
    def __init__(self, cuhost):
        self.folder = cuhost.folder
        self.cuhost = cuhost
        programs = [str(cuhost.path.parent), str(ROOT / ".tools/go/bin"), os.environ["PATH"]]
        self.cuhost.env |= {"CARGO_TARGET_DIR": str(CARGO_OUTPUT), "PATH": os.pathsep.join(programs)}
        # A new project has no lock file, so online it would take whatever the registry lists at that moment. Building
        # the workspace has already fetched the SDK's dependencies, at their locked versions.
        self.cuhost.env["CARGO_NET_OFFLINE"] = "true"

    def once(self, name, make):
        """The folder `name`, after `make(folder)` has filled it."""
        folder, done = self.folder / name, self.folder / f"{name}.done"
        with open(self.folder / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)
                make(folder)
                done.touch()
        return folder

    def run(self, *command, cwd):
        done = subprocess.run(command, cwd=cwd, env=self.cuhost.env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
        return done

    def build(self, folder):
        """Builds a project and fills the compile cache, so that no two workers compile it."""
        self.cuhost.run("plugin", "build", folder, timeout=1200)
        self.cuhost.run("plugin", "inspect", wasm(folder), timeout=1200)

    def template(self, language):
        """What `plugin new` makes, built unless it is Python.

        Python's is the tutorial's, which only adds lines. To spare a slow build, JavaScript's is inside its tour.
        """
        if language == "js":
            return self.tour(language)
        if language == "python":
            return self.follow("tutorial") / "kernel_time"

        def make(folder):
            self.cuhost.run("plugin", "new", folder, "--lang", language)
            self.build(folder)

        return self.once(f"new-{language}", make)

    def tour(self, language):
        """A new project with tests/support/tour's tour in it, built against a later release's WIT and SDK."""

        def make(folder):
            folder = folder / "tour"
            self.cuhost.run("plugin", "new", folder, "--lang", language)
            later = self.other_release("later", "0.1.99", add_a_kind_and_a_column)
            shutil.copytree(ROOT / "tests/support/tour" / language, folder, dirs_exist_ok=True)
            (copy,) = folder.glob("*/cuhost")
            for file in copy.rglob("*.*"):
                shutil.copy(later / file.relative_to(copy), file)
            self.build(folder)

        return self.once(f"tour-{language}", make) / "tour"

    def follow(self, guide):
        """Follows a page of docs/guide: runs its `sh` blocks, writes those titled with a path, and checks its outputs."""

        def make(folder):
            folder.mkdir()
            here, printed = folder, ""
            blocks = re.findall(
                r"^```(\w+)(.*?)\n(.*?)^```", (ROOT / f"docs/guide/{guide}.md").read_text(), re.MULTILINE | re.DOTALL
            )
            for syntax, title, text in blocks:
                if syntax == "sh":
                    done = self.run("sh", "-ec", f"{text}\npwd", cwd=here)
                    printed, here = done.stdout, here / done.stdout.splitlines()[-1]
                elif syntax == "text":
                    assert " ".join(text.split()) in " ".join(printed.split())
                elif title:
                    path, lines = here / title.strip(), iter(text.splitlines())
                    if syntax == "python":
                        assert all(line in lines for line in path.read_text().splitlines())
                    path.write_text(text)

        return self.once(guide, make)

    def other_release(self, name, version, change_schema):
        """The WIT and SDKs that a release with a different schema would have."""

        def make(folder):
            shutil.copytree(ROOT / "wit", folder / "wit")
            shutil.copytree(ROOT / "sdk", folder / "sdk")
            change_schema(folder / "wit/schema")
            subprocess.run([ROOT / "target/debug/cuhost-codegen", folder], check=True)
            for path in [folder / "wit/plugin.wit", *folder.glob("sdk/js/*"), *folder.glob("sdk/go/*")]:
                path.write_text(re.sub(r"(cuhost:plugin[/\w]*)@[\d.]+", rf"\1@{version}", path.read_text()))

        return self.once(name, make)


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text(), count=1, flags=re.MULTILINE | re.DOTALL)
    assert count == 1
    path.write_text(text)


def add_a_kind_and_a_column(schema):
    shutil.copy(ROOT / "tests/support/tour/future.toml", schema)
    edit(schema / "3-work.toml", r"^\[kinds.kernel.columns\]\n", r'\g<0>future = { type = "u64?", doc = "New." }\n')


def grouped(project, *languages):
    """Parameters that keep the tests of one build on one worker, so that none waits for another's."""
    return [pytest.param(name, marks=pytest.mark.xdist_group(f"{project}-{name}")) for name in languages]


def wasm(folder):
    (path,) = folder.glob("*.wasm")
    return path


def runnable(folder):
    """What to give `--plugin`: a project's build, or else its Python."""
    return next(folder.glob("*.wasm"), folder / "plugin.py")


def saved_report(folder, test):
    return json.loads((folder / f"tests/{test}.expected.json").read_text())


@pytest.fixture(scope="session")
def projects(tmp_path_factory, compile_cache):
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "projects"
    folder.mkdir(exist_ok=True)
    return Projects(Cuhost(folder, compile_cache))
