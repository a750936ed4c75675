"""Data in, and data out."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from rulloss.api.context import Folder, data_and_offline, store_at
from rulloss.engine.ingesting import Staged
from rulloss.errors import UserError
from rulloss.storage.catalog import Database, open_store, queried
from rulloss.storage.requests import request_of
from rulloss.storage.sources.source import Places, Reading


@dataclass(frozen=True, repr=False)
class Ingested:
    notes: dict[str, tuple[str, ...]]
    """By dataset, what ingest understood."""

    def __repr__(self) -> str:
        return "\n".join("\n  ".join([name, *lines]) for name, lines in self.notes.items())


def ingest(
    kind: str,
    source: Any = None,
    /,
    *,
    data: Folder = None,
    offline: bool | None = None,
    store: Folder = None,
    **options: Any,
) -> Ingested:
    """Read a data frame or a file into the store, as a fleet, a series, cmapss or omni.

    The options are those of `rulloss ingest KIND`, such as `name="pumps", unit="pump", time="hour"`.
    """
    request, given = request_of(kind, source, **options)
    (opened := store_at(store)).exists()
    staged = Staged(request, Reading(opened, Places.checked(*data_and_offline(data, offline)), given=given))
    open_store(opened)
    staged.store()
    return Ingested({dataset.name: dataset.notes for dataset in staged.datasets})


def _frame(query: str, database: Database) -> pl.DataFrame:
    if (relation := database.sql(query)) is None:
        return pl.DataFrame()
    # Polars can't take DuckDB's intervals as they are.
    spans = [place for place, kind in enumerate(relation.types) if str(kind) == "INTERVAL"]
    if not spans:
        return relation.pl()
    places = [f"epoch_us(#{place + 1})" if place in spans else f"#{place + 1}" for place in range(len(relation.types))]
    rows = relation.project(", ".join(places)).pl().with_columns(pl.nth(spans).cast(pl.Duration("us")))
    return rows.rename({rows.columns[place]: relation.columns[place] for place in spans})


def sql(query: str, /, *, store: Folder = None) -> pl.DataFrame:
    """Query the store's views. `SHOW TABLES` lists them."""
    if not (opened := store_at(store)).exists():
        raise UserError(f"There is no store at {opened.root} yet. `rulloss.run` or `rulloss.ingest` makes one.")
    return queried(open_store(opened), partial(_frame, query))
