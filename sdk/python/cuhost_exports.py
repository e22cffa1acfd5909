"""The module that componentize-py starts from. It exports the `Plugin` subclass of the project's plugin.py."""

import importlib
import sys
import traceback
from collections.abc import Callable
from typing import Any

from cuhost import Batch, Plugin, PluginError, Report, host, subscribe
from cuhost.options import Option
from cuhost.rows import Source


def find_plugin() -> type[Plugin]:
    classes = (value for value in vars(importlib.import_module("plugin")).values() if isinstance(value, type))
    found = {value for value in classes if issubclass(value, Plugin) and hasattr(value, "name")}
    found -= {base for value in found for base in value.__mro__[1:]}
    if len(found) != 1:
        raise TypeError(f"plugin.py must have one subclass of cuhost.Plugin with a `name`; it has {len(found)}")
    return found.pop()


plugin = find_plugin()()
members = {name: value for base in reversed(type(plugin).__mro__) for name, value in vars(base).items()}
options = {name: value for name, value in members.items() if isinstance(value, Option)}


def call(method: Callable[..., None], *arguments: Any) -> None:
    """Turns an exception into the WIT's error: its message, then its traceback."""
    try:
        method(*arguments)
    except PluginError as error:
        raise host.Err(str(error)) from None
    except (Exception, SystemExit) as error:
        frames = traceback.format_tb(error.__traceback__)[1:]
        raise host.Err(f"{type(error).__name__}: {error}\n{''.join(frames)}".rstrip()) from error
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def call_with_batch(method: Callable[[Batch], None], handle: Any) -> None:
    source = Source(handle)
    try:
        call(method, Batch(source))
    finally:
        source.close()


class Lifecycle:
    def describe(self) -> None:
        about = (type(plugin).__doc__ or "").strip().partition("\n")[0]
        host.manifest.identify(plugin.name, plugin.version, about)
        if plugin.needs_interface:
            host.manifest.need_interface(plugin.needs_interface)
        for name, option in options.items():
            option.declare(name)
        if type(plugin).select is not Plugin.select:
            host.manifest.declare_filter()
        for kind in plugin.kinds:
            subscribe(kind)

    def start(self) -> None:
        for name, option in options.items():
            try:
                setattr(plugin, name, option.convert(host.setup.option_values(name)))
            except ValueError as error:
                raise host.Err(f"option {name}: {error}") from None
        call(plugin.start)

    def on_batch(self, handle: Any) -> None:
        call_with_batch(plugin.on_batch, handle)

    def finish(self) -> None:
        call(plugin.finish)

    def report(self) -> None:
        call(plugin.report, Report())


class Filter:
    def select(self, handle: Any) -> None:
        call_with_batch(plugin.select, handle)
