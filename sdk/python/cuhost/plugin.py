"""The class that a plugin extends, and what it can ask of the host."""

from collections.abc import Iterable, Sequence
from typing import ClassVar

from . import host
from .batch import Batch
from .report import Report
from .rows import Row


class PluginError(Exception):
    """Stops the plugin. The user sees the message, with no traceback."""


class Plugin:
    """Set `name` and `kinds`, and override the methods that you need. The docstring's first line describes it."""

    name: ClassVar[str]
    version: ClassVar[str] = "0.1.0"
    kinds: ClassVar[Sequence[type[Row]]] = ()
    """The kinds that it needs, such as `Kernel`. `subscribe` has more choices."""
    needs_interface: ClassVar[str | None] = None
    """The oldest interface version that it can run on."""

    def start(self) -> None:
        """Called once, before the app starts. Options have their values."""

    def on_batch(self, batch: Batch) -> None:
        """Called for each batch: in a live run at least every 250 ms, even with no rows."""

    def select(self, batch: Batch) -> None:
        """Overriding this makes the plugin a filter. Call `batch.keep_scopes`, or a table's `keep`."""

    def finish(self) -> None:
        """Called once, after the last batch."""

    def report(self, report: Report) -> None:
        """Called at any time after `start`, to build the whole report anew. It must not change the plugin's state."""


def subscribe(kind: type[Row], *, functions: Iterable[str] = (), required: bool = True) -> None:
    """From `start`: asks for a kind. `functions` limits API calls and parameters to these names or globs."""
    host.setup.subscribe(kind._kind, list(functions), required)


def limit_columns(kind: type[Row], columns: Iterable[str]) -> None:
    """From `start`: promises to read no other columns of a kind, so that the host can skip them.

    `duration` needs `start` and `end`.
    """
    host.setup.limit_columns(kind._kind, list(columns))


def subscribe_metrics(metrics: Iterable[str], interval_ns: int) -> None:
    """From `start`: asks for hardware metrics, which arrive as `metric_samples`."""
    host.setup.subscribe_metrics(list(metrics), interval_ns)


def log(message: str) -> None:
    """Writes a line to cuhost's stderr under the plugin's name, as `print` and `logging` do."""
    host.output.log(message)


def write_file(name: str, data: str | bytes) -> None:
    """Appends to a file in the output folder; the first write creates it."""
    host.output.write_file(name, data.encode() if isinstance(data, str) else data)
