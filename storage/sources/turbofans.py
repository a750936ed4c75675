"""NASA's C-MAPSS turbofans."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import INPUT, Conventions, Dataset, Request, Shape
from rulloss.errors import UserError
from rulloss.storage import datasets
from rulloss.storage.downloads import Mirror, fetch
from rulloss.storage.readers import cmapss
from rulloss.storage.readers.files import File, Given, one_file
from rulloss.storage.readers.tables import read_table
from rulloss.storage.sources.public import PublicSource
from rulloss.storage.sources.source import Inputs, Reading, check_name, register

_ZIP = "74bef434a34db25c7bf72e668ea4cd52afe5f2cf8e44367c55a82bfd91a5a34f"
MIRRORS = (
    Mirror("https://zenodo.org/records/15346912/files/CMAPSSData.zip?download=1", _ZIP),
    Mirror("https://data.nasa.gov/docs/legacy/CMAPSSData.zip", _ZIP),
    Mirror(
        "https://phm-datasets.s3.amazonaws.com/NASA/6.+Turbofan+Engine+Degradation+Simulation+Data+Set.zip",
        "c9c5dec12a945a82e8bb4446589d7fb3cc057b5e5d81fa1a12e25ee9912ad3b2",
    ),
)
SENSORS = (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)
SHAPE = Shape(("setting_1", "setting_2", "setting_3", *(f"sensor_{number}" for number in SENSORS)), cap=125.0)
CONVENTIONS = Conventions(
    "cycles", rows_per_step=1, life=200.0, setting_ranges=(42.0, 0.84, 100.0), sensors_help=True, last_step_only=True
)


def _long(rows: pl.DataFrame) -> pl.DataFrame:
    inputs = [pl.col(name).alias(INPUT + name) for name in SHAPE.inputs]
    own = [pl.col("unit").cast(pl.String), pl.col("cycle").cast(pl.Float64).alias("time")]
    return rows.select("split", *own, pl.col("rul").cast(pl.Float64).alias("target"), *inputs)


class Turbofans(PublicSource):
    kind, title = "cmapss", "C-MAPSS"
    by_hand = f"put NASA's CMAPSSData.zip (from {MIRRORS[1].url})"
    datasets = {
        "FD001": "C-MAPSS turbofans: one operating regime, one fault",
        "FD002": "C-MAPSS turbofans: six regimes, one fault",
        "FD003": "C-MAPSS turbofans: one regime, two faults",
        "FD004": "C-MAPSS turbofans: six regimes, two faults",
    }
    stand_ins = {"FD001": "simulated-fleet"}

    def find(self, path: Path, request: Request) -> list[File]:
        return cmapss.find_files(path, request.subset)

    def read_files(self, files: list[File], request: Request, origin: str, reading: Reading) -> list[Dataset]:
        """A split is merged with the other that is stored."""
        if request.name:
            check_name(request.name, "cmapss", reading.store)
        return cmapss.read_cmapss(files, request, origin, partial(datasets.load_if_whole, reading.store))

    @contextmanager
    def downloaded(self, reading: Reading) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as folder:
            yield fetch(MIRRORS, Path(folder), "CMAPSSData.zip").parent

    def vetted(self, stored: Dataset, fresh: Dataset) -> tuple[Dataset, str]:
        super().vetted(*(replace(each, rows=_long(each.rows)) for each in (stored, fresh)))
        return fresh, ""

    def for_study(self, stored: Dataset, name: str) -> Dataset:
        for split in ("train", "test"):
            if not stored.rows.filter(split=split)["rul"].count():
                raise UserError(
                    f"{name} has no {split} split with its RUL. Add it with `rulloss ingest cmapss PATH`"
                    + (", with the RUL file beside the test file." if split == "test" else ".")
                )
        conventions = replace(CONVENTIONS, live=False, pool=self.title if name in self.datasets else "")
        return replace(stored, rows=_long(stored.rows), shape=SHAPE, conventions=conventions)

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        return _long(cmapss.engine_rows(read_table(one_file(given))).with_columns(split=pl.lit("test")))


register(Turbofans())
