"""cuhost's start-up hook. It waits for PyTorch to be imported, and hands over to any other sitecustomize.

Every Python that the app starts runs this, a system's old one too, so it keeps to the syntax of 3.6.
"""

import os
import sys

TYPE_CHECKING = False  # Importing typing would slow the start of every Python process.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FOLDER = os.path.dirname(__file__)
WATCHED = ("torch.nn.modules.module", "torch", "torch._dynamo")


class ImportWatcher:
    """A finder that finds nothing itself, and calls cuhost_pytorch once each watched module has run."""

    def __init__(self) -> None:
        self.searching: set[str] = set()
        self.patches: ModuleType | None = None

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in WATCHED or name in self.searching:
            return None
        from importlib.util import find_spec

        self.searching.add(name)
        try:
            spec = None if name in sys.modules else find_spec(name)
        finally:
            self.searching.remove(name)
        if spec is not None and spec.loader is not None:
            spec.loader = WatchedLoader(spec.loader, self)  # type: ignore[assignment]
        return spec

    def imported(self, module: "ModuleType") -> None:
        try:
            if self.patches is None:
                self.patches = load_patches()
            self.patches.after_import(module)
        except Exception as error:  # noqa: BLE001 (whatever went wrong, the import must succeed)
            print(f"cuhost: could not instrument {module.__name__}, which runs as it is: {error!r}", file=sys.stderr)


class WatchedLoader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: "Any", watcher: ImportWatcher) -> None:
        self.loader = loader
        self.watcher = watcher

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "loader"), name)

    def exec_module(self, module: "ModuleType") -> None:
        module.__loader__ = self.loader
        if module.__spec__ is not None:
            module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.watcher.imported(module)


def load_patches() -> "ModuleType":
    from importlib.util import module_from_spec, spec_from_file_location

    spec = spec_from_file_location("cuhost_pytorch", os.path.join(FOLDER, "cuhost_pytorch.py"))
    assert spec is not None and spec.loader is not None
    patches = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(patches)
    return patches


def hand_over() -> None:
    """Leaves sys.path and sys.modules["sitecustomize"] as they would be without this file."""
    sys.path[:] = [entry for entry in sys.path if entry != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
        sys.modules[__name__] = this


sys.meta_path.insert(0, ImportWatcher())
hand_over()
