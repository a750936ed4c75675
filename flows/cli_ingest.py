"""The `rulloss ingest` commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import App, Parameter

from rulloss.flows.options import Data, Offline, Renames, StoreDir
from rulloss.parameters import split_commas
from rulloss.storage.store import DEFAULT_STORE

app = App("ingest", help="Read data into the store.")
_WHOLE = ("sheet", "where")
"""The options whose values may hold a comma."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Own:
    """What a user's fleet and series have in common.

    Args:
        name: The dataset's name. Ingesting under a name again replaces that dataset.
        time: The time column, or several from the year or date to the clock.
        exclude: Columns that are not inputs.
        keep: Inputs that look like the target but are known in time; or COLUMN=VALUE, for a reading like a fill.
        duplicates: For rows of one time, or of one step of a series, that disagree.
        date_format: The time's spelling, such as %d/%m/%Y; or serial for a spreadsheet's days, unix, or number.
        decimal: For ambiguous numbers: the decimal mark, a point or a comma.
        missing: Words or numbers that stand for a missing value, such as ERR, or COLUMN=VALUE for one column.
        moving_window: The file is meant to drop its oldest rows, or whole units, so the nightly run accepts that.
        sheet: The sheet of a workbook to read. Several are read as one table.
        where: Read only the rows with COLUMN=VALUE. Values for one column are alternatives.
        target_unit: What reports call the unit of the target, such as kWh.
    """

    name: str
    time: tuple[str, ...]
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    rename: Renames = ()
    duplicates: Literal["first", "last", "mean"] | None = None
    date_format: str = ""
    decimal: str = ""
    missing: tuple[str, ...] = ()
    moving_window: bool = False
    sheet: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    target_unit: str = ""


def _ingest(
    kind: str,
    path: Path | list[Path] | None,
    store_dir: Path,
    data: Path | None = None,
    offline: bool = False,
    /,
    **options: Any,
) -> None:
    from rulloss.engine.ingesting import Staged
    from rulloss.flows.console import say
    from rulloss.flows.launch import flow_session
    from rulloss.storage.requests import request_of
    from rulloss.storage.sources.source import Places, Reading
    from rulloss.storage.store import Store

    (store := Store(store_dir.resolve())).exists()
    lists = {name: split_commas(v) for name, v in options.items() if isinstance(v, tuple) and name not in _WHOLE}
    request, _ = request_of(kind, path, **options | lists)
    staged = Staged(request, Reading(store, Places.checked(data, offline)))
    with flow_session(store, "rulloss.flows.ingest") as flows:
        flows.ingest_staged(staged)
    for dataset in staged.datasets:
        say(dataset.name, "bold")
        for note in dataset.notes:
            say(f"  {note}")
    if request.name:
        say(f"Next: rulloss run --datasets {request.name}")


@app.command
def cmapss(
    path: Path | None = None,
    /,
    *,
    subset: str = "",
    split: Literal["train", "test"] | None = None,
    name: str = "",
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """NASA's C-MAPSS turbofan data.

    Args:
        path: A file, folder or zip. Without it, the data folder or a download.
        subset: Only this subset, such as FD001.
        split: For a part or an altered copy, which split it is.
        name: The name for a part or an altered copy. FD001 to FD004 name only NASA's complete values.
    """
    _ingest("cmapss", path, store, data, offline, subset=subset, split=split, name=name)


@app.command
def omni(
    path: Path | None = None,
    /,
    *,
    speed_column: int = 0,
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """NASA's hourly OMNI solar-wind data. Hours are merged with those stored, and the newer ingest wins.

    Args:
        path: A file, folder or zip. Without it, the data folder or a download.
        speed_column: For a listing that does not name its columns, the speed's, counted from 1.
    """
    _ingest("omni", path, store, data, offline, speed_column=speed_column)


@app.command
def fleet(
    file: Path,
    /,
    *more_files: Path,
    own: Own,
    unit: str = "",
    unit_from: Literal["file", "folder", "reset"] | None = None,
    rul: str = "",
    failed: str = "",
    events: Path | None = None,
    join: Path | None = None,
    age: str = "",
    test: Path | None = None,
    cap: float | None = None,
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Your own units that run towards failure.

    Args:
        file: CSV, TSV, Parquet or xlsx, with one row per unit and time; or a folder of those, or a pattern with *.
        more_files: Further files or folders.
        unit: The column of unit ids.
        unit_from: In place of --unit: each file or folder is a unit, or one begins where the time starts again.
        rul: The column of remaining life, in the unit of the time column.
        failed: The column that flags failures, or COLUMN=VALUE, or a limit such as 'capacity<1.4'. Without this,
            --events or --rul, every unit fails at its last row.
        events: A log with the unit and time of each failure. A unit that was repaired gets several lives.
        join: A table of facts about each unit, which become inputs.
        age: For records that start after a unit entered service: the column of its age, or of that date.
        test: A file of other units to score on. Without it, five folds score every failed unit once.
        cap: The largest RUL to predict; by default 0.6 of the median life.
    """
    units = {"unit": unit, "unit_from": unit_from, "join": join, "age": age}
    ends = {"rul": rul, "failed": failed, "events": events, "cap": cap}
    _ingest("fleet", [file, *more_files], store, test=test, **units, **ends, **vars(own))


@app.command
def series(
    file: Path,
    /,
    *,
    own: Own,
    target: str,
    lead: int | None = None,
    season: str = "",
    id: str = "",
    known: tuple[str, ...] = (),
    test_from: str = "",
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Your own quantity over time.

    Args:
        file: CSV, TSV, Parquet or xlsx, with one row per time, or per series and time.
        target: The column to forecast.
        lead: How many steps ahead; by default 24 for hourly data, else 1.
        season: The lengths of its cycles in steps, such as 24,168.
        id: For many series in one file, the column that names each.
        known: Inputs that are known in advance, such as holidays or a weather forecast.
        test_from: The time at which the test period starts, such as 2024-01-01; by default at 80% of the steps.
    """
    more = {"id": id, "known": known, "test_from": test_from}
    _ingest("series", file, store, target=target, lead=lead, season=season, **more, **vars(own))
