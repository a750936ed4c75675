"""The command line. Each command imports what it needs, so that the quick ones load neither torch nor Prefect."""

import atexit
import errno
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter, validators

from rulloss.errors import RunsFailed, UserError
from rulloss.flows import cli_ingest
from rulloss.flows.options import (
    Data,
    Device,
    Offline,
    PluginFiles,
    Renames,
    Scheduler,
    StoreDir,
    WorkerCount,
    flags_for,
)
from rulloss.parameters import split_commas
from rulloss.storage.store import DEFAULT_STORE, Store

app = App(
    "rulloss",
    help="Which loss should I train with on this data, and is the difference real?",
    default_parameter=Parameter(negative=(), show_default=lambda value: str(value) if value else ""),
    help_format="plaintext",
    suppress_keyboard_interrupt=False,
)
app.command(cli_ingest.app)
_GOES_ON = "All that was finished is kept, and the same command goes on from there."
Csv = Annotated[bool, Parameter(help="Print a header line and rows, and nothing else.")]
_Share = Parameter(validator=validators.Number(gt=0, lt=1))


@contextmanager
def _reading(store_dir: Path) -> Iterator[Store]:
    """A store that does not exist is not made by looking at it."""
    import tempfile

    from rulloss.storage.catalog import open_store

    store = Store(store_dir.resolve())
    if store.exists():
        yield open_store(store)
        return
    print(f"There is no store at {store.root} yet. `rulloss run` or `rulloss ingest` makes one.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        yield open_store(Store(Path(folder)))


@app.command
def run(
    study: str = "quick",
    /,
    *,
    name: str = "",
    datasets: tuple[str, ...] = (),
    losses: tuple[str, ...] = (),
    seeds: str = "",
    minutes: float | None = None,
    metrics: str = "",
    model: str | None = None,
    epochs: int | None = None,
    set: tuple[str, ...] = (),
    device: Device = "auto",
    workers: WorkerCount = 0,
    scheduler: Scheduler = "",
    plugin: PluginFiles = (),
    no_reuse: bool = False,
    dry_run: bool = False,
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Train a study's runs, compare them, and write the report.

    Args:
        study: A built-in study's name, or a TOML file. The options override it.
        name: The study's name. With --datasets and no study, it is named for those.
        datasets: For example FD001,omni.
        losses: For example mse,mae,huber:delta=5.
        seeds: For example 0-9, or 42,123,456. auto takes as many as the noise and the margin call for.
        minutes: The training time that --seeds auto may take; by default 10.
        metrics: Those that get verdicts, for example rmse,nasa_score,huber.
        model: See `rulloss list models`.
        epochs: Passes over the training data.
        set: Any other setting, for example folds=1,lead=6.
        no_reuse: Train stored runs again.
        dry_run: Only tell how many runs there are and how long they would take.
    """
    from rulloss.parameters import parse_all
    from rulloss.study.definition import Overrides, ordered_study

    own_options = [f"{key}={value}" for key, value in (("model", model), ("epochs", epochs)) if value is not None]
    settings = {key: [value] for key, value in parse_all(",".join([*set, *own_options])).items()}
    plugins = [file.absolute() for file in plugin]
    flags = flags_for(store, plugin, device, scheduler)
    chosen = ordered_study(
        study, Overrides(name, ",".join(datasets), ",".join(losses), seeds, metrics, settings, plugins, minutes, flags)
    )

    from rulloss.engine.order import Order
    from rulloss.flows import console
    from rulloss.flows.launch import flow_session
    from rulloss.storage.sources.source import Places
    from rulloss.tasks.machines import DaskMachines

    places, machines = Places.checked(data, offline), DaskMachines(device, workers, scheduler)
    order = Order(chosen, Store(store.resolve()), places, machines, not no_reuse)
    order.announce(console.say, dry_run)
    if dry_run:
        return
    with flow_session(order.store, "rulloss.flows.study") as flows:
        flows.run_study(order)


@app.command
def sql(query: str, /, *, csv: Csv = False, store: StoreDir = DEFAULT_STORE) -> None:
    """Query the store's views. `SHOW TABLES` lists them.

    Args:
        query: In DuckDB's SQL.
    """
    from rulloss.report.formats import write_csv
    from rulloss.storage.catalog import Database, queried

    printing = False

    def show(database: Database) -> None:
        nonlocal printing
        if csv:
            result = database.execute(query)
            batches = chain([result.fetchmany(10_000)], iter(lambda: result.fetchmany(10_000), []))
            printing = True
            write_csv(sys.stdout, [column[0] for column in result.description or ()], chain.from_iterable(batches))
        elif (relation := database.sql(query)) is not None:
            relation.show(max_rows=200, max_width=None if sys.stdout.isatty() else 10_000)

    with _reading(store) as opened:
        queried(opened, show, may_repeat=lambda: not printing)


@app.command
def export(file: Path, /, *, store: StoreDir = DEFAULT_STORE) -> None:
    """Copy the views into one DuckDB file that needs neither the store nor rulloss.

    Args:
        file: It must not exist yet.
    """
    from rulloss.storage.export import export

    with _reading(store) as opened:
        export(opened, file)
    print(f"Wrote {file}.")


@app.command
def report(study_id: str = "", /, *, store: StoreDir = DEFAULT_STORE) -> None:
    """Write a study's report again.

    Args:
        study_id: By default, the latest that finished.
    """
    from rulloss.flows import console
    from rulloss.storage import reports, studies
    from rulloss.storage.catalog import with_repairs

    with _reading(store) as opened:
        found = with_repairs(opened, lambda: reports.load_findings(opened, study_id or studies.latest(opened)))
        reports.write(opened, found)
        console.verdicts(opened, found.study.study_id)


@app.command(name="list")
def list_(
    what: Literal["datasets", "losses", "metrics", "models", "studies"],
    /,
    *,
    plugin: PluginFiles = (),
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """List what can be named in a study."""
    from rulloss.flows import console, listings

    console.table(*listings.listing(what, Store(store.resolve()), plugin))


@app.command
def compare(
    file: Path,
    /,
    *,
    baseline: str = "",
    metrics: str = "rmse,mae",
    margin: Annotated[float, _Share] = 0.02,
    series: bool = False,
    scale: Annotated[float, Parameter(validator=validators.Number(gt=0))] = 1.0,
    time: tuple[str, ...] = (),
    truth: str = "",
    forecasts: tuple[str, ...] = (),
    lead: int | None = None,
    id: str = "",
    date_format: str = "",
    decimal: str = "",
    missing: tuple[str, ...] = (),
    duplicates: Literal["first", "last", "mean"] | None = None,
    sheet: tuple[str, ...] = (),
    where: tuple[str, ...] = (),
    keep: tuple[str, ...] = (),
    csv: Csv = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Verdicts and figures for predictions made elsewhere.

    Args:
        file: A table with the columns loss, seed, unit, truth and prediction; or with forecasts side by side.
        baseline: What the others are compared with; by default mse, or the first of the forecasts.
        metrics: Those that get verdicts.
        margin: How close to the baseline counts as the same.
        series: The units are consecutive blocks of one series.
        scale: The size of one C-MAPSS cycle in your unit, for the NASA score.
        time: For forecasts side by side, the time column. One without a name is column_1.
        truth: Their column of true values.
        forecasts: Their columns.
        lead: How many steps ahead they were made. It adds persistence.
        id: For forecasts of many series, the column that names each.
        date_format: This and the following are as in ingest.
    """
    from rulloss.parameters import split_labels
    from rulloss.report import formats
    from rulloss.storage import external

    how = external.Judging(baseline, split_labels(metrics), margin, series, scale)
    reading: dict[str, Any] = {"lead": lead, "id": id, "date_format": date_format, "decimal": decimal, "sheet": sheet}
    reading |= {"missing": split_commas(missing), "keep": split_commas(keep), "duplicates": duplicates, "where": where}
    found = external.findings_of(file, how, split_commas(time), truth, split_commas(forecasts), **reading)
    if csv:
        rows = found["comparisons"].drop("study_id", "dataset", "variant", "factor")
        formats.write_csv(sys.stdout, rows.columns, rows.iter_rows())
        return

    from rulloss.flows import console
    from rulloss.storage import reports
    from rulloss.storage.catalog import open_store

    opened = open_store(Store(store.resolve()))
    console.comparison(found)
    for note in found.study.notes:
        console.say(note)
    reports.write(opened, found)
    console.say(f"\nReport: {reports.page_of(opened, found.study.study_id)}")


@app.command
def predict(
    model: str,
    file: Path,
    /,
    *more_files: Path,
    level: Annotated[float, _Share] = 0.9,
    every_step: bool = False,
    rename: Renames = (),
    date_format: str = "",
    decimal: str = "",
    missing: tuple[str, ...] = (),
    sheet: tuple[str, ...] = (),
    where: tuple[str, ...] = (),
    unit: str = "",
    unit_from: Literal["file", "folder", "reset"] | None = None,
    events: Path | None = None,
    join: Path | None = None,
    plugin: PluginFiles = (),
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Apply a stored model to new records. Prints CSV: each unit's RUL now, or a series' next values.

    Args:
        model: A dataset's name, for its recommended model; a run's id, or its first few characters; or a saved
            model's folder.
        file: Each unit's history from its start, with the columns that the model was trained on.
        more_files: Further files or folders of a fleet.
        level: The share of true values that the interval should hold.
        every_step: Predict at every step of the file.
        date_format: For ambiguous dates, as in ingest.
        decimal: For ambiguous numbers, as in ingest.
        missing: Further words or numbers that stand for a missing value.
        sheet: The sheets to read, if not those of the ingest.
        where: The rows to read, as COLUMN=VALUE, if not those of the ingest.
        unit: A fleet's column of ids, if its units are not told as in the ingest.
        unit_from: Or what else tells them, as in ingest.
        events: The log of failures, if not the file of the ingest; none, if each unit's rows are all of one life.
        join: The table of facts about each unit, if not the file of the ingest.
    """
    from rulloss.engine.predictor import find_predictor
    from rulloss.flows.console import errors
    from rulloss.plugins.loading import load_plugins
    from rulloss.report.formats import write_csv
    from rulloss.report.terminal import WARNING, printable

    # What a plugin prints must not land among the rows.
    with redirect_stdout(sys.stderr), warnings.catch_warnings(record=True) as warned:
        load_plugins(plugin)
        predictor = find_predictor(Store(store.resolve()), model)
        if predictor.caution:
            errors.print(printable(predictor.caution), style=WARNING)
        rows = predictor.predict(
            [file, *more_files],
            level=level,
            every_step=every_step,
            rename=split_commas(rename),
            date_format=date_format,
            decimal=decimal,
            missing=split_commas(missing),
            sheet=sheet,
            where=where,
            unit=unit,
            unit_from=unit_from or "",
            events=events,
            join=join,
        )
    for each in warned:
        errors.print(printable(each.message), style=WARNING)
    if not predictor.run_id.startswith(model):
        errors.print(printable(f"Model: {predictor}"))
    if predictor.rule:
        errors.print(printable(predictor.rule))
    write_csv(sys.stdout, rows.columns, rows.iter_rows())


@app.command
def serve(
    *,
    port: int = 4200,
    cron: str = "0 2 * * *",
    study: str = "nightly",
    plugin: PluginFiles = (),
    device: Device = "auto",
    workers: WorkerCount = 0,
    scheduler: Scheduler = "",
    data: Data = None,
    offline: Offline = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Serve the Prefect UI, its forms and the nightly run, until Ctrl-C or SIGTERM.

    Args:
        port: The UI's port, on loopback; 0 for any that is free.
        cron: When the nightly run starts, in local time.
        study: The nightly run's study: a built-in one's name, or a TOML file.
    """
    from rulloss.flows.launch import service_session
    from rulloss.storage.sources.source import Places
    from rulloss.study.definition import built_in_studies, load_study
    from rulloss.study.plan import check_study

    places, plugins, nightly = Places.checked(data, offline), [file.absolute() for file in plugin], load_study(study)
    check_study(nightly.model_copy(update={"plugins": (plugins := [*plugins, *nightly.plugins])}))
    opened = Store(store.resolve())
    with service_session(opened, port, cron) as server:
        from rulloss.flows.deployments import Service
        from rulloss.flows.serve import serve

        named = study if study in built_in_studies() else str(Path(study).absolute())
        compute = {"device": device, "workers": workers, "scheduler": scheduler}
        serve(
            Service(str(opened.root), str(places.data or ""), offline, named, list(map(str, plugins)), compute),
            server,
            cron,
        )


@app.command
def prune(
    *,
    keep: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 5,
    days: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=36_500))] = 30,
    dry_run: bool = False,
    store: StoreDir = DEFAULT_STORE,
) -> None:
    """Free the space of old studies, and of runs that no kept study uses.

    Args:
        keep: Keep this many completed executions of each study on each dataset, whatever their age.
        days: Keep every execution that is younger than this.
        dry_run: Only list what would go.
    """
    from rulloss.flows import console
    from rulloss.storage.catalog import with_repairs
    from rulloss.storage.prune import prune, to_forget

    with _reading(store) as opened:
        console.pruned(with_repairs(opened, lambda: prune(opened, keep, days, dry_run)), dry_run)
        if to_forget(opened) and not dry_run:
            from rulloss.flows.launch import flow_session

            try:
                with flow_session(opened, "rulloss.flows.housekeeping") as housekeeping:
                    housekeeping.forget(opened)
            except OSError as error:
                console.say(f"Their records in Prefect stay until the next prune: {error}.")


def _fail(message: object, status: int) -> int:
    from rulloss.flows.console import errors
    from rulloss.report.terminal import printable

    errors.print(f"rulloss: {printable(message)}")
    return status


def main(arguments: list[str] | None = None) -> int:
    # torch and Prefect make very many lasting objects. Collecting among them, on import and at exit, takes seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Prefect would print a line for each log record that its server fails to store.
    logging.raiseExceptions = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(
            arguments,
            exit_on_error=False,
            print_error=False,
            result_action="return_value",
        )
        sys.stdout.flush()
    except (UserError, CycloptsError) as error:
        return _fail(error, 2)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except RunsFailed:
        return 1
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            place = f" at {error.filename}" if error.filename else ""
            return _fail(f"The disk{place} is full. Free some space, as `rulloss prune` can. {_GOES_ON}", 1)
        return _fail(f"{error}. {_GOES_ON}", 1)
    except KeyboardInterrupt:
        return _fail(f"Stopped. {_GOES_ON}", 130)
    return 0
