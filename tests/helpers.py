"""Small studies and files for tests."""

import io
import re
import tempfile
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter

from rulloss.data import simulation
from rulloss.engine import pipeline
from rulloss.engine.order import Order
from rulloss.engine.seams import Crash, Events, Executor
from rulloss.evaluation.results import arranged
from rulloss.flows.cli import main
from rulloss.storage import catalog, datasets, studies
from rulloss.storage.sources.source import Places
from rulloss.storage.store import Store
from rulloss.study.definition import Study
from rulloss.study.packs import Room
from rulloss.study.plan import check_study, make_plan
from rulloss.training.runs import train


class InProcess:
    """Machines for the engine that train in the test's own process, which saves starting a cluster."""

    def __init__(self, room=Room("cpu", 1)):  # noqa: B008
        self.room, self.warnings = room, []

    def device(self):
        return "cpu"

    def room_for(self, plan):
        return self.room, []

    def started(self, workers):
        return nullcontext(self)

    def train(self, pack, failures):
        try:
            return train(pack.runs[0].group.prepared.problem, [each.run for each in pack.runs], "cpu")
        except RuntimeError as error:
            raise Crash(str(error)) from error


class NoReport(Events):
    def wants_report(self, trained):
        return False


def small_fleet(units=16, seed=0):
    return simulation.fleet("fleet", units=units, sensors=4, seed=seed)


def study_on(dataset, **study):
    """Unless told, its fits spend no time on choosing how to read the sensors."""
    study["settings"] = {"sensors": "history"} | study.get("settings", {})
    return Study.model_validate({"name": "test", "datasets": [dataset.name], "losses": ["mse"], "seeds": [0]} | study)


def plan_of(dataset, **study):
    check_study(study := study_on(dataset, **study))
    return make_plan(study, {dataset.name: dataset}, "cpu")


def result_of(planned):
    return results_of([planned])[0]


def results_of(pack, device="cpu"):
    return list(map(arranged, pack, train(pack[0].group.prepared.problem, [each.run for each in pack], device)))


def executed(store, dataset, machines=None, **study):
    """Stores the dataset and has the engine run a study on it. Returns how that ended."""
    datasets.save(store, dataset)
    order = Order(study_on(dataset, **study), store, Places(offline=True), machines or InProcess())
    return pipeline.run(order, Executor(), NoReport())


def analysed(dataset, **study):
    """The rows of a study's views, `results` among them."""
    with tempfile.TemporaryDirectory() as folder:
        study_id = executed(store := catalog.open_store(Store(Path(folder))), dataset, **study).study_id
        tables = studies.analysis(store, study_id) | {"results": studies.results(store, study_id)}
    return {view: table.to_dicts() for view, table in tables.items()}


def printed(capsys, store, *arguments, status=0):
    """What a command that needs no Prefect prints, run in this process: its output, and its errors."""
    capsys.readouterr()
    code = main([*map(str, arguments), "--store", str(store.root)])
    output = capsys.readouterr()
    assert code == status, output.err
    return output


def old_store(folder):
    """A format 1 store, made elsewhere from simulated data: two nightly executions of a small stress map."""
    zipfile.ZipFile(Path(__file__).parent / "storage" / "format_1.zip").extractall(folder)
    return Store(folder / "store")


def query(store, sql):
    with catalog.connect(catalog.open_store(store)) as database:
        return database.sql(sql).fetchall()


def fleet_table(units=12, seed=0):
    """A user's file: text ids, a time in hours, a RUL, two sensors and a category."""
    random = np.random.default_rng(seed)
    parts = []
    for unit in range(units):
        life = int(random.integers(40, 80))
        hour = np.arange(life)
        wear = np.exp((hour - life) / 15)
        columns = {"pump": f"P-{unit:02}", "hour": hour, "rul": life - 1 - hour, "site": ["north", "south"][unit % 2]}
        sensors = {"heat": 60 + 20 * wear + random.normal(0, 1, life), "shake": 3 * wear + random.normal(0, 0.3, life)}
        parts.append(pl.DataFrame(columns | {name: values.round(2) for name, values in sensors.items()}))
    return pl.concat(parts)


def series_table(hours=900, seed=0):
    random = np.random.default_rng(seed)
    hour = np.arange(hours)
    time = np.datetime64("2021-01-01", "us") + hour * np.timedelta64(1, "h")
    load = 50 + 10 * np.sin(2 * np.pi * hour / 24) + random.normal(0, 2, hours)
    return pl.DataFrame({"when": time, "load": load.round(2), "wind": random.gamma(2, 2, hours).round(1)})


FLEET = {"kind": "fleet", "name": "pumps", "unit": "pump", "time": ("hour",), "rul": "rul"}
SERIES = {"kind": "series", "name": "grid", "time": ("when",), "target": "load"}
"""The options that those two tables are ingested with."""


def with_cell(table, column, text, row=5):
    return table.with_columns(table[column].cast(pl.String).scatter(row, text))


def workbook(headers=None, **sheets):
    """The bytes of an xlsx file."""
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        for (name, table), header in zip(sheets.items(), headers or [True] * len(sheets), strict=True):
            table.write_excel(book, name, include_header=header)
    return data.getvalue()


def cmapss_text(lengths, seed=0):
    """Rows in NASA's layout, with made-up values of the right size."""
    random = np.random.default_rng(seed)
    usual = np.array([0, 0, 100, 518.67, *np.linspace(600, 40, 19), 23.4])
    return "".join(
        f"{unit} {cycle} " + " ".join(f"{value:.4f}" for value in usual + random.normal(0, 0.01, 24)) + "  \n"
        for unit, length in enumerate(lengths, 1)
        for cycle in range(1, length + 1)
    )


def native_omni_text(year, speeds, first_hour=0):
    lines = []
    for hour, speed in enumerate(speeds, first_hour):
        words = [year, hour // 24 + 1, hour % 24, *["1.0"] * 52]
        words[8], words[22], words[23], words[24] = "5.5", "9999999.", "7.1", f"{speed}."
        lines.append(" ".join(f"{word:>5}" for word in words) + "\n")
    return "".join(lines)


def blocks(page, language):
    """The code blocks of one language in a page of the docs."""
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text("utf-8"))


def repaired_tables(machines=10, seed=0):
    """The rows of machines that each fail three times and then run on, and the log of those failures."""
    lives = fleet_table(4 * machines, seed).with_columns(number=pl.col("pump").rle_id())
    number = pl.col("number")
    rows = lives.filter((number % 4 < 3) | (pl.col("hour") < 20)).with_columns(
        pump=pl.format("M-{}", number // 4), hour=pl.int_range(pl.len()).over(number // 4)
    )
    return rows.select("pump", "hour", "heat", "shake"), rows.filter(rul=0).select("pump", "hour")


def new_rows(dataset):
    """Of a simulated dataset, as `predict` takes them."""
    rows = dataset.rows.filter(split="test") if dataset.kind == "fleet" else dataset.rows
    rows = rows.with_columns(pl.from_epoch(pl.col("time").cast(int))) if dataset.shape.dated else rows
    return rows.rename(lambda name: name.removeprefix("input:"))
