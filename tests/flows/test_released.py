"""A store that the first release wrote, with a fleet, a series and NASA's data, is the same store today."""

import io
import shutil
import subprocess
import sys
import tarfile
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.storage.store import Store
from tests.flows.commands import PATIENCE, environment
from tests.helpers import fleet_table, printed, series_table

pytestmark = pytest.mark.xdist_group("own")
RELEASE = "16094b6"
STUDY = {"datasets": "pumps,grid,sales,FD001,omni", "losses": "mse,huber", "seeds": "0", "epochs": 12}
MONTHS = pl.date_range(date(2000, 1, 1), date(2025, 1, 1), "1mo", eager=True)


@pytest.fixture(scope="module")
def released(tmp_path_factory, real_data, service):
    """Its store, the rows of its views, and for each dataset a run, a file and what the release predicts for that."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[2], capture_output=True)
    if archive.returncode:
        pytest.skip("the first release is not in this checkout's history")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as code:
        code.extractall(folder / "code", filter="data")
    store = Store(folder / "store")
    env = environment(store, PYTHONPATH=str(folder / "code"), RULLOSS_DATA=str(real_data), **service.variables)

    def command(*arguments):
        main = [sys.executable, "-P", "-c", "import sys; from flows.cli import main; sys.exit(main())"]
        return subprocess.check_output([*main, *map(str, arguments)], env=env, cwd=folder, text=True, timeout=PATIENCE)

    files = {
        "pumps": folder / "pumps.csv",
        "grid": folder / "grid.csv",
        "sales": folder / "sales.csv",
        "FD001": real_data / "cmapss/test_FD001.txt.gz",
    }
    files["omni"] = real_data / "samples/omni_years/omni2_2015.dat.gz"
    fleet_table().write_csv(files["pumps"])
    series_table().write_csv(files["grid"])
    command("ingest", "fleet", files["pumps"], "--name", "pumps", "--unit", "pump", "--time", "hour", "--rul", "rul")
    series_table(len(MONTHS) - 1).with_columns(when=MONTHS[:-1]).write_csv(files["sales"])
    for name in ("grid", "sales"):
        command("ingest", "series", files[name], "--name", name, "--time", "when", "--target", "load")
    command("run", *(f"--{name}={value}" for name, value in STUDY.items()))
    with duckdb.connect(shutil.copy(store.catalog, folder), read_only=True) as database:
        views = {
            name: database.sql(f"FROM {name} ORDER BY ALL").pl() for (name,) in database.sql("SHOW TABLES").fetchall()
        }
    runs = dict(views["results"].filter(loss="mse").select("dataset", "run_id").rows())
    return (
        store,
        views,
        {name: (runs[name], file, command("predict", runs[name], file)) for name, file in files.items()},
    )


def test_every_view_has_the_same_rows(released):
    store, views, _ = released
    assert len(views) > 20
    for name, rows in views.items():
        columns = ", ".join(f'"{each}"' for each in rows.columns)
        assert rulloss.sql(f"SELECT {columns} FROM {name} ORDER BY ALL", store=store.root).equals(rows), name


def without_interval(text):
    """As text. The interval is calibrated in another way today."""
    rows = pl.read_csv(text.encode(), infer_schema=False)
    low, point, high = (rows[name].cast(float) for name in ("low", "prediction", "high"))
    assert ((low <= point) & (point <= high) & (low < high)).all(ignore_nulls=False)
    return rows.drop("low", "high")


@pytest.mark.parametrize("dataset", ["pumps", "grid", "FD001", "omni"])
def test_its_models_predict_the_same_also_once_saved(released, dataset, capsys, tmp_path):
    store, _, predicted = released
    run_id, file, expected = predicted[dataset]
    today = printed(capsys, store, "predict", run_id, file).out
    assert without_interval(today).equals(without_interval(expected))
    saved = rulloss.load(run_id, store=store.root).save(tmp_path / "model")
    assert printed(capsys, store, "predict", saved, file).out == today


def test_its_turbofan_model_gets_intervals_that_hold_and_are_narrower(released, real_data, capsys):
    store, _, predicted = released
    run_id, file, expected = predicted["FD001"]
    now, then = (pl.read_csv(text.encode()) for text in (printed(capsys, store, "predict", run_id, file).out, expected))
    truth = np.loadtxt(real_data / "cmapss/RUL_FD001.txt.gz").clip(max=125)
    assert 0.85 <= ((now["low"] <= truth) & (now["high"] >= truth)).mean() <= 0.97
    assert (now["high"] - now["low"]).mean() < (then["high"] - then["low"]).mean()


def test_its_monthly_model_predicts_the_same_for_the_right_day(released, capsys):
    store, _, predicted = released
    run_id, file, then = predicted["sales"]
    (stamp, *values), (old_stamp, *old_values) = (
        without_interval(text).row(0) for text in (printed(capsys, store, "predict", run_id, file).out, then)
    )
    assert (stamp[:10], old_stamp[:10], values) == ("2025-01-01", "2024-12-31", old_values)


def test_its_monthly_dataset_gets_the_right_stamps_in_a_new_study(trained_today):
    store, study = trained_today
    of_sales = f"FROM predictions JOIN results USING (run_id) WHERE dataset = 'sales' AND study_id = '{study.id}'"
    stamps = rulloss.sql(f"SELECT DISTINCT timestamp {of_sales} ORDER BY ALL", store=store)["timestamp"]
    assert stamps.equals(MONTHS[240:300].cast(pl.Datetime("us")))


@pytest.fixture(scope="module")
def trained_today(released, tmp_path_factory):
    store = shutil.copytree(released[0].root, tmp_path_factory.mktemp("today") / "store")
    return store, rulloss.run(store=store, device="cpu", **STUDY)


def test_the_same_study_has_the_same_test_sets_and_simple_baselines_today(released, trained_today):
    store, study = trained_today
    # A short series has shorter blocks today, and a user's series has a ridge that forecasts its change.
    unit = "if(dataset = 'sales', '', unit)"
    steps = f"SELECT dataset, loss, {unit}, step, truth FROM trajectories JOIN results USING (run_id) WHERE study_id"
    then, now = (rulloss.sql(f"{steps} {relation} '{study.id}' ORDER BY ALL", store=store) for relation in "<=")
    assert (len(now), now.equals(then)) == (len(released[1]["trajectories"]), True)
    simple = (
        "SELECT dataset, baseline, rmse FROM baselines WHERE (baseline != 'ridge' OR dataset = 'omni') AND study_id"
    )
    then, now = (rulloss.sql(f"{simple} {relation} '{study.id}' ORDER BY ALL", store=store) for relation in "<=")
    assert now["rmse"].to_list() == pytest.approx(then["rmse"].to_list(), rel=1e-6)


def test_predict_on_nasas_own_test_data_gives_the_stored_predictions(released, trained_today):
    store = trained_today[0]

    def stored(model):
        return rulloss.sql(f"FROM predictions WHERE run_id = '{model.run_id}' ORDER BY step", store=store)

    engines = rulloss.load("FD001", store=store)
    both = engines.predict(released[2]["FD001"][1]).join(stored(engines), ["unit", "step"])
    assert (len(both), both["prediction"].to_list()) == (100, pytest.approx(both["prediction_right"], abs=1e-3))

    wind = rulloss.load("omni", store=store)
    hours = rulloss.sql("FROM omni WHERE time BETWEEN '2011-01-01' AND '2021-08-30 23:00'", store=store)
    # But for the first three strides, where the stored run had not read the steps before the test period.
    both = stored(wind)[3 * 4 :].join(wind.predict(hours, every_step=True), left_on="timestamp", right_on="time")
    assert len(both) > 18_000
    assert (both["prediction"] - both["prediction_right"]).abs().max() < 0.01
    assert wind.predict(hours)["time"].dt.strftime("%F").unique().to_list() == ["2021-08-31"]
