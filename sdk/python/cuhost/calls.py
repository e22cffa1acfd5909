"""The behaviour of `CallCategory`, whose members are generated."""

from collections.abc import Sequence
from enum import StrEnum
from functools import cache
from typing import Self


def matches(pattern: str, function: str) -> bool:
    if pattern.endswith("*"):
        return function.startswith(pattern[:-1])
    return function == pattern


class Category(StrEnum):
    """A category of API calls. It equals its name in the event reference, such as "module_load"."""

    functions: tuple[str, ...]
    """The names and globs that subscribe to its functions. `OTHER` has none."""

    def __new__(cls, name: str, functions: Sequence[str] = ()) -> Self:
        member = str.__new__(cls, name)
        member._value_ = name
        member.functions = tuple(functions)
        return member

    @classmethod
    @cache
    def of(cls, function: str) -> Self:
        """The category of a function, named without its version or per-thread suffix: "cudaMalloc"."""
        for category in cls:
            if any(matches(pattern, function) for pattern in category.functions):
                return category
        return cls("other")
