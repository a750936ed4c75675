"""A user's own fleets and series, from a file or a data frame."""

from dataclasses import replace
from typing import Any

import polars as pl

from rulloss.data.dataset import Dataset, Request, Shape
from rulloss.data.steps import Cadence
from rulloss.errors import UserError
from rulloss.storage.readers import fleet, records, series
from rulloss.storage.readers.ages import age_column
from rulloss.storage.readers.files import Files, Given, name_of
from rulloss.storage.readers.in_service import rows_in_service
from rulloss.storage.readers.numbers import Numbers
from rulloss.storage.readers.selection import opened
from rulloss.storage.readers.unit_rows import opened_fleet, refuse_at_odds
from rulloss.storage.requests import paths_in
from rulloss.storage.sources.source import Inputs, Reading, Source, check_name, register


class OwnSource(Source):
    needs: tuple[str, ...]
    """The options that it can't do without."""

    def read_given(self, request: Request, files: Files) -> Dataset:
        raise NotImplementedError

    def opened(self, files: Files, request: Request, inputs: Inputs, main: bool) -> Numbers:
        """The table of new records."""
        raise NotImplementedError

    def rows_of(
        self, numbers: Numbers, files: Files, request: Request, columns: list[pl.Series], shape: Shape
    ) -> tuple[pl.DataFrame, bool]:
        """New records, and whether they are dated."""
        raise NotImplementedError

    def read_unnamed(self, request: Request, reading: Reading) -> Dataset:
        """Whether or not its name is free."""
        given = reading.given or paths_in(request)
        for option in self.needs:
            if not getattr(request, option) or "path" not in given:
                raise UserError(f"A {self.kind} needs a file and --{option}.")
        return self.read_given(request, Files(**given))

    def read(self, request: Request, reading: Reading) -> list[Dataset]:
        check_name(request.name, "records", reading.store)
        return [self.read_unnamed(request, reading)]

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        stored = dataset.request
        if not (dataset.shape.dated or dataset.shape.time_unit or stored.date_format):
            # A few rows must not turn into dates where the whole file was numbers.
            stored = replace(stored, date_format="number")
        if {"unit", "unit_from"} & options.keys():
            stored = replace(stored, unit="", unit_from="")
        beside = {name: options.get(name, paths_in(stored).get(name)) for name in ("events", "join")}
        if stored.events and stored.events == stored.path:
            # The rows were their own log.
            beside["events"] = options.get("events", given)
        request = replace(replace(stored, rename=()), **{k: v for k, v in options.items() if k not in beside})
        request, files = replace(request, missing=stored.missing + request.missing), Files(given, **beside)
        numbers = self.opened(files, request, inputs, bool({"sheet", "where"} & options.keys()))
        if missing := [name for name in inputs if not numbers.table.find(name)]:
            raise UserError(
                f"{name_of(given)} lacks columns that the model needs: {', '.join(missing)}. Add them, or use --rename"
                + (" or --join." if self.kind == "fleet" else ".")
            )
        columns = records.known_inputs(numbers, {name: bool(categories) for name, categories in inputs.items()})
        rows, dated = self.rows_of(numbers, files, request, columns, dataset.shape)
        if dated != dataset.shape.dated:
            timed_by = "dates" if dataset.shape.dated else "numbers"
            raise UserError(f"{dataset.name} was timed by {timed_by}, and {name_of(given)} is not. Make them alike.")
        return rows


class OwnFleet(OwnSource):
    kind, needs = "fleet", ("time",)

    def read_given(self, request: Request, files: Files) -> Dataset:
        return fleet.read_fleet(request, files)

    def opened(self, files: Files, request: Request, inputs: Inputs, main: bool) -> Numbers:
        refuse_at_odds(request, files)
        return opened_fleet(files.path, files, request, main, [*inputs, *filter(None, [age_column(request.age)])])

    def rows_of(
        self, numbers: Numbers, files: Files, request: Request, columns: list[pl.Series], shape: Shape
    ) -> tuple[pl.DataFrame, bool]:
        return rows_in_service(numbers, files, request, columns, shape)


class OwnSeries(OwnSource):
    kind, needs = "series", ("time", "target")

    def read_given(self, request: Request, files: Files) -> Dataset:
        return series.read_series(request, files.path)

    def opened(self, files: Files, request: Request, inputs: Inputs, main: bool) -> Numbers:
        return opened(files.path, request, main)

    def rows_of(
        self, numbers: Numbers, files: Files, request: Request, columns: list[pl.Series], shape: Shape
    ) -> tuple[pl.DataFrame, bool]:
        columns = [numbers.of(request.target).alias("target"), *columns]
        return series.timed_rows(numbers, request, columns, Cadence(shape.step, shape.every))[:2]


OWN = {each.kind: each for each in (OwnFleet(), OwnSeries())}
for _each in OWN.values():
    register(_each)
