"""Datasets that a user's own function provides, such as a query on their database."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from rulloss.data.dataset import Dataset, Request
from rulloss.definitions import Definition, enter, facts_of, register_of
from rulloss.errors import Unavailable, UserError, unknown
from rulloss.storage import datasets
from rulloss.storage.requests import request_of
from rulloss.storage.sources.own import OWN
from rulloss.storage.sources.source import Reading, Source, providers, register

Provider = TypeVar("Provider", bound=Callable[[], Any])
_FUNCTIONS: dict[str, Definition] = register_of("source")
_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {}


def _origin(name: str) -> str:
    return f"the source {name}"


class Declared(Source):
    kind = "declared"

    @property
    def datasets(self) -> dict[str, str]:  # type: ignore[override]
        return {name: each.description for name, each in _FUNCTIONS.items()}

    def request(self, name: str) -> Request:
        return Request(self.kind, name=name)

    def is_due(self, stored: Dataset, reading: Reading, refresh: bool) -> bool:
        """Always, since the function may have been edited."""
        return True

    def request_again(self, stored: Dataset) -> Request:
        return self.request(stored.name)

    def is_vetted(self, refresh: bool) -> bool:
        """By day, running a study on it is its ingest."""
        return refresh

    def read(self, request: Request, reading: Reading) -> list[Dataset]:
        name, (kind, options) = request.name, _OPTIONS[request.name]
        stored = datasets.load_if_whole(reading.store, name)
        if stored and stored.origin != _origin(name):
            raise UserError(f"'{name}' is already the name of an ingested dataset. Give the source another name.")
        try:
            data = _FUNCTIONS[name].function()
        except Exception as error:
            raise Unavailable(f"The source {name} failed: {type(error).__name__}: {error}") from None
        data, test = data if isinstance(data, tuple) else (data, None)
        own, given = request_of(kind, data, name=name, test=test, **options)
        dataset = OWN[kind].read_unnamed(own, replace(reading, given=given))
        return [replace(dataset, request=replace(own, path="", more_paths=(), test=""), origin=_origin(name))]


def source(kind: str, /, **options: Any) -> Callable[[Provider], Provider]:
    """Register a function as the dataset of its name. `kind` and the options are those of `rulloss.ingest`.

    It returns a data frame or a path, or for a fleet also a pair of them: the training and the test units.
    """
    if not isinstance(kind, str) or kind not in OWN:
        raise unknown("kind of source", str(kind), OWN)
    request_of(kind, None, **options)

    def declare(function: Provider) -> Provider:
        new = Definition(**facts_of(function))
        if new.name.casefold() in {name.casefold() for name in providers().keys() - _FUNCTIONS.keys()}:
            raise UserError(f"'{new.name}' is built in. Give yours another name.")
        enter(_FUNCTIONS, new)
        _OPTIONS[new.name] = kind, options
        return function

    return declare


register(Declared())
