"""NASA's hourly OMNI solar wind. Its datasets are periods and columns of the same stored hours."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import polars as pl

from rulloss.data.dataset import INPUT, Conventions, Dataset, Request, Shape
from rulloss.data.series_grid import until_last_value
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
HOUR, ROTATION, FRESH_SECONDS = timedelta(hours=1), 648, 3600
_POSITIVE = ("field", "temperature", "density", "pressure")


@dataclass(frozen=True)
class Task:
    target: str
    shape: Shape
    conventions: Conventions
    start: datetime
    validation: datetime
    test: datetime
    end: datetime

    def long(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The positive quantities span decades, so their logarithms serve."""
        inputs = {
            INPUT + name: pl.col(name).clip(lower_bound=0.01).log() if name in _POSITIVE else pl.col(name)
            for name in self.shape.inputs
        }
        return rows.select(pl.col("time").dt.epoch("s").cast(pl.Float64), target=self.target, **inputs)

    def absent_years(self, rows: pl.DataFrame) -> list[int]:
        """Those with under half of their targets. The last hours that NASA has may begin a year."""
        hours = pl.DataFrame({"time": pl.datetime_range(self.start, self.end, "1h", eager=True)})
        years = hours.join(rows, on="time", how="left").group_by(pl.col("time").dt.year())
        shares = years.agg(share=pl.col(self.target).count() / pl.len())
        absent = set(shares.filter(pl.col("share") < 0.5)["time"]) - (
            {self.end.year} if self.conventions.live else set()
        )
        if not absent and (rows["time"][0] > self.start or rows["time"][-1] < self.end):
            absent = {self.start.year if rows["time"][0] > self.start else self.end.year}
        return sorted(absent)


SPEED = Task(
    "speed",
    Shape(("field", "temperature", "density"), dated=True, step=3600, lead=24, seasons=(ROTATION,)),
    Conventions(
        "km/s",
        15,
        ("solar_wind",),
        calendar=False,
        around=(-48, -24, 0, 24, 48),
        smoothing=24,
        block=ROTATION,
        anchored=False,
        live=False,
    ),
    *(datetime(2011, 1, 1), datetime(2018, 1, 1), datetime(2019, 7, 1), datetime(2021, 8, 31, 23)),
)
DST = Task(
    "dst",
    Shape(("field", "by", "bz", "density", "speed", "pressure", "electric_field"), dated=True, step=3600, lead=6),
    Conventions("nT", 15, block=ROTATION, live=False),
    *(datetime(2006, 1, 1), datetime(2013, 1, 1), datetime(2014, 1, 1), datetime(2015, 12, 31, 23)),
)


def _task(name: str, rows: pl.DataFrame) -> Task:
    if name != "omni-latest":
        return DST if name == "omni-dst" else SPEED
    end = max([*rows.drop_nulls("speed")["time"].tail(1), SPEED.end])
    test = end - timedelta(days=730) + HOUR
    latest = replace(SPEED.conventions, live=end > SPEED.end)
    return replace(SPEED, conventions=latest, validation=test - (SPEED.test - SPEED.validation), test=test, end=end)


def _this_year() -> int:
    return datetime.now(UTC).year


def _last_year_for(reading: Reading) -> int:
    return SPEED.end.year if reading.wanted and "omni-latest" not in reading.wanted else _this_year()


def _years_to_fetch(reading: Reading) -> list[int]:
    """All for an ingest. For a study those that it lacks, and the last two, which NASA still fills in."""
    stored = datasets.load_if_whole(reading.store, "omni") if reading.wanted else None
    years = set(_lacking_dst(stored, reading))
    if not reading.wanted or {"omni", "omni-latest"} & set(reading.wanted):
        hours = stored.rows["time"].dt.year().value_counts() if stored else None
        complete = [] if hours is None else hours.filter(hours["count"] >= 365 * 24)["time"].to_list()
        wanted = range(SPEED.start.year, _last_year_for(reading) + 1)
        years |= {year for year in wanted if year not in complete or year >= _this_year() - 1}
    return sorted(years)


def _lacking_dst(stored: Dataset | None, reading: Reading) -> list[int]:
    if "omni-dst" not in reading.wanted:
        return []
    return DST.absent_years(stored.rows) if stored else list(range(DST.start.year, DST.end.year + 1))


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
    by_hand = f"put omni2_2011.dat to omni2_2021.dat or later, or for omni-dst 2006 to 2015 (from {ADDRESS})"
    datasets = {
        "omni": "Hourly solar-wind speed, January 2011 to August 2021",
        "omni-latest": "Hourly solar-wind speed, 2011 to the newest stored hour",
        "omni-dst": "The hourly Dst index of magnetic storms, from the solar wind, 2006 to 2015",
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
        lacks_years &= bool({"omni", "omni-latest"} & set(reading.wanted))
        return refresh or bool(_lacking_dst(stored, reading)) or (stored.origin == "download" and lacks_years)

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
        task = _task(name, stored.rows)
        if absent := task.absent_years(stored.rows):
            raise UserError(
                f"{name} needs the hourly {task.target} from {task.start:%Y-%m-%d} to {task.end:%Y-%m-%d}, but what is "
                f"stored does not cover {', '.join(map(str, absent))}. Add those with `rulloss ingest omni [PATH]`."
            )
        rows = task.long(stored.rows.filter(pl.col("time").is_between(task.start, task.end)))
        periods = (task.validation - task.start) // HOUR, (task.test - task.start) // HOUR
        dataset = replace(stored, rows=rows, shape=task.shape, conventions=replace(task.conventions, periods=periods))
        return replace(dataset, name=name) if task is DST else dataset

    def new_records(self, given: Given, dataset: Dataset, inputs: Inputs, options: dict[str, Any]) -> pl.DataFrame:
        files = omni.find_files(given) if isinstance(given, Path) else [one_file(given)]
        rows, task = (
            omni.read_omni(files, Request(self.kind), name_of(given), None).rows,
            DST if dataset.name == "omni-dst" else SPEED,
        )
        if missing := [name for name in (task.target, *inputs) if not rows[name].count()]:
            raise UserError(
                f"{name_of(given)} has no {' or '.join(missing)}, which the model needs. Use a native OMNI file."
            )
        return until_last_value(task.long(rows))


register(SolarWind())
