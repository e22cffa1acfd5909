"""Write cuhost plugins in Python: subclass `Plugin` in `plugin.py`, then run `cuhost plugin build`."""

# Everything here is re-exported.
# ruff: noqa: F401, F403

from .batch import Batch
from .generated import *
from .options import file_option, option, optional_option, repeated_option
from .plugin import Plugin, PluginError, log, subscribe, subscribe_metrics, write_file
from .report import Report, key, label, measure, total
from .rows import Row, Table
