"""Options for `--opt NAME=VALUE`. Each is an attribute of the plugin's class, and has its value from `start` on."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, overload

from . import host

T = TypeVar("T")


class Option(Generic[T]):
    """`convert` makes the attribute's value from all the values that the user gave."""

    def __init__(
        self, help: str, convert: Callable[[list[str]], T], default: str | None = None, is_file: bool = False
    ) -> None:
        self.help = help
        self.convert = convert
        self.default = default
        self.is_file = is_file

    def __get__(self, plugin: object, owner: type) -> T:
        # From `start` on, the instance's own attribute hides this one.
        if plugin is not None:
            raise AttributeError("an option has no value before `start`")
        return self  # type: ignore[return-value]

    def declare(self, name: str) -> None:
        if self.is_file:
            host.manifest.declare_file_option(name, self.help)
        else:
            host.manifest.declare_option(name, self.help, self.default)


def parse_bool(text: str) -> bool:
    if text not in ("true", "false"):
        raise ValueError(f"expected true or false, not {text!r}")
    return text == "true"


def parser(parse: Callable[[str], Any]) -> Callable[[str], Any]:
    """`bool` accepts any text, so a strict parser stands in for it."""
    return parse_bool if parse is bool else parse


def option(help: str, default: T) -> Option[T]:
    """An option with its default's type: `str`, `int`, `float` or `bool`. The last value given holds."""
    text = str(default).lower() if isinstance(default, bool) else str(default)
    parse = parser(type(default))
    return Option(help, lambda values: parse(values[-1]), text)


@overload
def optional_option(help: str) -> Option[str | None]: ...
@overload
def optional_option(help: str, parse: Callable[[str], T]) -> Option[T | None]: ...
def optional_option(help: str, parse: Callable[[str], Any] = str) -> Option[Any]:
    """An option that is None unless it is given. `parse` raises ValueError for a bad value."""
    parse = parser(parse)
    return Option(help, lambda values: parse(values[-1]) if values else None)


@overload
def repeated_option(help: str) -> Option[list[str]]: ...
@overload
def repeated_option(help: str, parse: Callable[[str], T]) -> Option[list[T]]: ...
def repeated_option(help: str, parse: Callable[[str], Any] = str) -> Option[Any]:
    """An option that may be given any number of times."""
    parse = parser(parse)
    return Option(help, lambda values: [parse(value) for value in values])


def file_option(help: str) -> Option[str | None]:
    """An option that the user gives as a path. Its value is the file's text."""
    return Option(help, lambda values: values[-1] if values else None, is_file=True)
