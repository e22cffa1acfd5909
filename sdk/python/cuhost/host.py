"""The interfaces of wit/plugin.wit. componentize-py supplies them as it builds a plugin."""

# mypy: disable-error-code="import-not-found"

from componentize_py_types import Err
from wit_world.imports import manifest, output, report, schema, setup

__all__ = ["Err", "manifest", "output", "report", "schema", "setup"]
