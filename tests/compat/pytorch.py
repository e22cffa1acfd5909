"""What the built-in plugins make of a real PyTorch recording."""

from pathlib import Path

from compat.frozen import Json
from compat.plugins import columns
from support.binary import Cuhost

# The columns that count, add up or pick out what was recorded. The rest are estimates or judgements, which a later
# release may improve. A median is exact here, since no row has more than 256 calls.
EXACT_COLUMNS = {
    ("kernel_stats", "kernels"): ["calls", "untimed", "total_ns", "min_ns", "p50_ns", "max_ns"],
    ("nvtx_stats", "ranges"): ["calls", "total_ns", "max_ns", "unfinished", "kernels", "inherited_kernels", "gpu_ns"],
    ("memory_stats", "copies"): ["calls", "bytes", "total_ns"],
    ("memory_stats", "peaks"): ["allocations", "bytes"],
}
RUN_FACTS = ["exit_code", "complete", "lost_events", "duration_ns", "events"]
REPLAYS = {
    "default": [],
    "by line": ["--plugin", "kernel_stats", "--opt", "group=line"],
    "by range": ["--plugin", "kernel_stats", "--opt", "group=range"],
    "backward": ["--plugin", "nvtx_filter", "--opt", "range=autograd.backward", "--plugin", "nvtx_stats"],
    "steps": ["--step", "step", "--skip", "2", "--steps", "5", "--plugin", "nvtx_stats"],
    "ranges and memory": ["--plugin", "nvtx_stats", "--plugin", "memory_stats"],
}


def pytorch_report(cuhost: Cuhost, release: Path) -> Json:
    recording = release / "pytorch/train.cuhost"
    diagnosis = cuhost.replay(recording, "--plugin", "diagnose")
    run = {key: diagnosis["run"][key] for key in RUN_FACTS}
    run["processes"] = {str(process["pid"]): process for process in diagnosis["run"]["processes"]}
    tables = {table["name"]: table for table in diagnosis.plugin("diagnose")["tables"]}
    found = {"run": run, "diagnose": {name: columns(tables[name]) for name in ("time", "idle")}}
    for name, arguments in REPLAYS.items():
        plugins = cuhost.replay(recording, *arguments)["plugins"]
        found[name] = {f"plugin {place}": exact_results(plugin) for place, plugin in enumerate(plugins)}
    return found


def exact_results(plugin: Json) -> Json:
    found = {"name": plugin["name"], "status": plugin["status"]}
    for table in plugin["tables"]:
        exact = EXACT_COLUMNS.get((plugin["name"], table["name"]))
        if exact is not None:
            found[table["name"]] = rows_by_key(table, exact)
    return found


def rows_by_key(table: Json, wanted: list[str]) -> Json:
    """The rows' order is not promised. Their number is, so that a new row does not pass as an addition."""
    keys = [column["name"] for column in table["columns"] if column["role"] == "key"]
    rows = {}
    for row in table["rows"]:
        name = " / ".join(str(row[key]) for key in keys)
        rows[name] = {column: row[column] for column in wanted}
    return {"count": len(table["rows"]), "rows": rows}
