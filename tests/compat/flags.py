"""Reads every subcommand's flags and arguments out of `--help`, which unlike `-h` hides none."""

import re
from collections.abc import Iterator
from pathlib import Path

from compat.frozen import Json
from support.binary import Cuhost

# An entry starts at most six columns in. Its description is indented further, or follows two spaces.
ENTRY_START = re.compile(r"^(?= {2,6}[-<\[])", re.MULTILINE)
FLAG = re.compile(r"(?:(?P<short>-\w), )?(?P<long>--[\w-]+)(?P<value>.*)")
ARGUMENT = re.compile(r"(?P<bracket>[<\[])[^>\]]+[>\]](?P<repeats>\.\.\.)?")


def flags(cuhost: Cuhost, release: Path) -> Json:
    """For each command, such as `cuhost plugin new`, what it takes."""
    return dict(commands(cuhost, []))


def commands(cuhost: Cuhost, words: list[str]) -> Iterator[tuple[str, Json]]:
    text = cuhost.run(*words, "--help").stdout
    yield " ".join(["cuhost", *words]), parameters(text)
    listing = re.search(r"^Commands:\n((?: .*\n)+)", text, re.MULTILINE)
    for name in re.findall(r"^  (\S+)", listing[1] if listing else "", re.MULTILINE):
        if name != "help":
            yield from commands(cuhost, [*words, name])


def parameters(help_text: str) -> Json:
    found: Json = {}
    arguments = 0
    for entry in ENTRY_START.split(help_text)[1:]:
        # A line that is not indented is the next heading.
        entry = re.split(r"^\S", entry, maxsplit=1, flags=re.MULTILINE)[0]
        spelling, *rest = re.split(r"  +|\n", entry.strip(), maxsplit=1)
        details = described_values("".join(rest))
        if flag := FLAG.fullmatch(spelling):
            short = {"short": flag["short"]} if flag["short"] else {}
            found[flag["long"]] = {"takes_value": flag["value"].strip() not in ("", "...")} | short | details
        else:
            arguments += 1
            found[f"argument {arguments}"] = argument(spelling) | details
    return found


def argument(spelling: str) -> Json:
    """States only what the argument allows, so that one may later become optional or repeatable."""
    parts = ARGUMENT.fullmatch(spelling)
    assert parts, f"--help has an entry that is neither a flag nor an argument: {spelling}"
    found: Json = {}
    if parts["bracket"] == "[":
        found["optional"] = True
    if parts["repeats"]:
        found["repeats"] = True
    return found


def described_values(description: str) -> Json:
    found: Json = {}
    unwrapped = " ".join(description.split())
    # A default of several words is prose, such as "the first GPU's", and may be reworded.
    if default := re.search(r"\[default: ([^\s\]]+)\]", unwrapped):
        found["default"] = default[1]
    if variable := re.search(r"\[env: (\w+)", unwrapped):
        found["env"] = variable[1]
    if inline := re.search(r"\[possible values: (.*?)\]", unwrapped):
        found["values"] = inline[1].split(", ")
    elif listed := description.partition("Possible values:")[2]:
        found["values"] = re.findall(r"^ +- ([\w-]+)", listed, re.MULTILINE)
    return found
