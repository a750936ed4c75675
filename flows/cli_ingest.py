"""The `rulloss ingest` commands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import App, Parameter

from rulloss.errors import UserError
from rulloss.flows.options import DEFAULT_STORE, Data, Offline, Renames, StoreDir, listed

app = App("ingest", help="Read data into the store.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Own:
    """What a user's fleet and series have in common.

    Args:
        name: The dataset's name. Ingesting under a name again replaces that dataset.
        time: The time column, or several from year to hour.
        exclude: Columns that are not inputs.
        keep: Inputs that look like the target, but really are known in time.
        duplicates: For repeated times whose rows disagree.
        date_format: For ambiguous dates, such as %d/%m/%Y; or serial for a spreadsheet's days, or number.
        decimal: For ambiguous numbers: the decimal mark, a point or a comma.
        missing: Words that stand for a missing value, such as ERR.
        moving_window: The file is meant to drop its oldest rows, or whole units, so the nightly run accepts that.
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


def _ingest(store_dir: Path, data: Path | None = None, offline: bool = False, **given: Any) -> None:
    from rulloss.data.dataset import Source
    from rulloss.engine.gathering import Staged
    from rulloss.flows.console import say
    from rulloss.flows.launch import flow_session, places_of
    from rulloss.storage.store import Store

    def stored(value: Any) -> Any:
        # Absolute, so that the nightly run finds the file; but not resolved, since a link may be moved to a new export.
        return (
            str(value.absolute()) if isinstance(value, Path) else listed(value) if isinstance(value, tuple) else value
        )

    store = Store(store_dir.resolve())
    store.exists()
    source = Source(**{name: stored(value) for name, value in given.items() if value})
    staged = Staged(source, store, places_of(data, offline))
    with flow_session(store, "rulloss.flows.ingest") as flows:
        flows.ingest_staged(staged)
    for dataset in staged.datasets:
        say(dataset.name, "bold")
        for note in dataset.notes:
            say(f"  {note}")
    if source.name:
        say(f"Next: rulloss run --datasets {source.name}")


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
    _ingest(store, data, offline, kind="cmapss", path=path, subset=subset, split=split, name=name)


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
    _ingest(store, data, offline, kind="omni", path=path, speed_column=speed_column)


@app.command
def fleet(
    file: Path,
    /,
    *,
    own: Own,
    unit: str,
    rul: str = "",
    failed: str = "",
    test: Path | None = None,
    cap: float | None = None,
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Your own units that run towards failure.

    Args:
        file: CSV, TSV, Parquet or xlsx, with one row per unit and time.
        unit: The column of unit ids.
        rul: The column of remaining life, in the unit of the time column.
        failed: The column that flags failures, or COLUMN=VALUE. With neither this nor --rul, every unit fails at
            its last row.
        test: A file of other units to score on. Without it, five folds score every failed unit once.
        cap: The largest RUL to predict; by default 0.6 of the median life.
    """
    if cap is not None and not cap > 0:
        raise UserError(f"--cap must be above 0, not {cap:g}.")
    _ingest(store, kind="fleet", path=file, unit=unit, rul=rul, failed=failed, test=test, cap=cap, **vars(own))


@app.command
def series(
    file: Path,
    /,
    *,
    own: Own,
    target: str,
    lead: int | None = None,
    season: str = "",
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Your own quantity over time.

    Args:
        file: CSV, TSV, Parquet or xlsx, with one row per time.
        target: The column to forecast.
        lead: How many steps ahead; by default 24 for hourly data, else 1.
        season: The lengths of its cycles in steps, such as 24,168.
    """
    steps = [*listed((season,)), str(1 if lead is None else lead)]
    if not all(each.isdecimal() and int(each) for each in steps):
        raise UserError("--lead and --season count steps, so they take whole numbers from 1, such as --season 24,168.")
    _ingest(store, kind="series", path=file, target=target, lead=lead, season=[*map(int, steps[:-1])], **vars(own))
