"""The schema of the events, and their layout as Parquet."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from compat.frozen import Json
from support.binary import Cuhost


def schema(cuhost: Cuhost, release: Path) -> Json:
    """Read from the Python SDK that the binary gives a new project: it spells each type as wit/schema does."""
    cuhost.run("plugin", "new", "probe", "--lang", "python")
    generated = ast.parse((cuhost.folder / "probe/vendor/cuhost/sdk/python/cuhost/generated.py").read_text())
    classes = {node.name: node for node in generated.body if isinstance(node, ast.ClassDef)}
    plurals = {ast.unparse(table.args[0]): plural for plural, table in assignments(classes["Tables"])}
    kinds = {}
    enumerations = {}
    for name, node in classes.items():
        keywords = {keyword.arg: keyword.value for keyword in node.keywords}
        if "kind" in keywords:
            kinds[ast.literal_eval(keywords["kind"])] = {"class": name, "plural": plurals[name]} | fields(node)
        elif "Enumeration" in map(ast.unparse, node.bases):
            enumerations[name] = {member.lower(): value.value for member, value in assignments(node)}
    return {"kinds": kinds, "enumerations": enumerations}


def assignments(class_node: ast.ClassDef) -> Iterator[tuple[str, Any]]:
    for node in class_node.body:
        if isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target), node.value
        elif isinstance(node, ast.Assign):
            yield ast.unparse(node.targets[0]), node.value


def fields(class_node: ast.ClassDef) -> Json:
    """A column's type ends in `?` where it may be null."""
    found: Json = {"Column": {}, "Children": {}}
    for name, value in assignments(class_node):
        if isinstance(value, ast.Call) and ast.unparse(value.func) in found:
            # A column that is named like one of Python's keywords has an underscore added.
            found[ast.unparse(value.func)][name.rstrip("_")] = ast.literal_eval(value.args[0])
    return {"columns": found["Column"], "children": found["Children"]}


def parquet(cuhost: Cuhost, release: Path) -> Json:
    """How an export names its files, and the fields and types that DuckDB finds in each kind's."""
    cuhost.run("export", release / "inputs/every_kind.scenario", "--output", "export")
    export = cuhost.folder / "export"
    datasets = {}
    for folder in sorted(export.glob("*/")):
        rows = duckdb.read_parquet(f"{folder}/rank=*/*.parquet", hive_partitioning=False)
        datasets[folder.name] = dict(zip(rows.columns, map(str, rows.types), strict=True))
    kernel_files = sorted(str(file.relative_to(export)) for file in export.glob("kernel/*/*"))
    return {"kernel_files": kernel_files, "datasets": datasets}
