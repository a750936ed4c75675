"""The functions and classes that a call is given in place of names."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import numpy as np

from rulloss.data.splitters import splitter
from rulloss.definitions import Definition, register_of, registered
from rulloss.errors import UserError
from rulloss.losses.loss import loss
from rulloss.models.model import model
from rulloss.parameters import Value

Named = str | Callable[..., Any]
_DECORATORS: dict[str, Callable[[Any], object]] = {"loss": loss, "model": model, "splitter": splitter}
_UNDECORATED: WeakSet[Definition] = WeakSet()
"""Those that a call registered. Nothing tells when they are redefined, so no later study may take them by name."""


def each_of(given: Any) -> Iterable[Any]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _is_of(definition: Definition | None, function: object) -> bool:
    return definition is not None and function in (definition.function, getattr(definition.function, "__wrapped__", 0))


class Naming:
    def __init__(self) -> None:
        self._given: list[tuple[str, str, object]] = []

    def _name_of(self, given: Named, what: str) -> str:
        if isinstance(given, str):
            return given
        if not callable(given):
            raise UserError(f"A {what} is a name or a function, not {given!r}.")
        if not _is_of(register_of(what).get(getattr(given, "__name__", "")), given):
            if what not in _DECORATORS:
                raise UserError(f"Put @rulloss.{what}(...) above {given!r}, to say how it is read.")
            _DECORATORS[what](given)
            _UNDECORATED.add(register_of(what)[given.__name__])
        self._given.append((what, given.__name__, given))
        return given.__name__

    def labels(self, given: Named | Iterable[Named], what: str) -> str:
        if hasattr(given, "columns"):
            raise UserError("A study takes a dataset's name. Store the frame under one with rulloss.ingest first.")
        return ",".join(self._name_of(each, what) for each in each_of(given))

    def values(self, setting: str, given: Any) -> list[Value]:
        values = [each.item() if isinstance(each, np.generic) else each for each in each_of(given)]
        if setting in _DECORATORS:
            return [self._name_of(each, setting) for each in values]
        if not values or not all(isinstance(each, bool | int | float | str) for each in values):
            raise UserError(
                f"'{setting}' must be a number, a word, True or False, or a list of those to sweep, not {given!r}."
            )
        return values

    def refuse_namesakes(self) -> None:
        for what, name, function in self._given:
            if not _is_of(register_of(what).get(name), function):
                raise UserError(f"Two definitions of a {what} are called '{name}'. Give each its own __name__.")


@contextmanager
def naming() -> Iterator[Naming]:
    """What earlier calls registered is out of sight meanwhile. Afterwards it is there again, for `load`."""
    hidden = {key: each for key, each in registered().items() if each in _UNDECORATED}
    for what, name in hidden:
        del register_of(what)[name]
    try:
        yield Naming()
    finally:
        for (what, name), each in hidden.items():
            register_of(what).setdefault(name, each)
