"""NASA's hourly OMNI solar wind. `omni` and `omni-latest` are two periods of the same stored hours."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import INPUT, Conventions, Dataset, Request, Shape
from rulloss.errors import Unavailable, UserError
from rulloss.storage import datasets
from rulloss.storage.downloads import Mirror, fetch
from rulloss.storage.readers import omni
from rulloss.storage.readers.files import File, Given, name_of, one_file
from rulloss.storage.sources.public import PublicSource
from rulloss.storage.sources.source import Inputs, Reading, register
from rulloss.storage.store import locked
from rulloss.wording import counted

ADDRESS = "https://spdf.gsfc.nasa.gov/pub/data/omni/low_res_omni/"
START, VALIDATION = datetime(2011, 1, 1), datetime(2018, 1, 1)
TEST, END = datetime(2019, 7, 1), datetime(2021, 8, 31, 23)
HOUR, ROTATION, FRESH_SECONDS = timedelta(hours=1), 648, 3600
SHAPE = Shape(("field", "temperature", "density"), dated=True, step=3600, lead=24, seasons=(ROTATION,))
CONVENTIONS = Conventions(
    "km/s", 15, ("solar_wind",), calendar=False, around=(-48, -24, 0, 24, 48), smoothing=24, block=ROTATION
)


def _long(rows: pl.DataFrame) -> pl.DataFrame:
    """The positive quantities span decades, so their logarithms serve."""
    inputs = [pl.col(name).clip(lower_bound=0.01).log().alias(INPUT + name) for name in SHAPE.inputs]
    return rows.select(pl.col("time").dt.epoch("s").cast(pl.Float64), pl.col("speed").alias("target"), *inputs)


def _refuse_gaps(rows: pl.DataFrame, end: datetime, name: str) -> None:
    hours = pl.DataFrame({"time": pl.datetime_range(START, end, "1h", eager=True)}).join(rows, on="time", how="left")
    years = hours.group_by(pl.col("time").dt.year()).agg(share=pl.col("speed").count() / pl.len())
    absent = set(years.filter(pl.col("share") < 0.5)["time"]) - ({end.year} if end > END else set())
    if rows.is_empty() or rows["time"][0] > START or rows["time"][-1] < end:
        absent = absent or {START.year if rows["time"][0] > START else end.year}
    if absent:
        raise UserError(
            f"{name} needs hourly speeds from {START:%Y-%m-%d} to {end:%Y-%m-%d}, but those stored do not cover "
            f"{', '.join(map(str, sorted(absent)))}. Add them with `rulloss ingest omni [PATH]`."
        )


def _this_year() -> int:
    return datetime.now(UTC).year


def _last_year_for(reading: Reading) -> int:
    return END.year if reading.wanted and "omni-latest" not in reading.wanted else _this_year()


def _years_to_fetch(reading: Reading) -> list[int]:
    """All for an ingest. For a study those that it lacks, and the last two, which NASA still fills in."""
    complete = []
    if reading.wanted and (stored := datasets.load_if_whole(reading.store, "omni")):
        hours = stored.rows["time"].dt.year().value_counts()
        complete = hours.filter(hours["count"] >= 365 * 24)["time"].to_list()
    years = range(START.year, _last_year_for(reading) + 1)
    return [year for year in years if year not in complete or year >= _this_year() - 1]


def _download(folder: Path, years: list[int]) -> None:
    """Years that an earlier try left in the folder are kept. NASA revises them, so no checksum is pinned."""
    for year in years:
        file = folder / f"omni2_{year}.dat"
        if year >= _this_year() - 1 and file.exists() and time.time() - file.stat().st_mtime > FRESH_SECONDS:
            file.unlink()
        try:
            fetch([Mirror(ADDRESS + file.name)], folder, file.name)
        except Unavailable as error:
            # A new year's file appears some weeks late.
            if year == _this_year() and "answered 404" in str(error):
                return
            if kept := len(list(folder.glob("omni2_*.dat"))):
                raise Unavailable(f"{error} The next try goes on from the {kept} finished so far.") from None
            raise


class SolarWind(PublicSource):
    kind, title = "omni", "OMNI"
    by_hand = f"put omni2_2011.dat to omni2_2021.dat or later (from {ADDRESS})"
    datasets = {
        "omni": "Hourly solar-wind speed, January 2011 to August 2021",
        "omni-latest": "Hourly solar-wind speed, 2011 to the newest stored hour",
    }
    stand_ins = {"omni": "simulated-wind"}

    def stored_name(self, name: str) -> str:
        return "omni"

    def find(self, path: Path, request: Request) -> list[File]:
        return omni.find_files(path)

    def read_files(self, files: list[File], request: Request, origin: str, reading: Reading) -> list[Dataset]:
        return [omni.read_omni(files, request, origin, datasets.load_if_whole(reading.store, "omni"))]

    def without_download(self, reading: Reading) -> list[Dataset]:
        stored = None if _years_to_fetch(reading) else datasets.load(reading.store, "omni")
        return [stored] if stored else []

    @contextmanager
    def downloaded(self, reading: Reading) -> Iterator[Path]:
        with locked(reading.store.locks / "download"):
            _download(folder := reading.store.downloads, _years_to_fetch(reading))
            try:
                yield folder
            finally:
                # Also if they are faulty, so that the next try does not meet the same ones.
                shutil.rmtree(folder, ignore_errors=True)

    def is_due(self, stored: Dataset, reading: Reading, refresh: bool) -> bool:
        """A download for `omni` ends years before `omni-latest` does."""
        lacks_years = stored.rows["time"][-1].year < min(_last_year_for(reading), _this_year() - 1)
        return refresh or (stored.origin == "download" and lacks_years)

    def vetted(self, stored: Dataset, fresh: Dataset) -> tuple[Dataset, str]:
        """With the stored values that the source now lacks."""
        if not (count := omni.blanked(stored.rows, fresh.rows)):
            return fresh, ""
        rows = fresh.rows.join(stored.rows, "time", how="left", suffix="_stored", maintain_order="left")
        rows = rows.select("time", *(pl.coalesce(name, f"{name}_stored") for name in omni.QUANTITIES))
        warning = (
            f"The source of omni now lacks {counted(count, 'stored value')}, so those were kept. "
            "If that is meant, `rulloss ingest omni` blanks them."
        )
        return replace(fresh, rows=rows, notes=(warning,)), warning

    def for_study(self, stored: Dataset, name: str) -> Dataset:
        rows, validation, test, end = stored.rows.filter(pl.col("time") >= START), VALIDATION, TEST, END
        if name == "omni-latest":
            end = max([*rows.drop_nulls("speed")["time"].tail(1), END])
            test = end - timedelta(days=730) + HOUR
            validation = test - (TEST - VALIDATION)
        _refuse_gaps(rows := rows.filter(pl.col("time") <= end), end, name)
        conventions = replace(CONVENTIONS, periods=((validation - START) // HOUR, (test - START) // HOUR))
        return replace(stored, rows=_long(rows), shape=SHAPE, conventions=conventions)

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        files = omni.find_files(given) if isinstance(given, Path) else [one_file(given)]
        rows = omni.read_omni(files, Request(self.kind), name_of(given), None).rows
        if missing := [name for name in ("speed", *inputs) if not rows[name].count()]:
            raise UserError(
                f"{name_of(given)} has no {' or '.join(missing)}, which the model needs. Use a native OMNI file."
            )
        return _long(rows.filter(pl.col("time") <= pl.col("time").filter(pl.col("speed").is_not_null()).max()))


register(SolarWind())
