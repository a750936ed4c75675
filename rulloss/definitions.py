"""What losses, models, splitters and sources have in common: a function, built in or a user's own, under a name."""

import inspect
import linecache
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rulloss.errors import UserError

_REGISTERS: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    function: Callable[..., Any]
    text: str = field(repr=False)
    """Of the file that it is defined in."""
    built_in: bool

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())


D = TypeVar("D", bound=Definition)


def register_of(what: str) -> dict[str, Any]:
    return _REGISTERS.setdefault(what, {})


def registered() -> dict[tuple[str, str], Definition]:
    """Everything, by what it is and its name."""
    return {(what, name): each for what, register in _REGISTERS.items() for name, each in register.items()}


def facts_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The fields of its `Definition`."""
    if not hasattr(function, "__name__"):
        raise UserError(f"{function!r} has no name. Wrap it in a function of your own.")
    code = getattr(function.__init__ if inspect.isclass(function) else function, "__code__", None)
    # Not by `__module__` alone, which `functools.wraps` copies from a built-in loss to a user's.
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return {
        "name": function.__name__,
        "function": function,
        "text": "".join(linecache.getlines(code.co_filename)) if code else "",
        "built_in": home.startswith("rulloss.")
        and home == function.__module__
        and not hasattr(function, "__wrapped__"),
    }


def enter(register: dict[str, D], new: D) -> None:
    """A user's definition replaces an earlier one of its name, as when a cell is run again."""
    if not new.built_in:
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", new.name, re.ASCII):
            raise UserError(f"'{new.name}' can't be a name: use up to 64 letters, digits and underscores.")
        if new.name in register and register[new.name].built_in:
            raise UserError(f"'{new.name}' is built in. Give yours another name.")
    register[new.name] = new
