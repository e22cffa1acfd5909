"""What a release promises. Each function asks a binary, and its answer is frozen as NAME.json."""

from compat.events import parquet, schema
from compat.flags import flags
from compat.json_keys import json_keys
from compat.plugins import built_in_plugins
from compat.pytorch import pytorch_report

SURFACES = {
    "flags": flags,
    "json_keys": json_keys,
    "plugins": built_in_plugins,
    "schema": schema,
    "parquet": parquet,
    "pytorch": pytorch_report,
}
