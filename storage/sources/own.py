"""A user's own fleets and series, from a file or a data frame."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import Dataset, Request, Shape
from rulloss.data.steps import Cadence
from rulloss.errors import UserError
from rulloss.storage.readers import fleet, records, series
from rulloss.storage.readers.files import Given, name_of
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.selection import opened
from rulloss.storage.sources.source import Inputs, Reading, Source, check_name, register


class OwnSource(Source):
    needs: str
    """The option that it can't do without, beside the time."""

    def read_given(self, request: Request, given: Given, test: Given | None) -> Dataset:
        raise NotImplementedError

    def rows_of(
        self, numbers: Numbers, request: Request, columns: list[pl.Series], shape: Shape
    ) -> tuple[pl.DataFrame, bool]:
        """New records, and whether they are dated."""
        raise NotImplementedError

    def read_unnamed(self, request: Request, reading: Reading) -> Dataset:
        """Whether or not its name is free."""
        paths = {name: Path(path) for name, path in (("path", request.path), ("test", request.test)) if path}
        given = reading.given or paths
        for option in ("time", self.needs):
            if not getattr(request, option) or "path" not in given:
                raise UserError(f"A {self.kind} needs a file and --{option}.")
        return self.read_given(request, given["path"], given.get("test"))

    def read(self, request: Request, reading: Reading) -> list[Dataset]:
        check_name(request.name, "records", reading.store)
        return [self.read_unnamed(request, reading)]

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        stored = dataset.request
        if not (dataset.shape.dated or dataset.shape.time_unit or stored.date_format):
            # A few rows must not turn into dates where the whole file was numbers.
            stored = replace(stored, date_format="number")
        request = replace(replace(stored, rename=()), **options)
        request = replace(request, missing=stored.missing + request.missing)
        numbers = opened(given, request, main=bool({"sheet", "where"} & options.keys()))
        if missing := [name for name in inputs if not numbers.table.find(name)]:
            raise UserError(
                f"{name_of(given)} lacks columns that the model needs: {', '.join(missing)}. Add them, or use --rename."
            )
        columns = records.known_inputs(numbers, {name: bool(categories) for name, categories in inputs.items()})
        rows, dated = self.rows_of(numbers, request, columns, dataset.shape)
        if dated != dataset.shape.dated:
            timed_by = "dates" if dataset.shape.dated else "numbers"
            raise UserError(f"{dataset.name} was timed by {timed_by}, and {name_of(given)} is not. Make them alike.")
        return rows


class OwnFleet(OwnSource):
    kind, needs = "fleet", "unit"

    def read_given(self, request: Request, given: Given, test: Given | None) -> Dataset:
        return fleet.read_fleet(request, given, test)

    def rows_of(
        self, numbers: Numbers, request: Request, columns: list[pl.Series], shape: Shape
    ) -> tuple[pl.DataFrame, bool]:
        rows, time_type, _ = fleet.unit_rows(numbers, request, columns)
        return rows.with_columns(target=pl.lit(None, pl.Float64)), time_type == pl.Datetime


class OwnSeries(OwnSource):
    kind, needs = "series", "target"

    def read_given(self, request: Request, given: Given, test: Given | None) -> Dataset:
        return series.read_series(request, given)

    def rows_of(
        self, numbers: Numbers, request: Request, columns: list[pl.Series], shape: Shape
    ) -> tuple[pl.DataFrame, bool]:
        columns = [numbers.of(request.target).alias("target"), *columns]
        return series.timed_rows(numbers, request, columns, Cadence(shape.step, shape.every))[:2]


OWN = {each.kind: each for each in (OwnFleet(), OwnSeries())}
for _each in OWN.values():
    register(_each)
