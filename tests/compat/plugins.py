"""The built-in plugins: their options, tables and columns."""

import json
import re
from pathlib import Path

from compat.frozen import Json
from support.binary import Cuhost

ALL_GROUPS = "group=name,device,stream,process,rank,shape,range,line"


def built_in_plugins(cuhost: Cuhost, release: Path) -> Json:
    inputs = release / "inputs"
    needed_options = {
        "budget": ["--opt", f"file={inputs / 'budget.toml'}"],
        "kernel_stats": ["--opt", ALL_GROUPS],
        "nvtx_filter": ["--opt", "range=step"],
    }
    found: Json = {}
    for name in plugins_of(cuhost, release):
        found[name] = manifest(cuhost, name) | {"tables": {}}
        for scenario in ("busy.scenario", "trouble.scenario"):
            plugin = ["--plugin", name, *needed_options.get(name, [])]
            found[name]["tables"] |= tables(cuhost, inputs / scenario, *plugin)
    return found


def plugins_of(cuhost: Cuhost, release: Path) -> list[str]:
    """The binary's plugins, less any that came after the release: those may need options that are not known here."""
    names = re.findall(r"^(\w+) ", cuhost.run("plugin", "list").stdout, re.MULTILINE)
    frozen = release / "plugins.json"
    if not frozen.exists():
        return names
    return [name for name in json.loads(frozen.read_text()) if name in names]


def manifest(cuhost: Cuhost, name: str) -> Json:
    text = cuhost.run("plugin", "inspect", name).stdout
    options = {}
    for option, value, help_text in re.findall(r"^  (\w+)=(VALUE|FILE)  (.*)", text, re.MULTILINE):
        options[option] = {"value": value}
        if default := re.search(r"\[default: (\S+)\]$", help_text):
            options[option]["default"] = default[1]
    return {"filter": "\nFilter: yes\n" in text, "options": options}


def tables(cuhost: Cuhost, *arguments: object) -> Json:
    done = cuhost.run("replay", "--format", "json", *arguments, status=None)
    assert done.stdout, done.stderr
    (plugin,) = json.loads(done.stdout)["plugins"]
    return {table["name"]: columns(table) for table in plugin["tables"]}


def columns(table: Json) -> Json:
    return {column["name"]: {key: column[key] for key in ("role", "unit", "worse")} for column in table["columns"]}
