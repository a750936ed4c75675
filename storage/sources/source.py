"""What a source must be able to do, and the register of them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import Dataset, Request
from rulloss.errors import UserError
from rulloss.storage import doubts
from rulloss.storage.readers.files import Given
from rulloss.storage.store import Store

Inputs = dict[str, list[str]]
"""A model's inputs, each with its categories."""


@dataclass(frozen=True)
class Places:
    """Where public data may come from."""

    data: Path | None = None
    offline: bool = False

    @classmethod
    def checked(cls, data: Path | None, offline: bool) -> "Places":
        if data and not data.exists():
            raise UserError(f"There is no data folder {data}. Check --data and RULLOSS_DATA.")
        return cls(data.absolute() if data else None, offline)


@dataclass(frozen=True)
class Reading:
    """The circumstances of one reading."""

    store: Store
    places: Places = field(default_factory=Places)
    wanted: tuple[str, ...] = ()
    """The datasets of the study that it is for. There are none for an ingest that was asked for."""
    given: Mapping[str, Given] = field(default_factory=dict)
    """What stands for the request's files, if any of them is a data frame."""


class Source:
    """The download, reading and defaults of some datasets."""

    kind: str
    """As in a `Request`."""
    datasets: Mapping[str, str] = {}
    """Those that it provides by name, each with what it is."""
    stand_ins: Mapping[str, str] = {}
    """The simulated datasets that `quick` may take for these."""

    def request(self, name: str) -> Request:
        """How to get one of its `datasets`."""
        return Request(self.kind)

    def stored_name(self, name: str) -> str:
        return name

    def read(self, request: Request, reading: Reading) -> list[Dataset]:
        """The datasets as they will be once stored."""
        raise NotImplementedError

    def is_due(self, stored: Dataset, reading: Reading, refresh: bool) -> bool:
        """Whether a study should read it again. A night does, for a user's own file."""
        return refresh and bool(stored.request.name and stored.request.path)

    def request_again(self, stored: Dataset) -> Request:
        return stored.request

    def is_vetted(self, refresh: bool) -> bool:
        """Whether a study's reading of it again must pass `vetted`."""
        return True

    def vetted(self, stored: Dataset, fresh: Dataset) -> tuple[Dataset, str]:
        """What may replace the stored data with nobody looking, and a warning if that is not all of the fresh."""
        doubts.refuse_losses(stored, fresh)
        return fresh, ""

    def for_study(self, stored: Dataset, name: str) -> Dataset:
        """As one long table, with its conventions."""
        return stored

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        """Rows for a trained model, read as its dataset was. A fleet's RUL is not needed, and not read."""
        raise NotImplementedError


SOURCES: dict[str, Source] = {}


def register(source: Source) -> None:
    SOURCES[source.kind] = source


def providers() -> dict[str, Source]:
    """The source of each dataset that has a name without being ingested."""
    return {name: source for source in SOURCES.values() for name in source.datasets}


def check_name(name: str, table: str, store: Store) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
        raise UserError(
            f"'{name}' can't name a dataset. "
            "Use up to 64 letters, digits, dots, dashes and underscores, starting with a letter or digit."
        )
    if name.casefold() in map(str.casefold, providers()):
        raise UserError(f"'{name}' is the name of a built-in dataset, or of a source of yours. Choose another --name.")
    for other, path in store.dataset_files().items():
        if other.casefold() == name.casefold() and (other, path.parent.name) != (name, table):
            raise UserError(f"'{other}' is already the name of another dataset. Choose another --name.")


def read_source(request: Request, reading: Reading) -> list[Dataset]:
    return SOURCES[request.kind].read(request, reading)
