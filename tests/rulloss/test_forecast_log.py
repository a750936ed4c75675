"""Nights of a growing file."""

import os
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.engine import pipeline
from rulloss.engine.order import Order
from rulloss.engine.seams import Events, Executor
from rulloss.evaluation.live import live_error
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Study
from tests.helpers import InProcess, NoReport, fleet_table, query, series_table


@pytest.fixture
def night(store, tmp_path):
    def night(table, events=None, **options):
        """The first night also ingests, with these options."""
        table.write_csv(file := tmp_path / "data.csv")
        os.utime(file, (0, 0))
        if options:
            rulloss.ingest("fleet" if "unit" in options else "series", file, name="x", store=store.root, **options)
        study = Study(name="n", datasets=["x"], losses=["mse"], seeds=[0], settings={"folds": 1}, refresh=True)
        state = pipeline.run(Order(study, store, Places(offline=True), InProcess()), Executor(), events or NoReport())
        return state, rulloss.sql("FROM forecasts ORDER BY issued, unit, time", store=store.root)

    return night


def test_ten_nights_fill_in_the_truth_and_never_alter_a_prediction(night, store):
    whole = series_table(900 + 24 * 9)
    state, log = night(whole[:900], time="when", target="load")
    for day in range(1, 10):
        before, (state, log) = log, night(whole[: 900 + 24 * day], Events() if day == 9 else None)
        assert log[: len(before)].drop("truth").equals(before.drop("truth"))
        assert (len(log), log["truth"].count(), state.warnings) == (24 * (day + 1), 24 * day, [])
    assert log[:216].select("valid", "truth").rows() == whole[900:].select("when", "load").rows()
    assert (log["run_id"].n_unique(), log["issued"].n_unique()) == (10, 10)
    model = rulloss.load(log["run_id"][-1], store=store.root)
    assert model.predict(whole)["prediction"].equals(log["prediction"].tail(24))

    by_hand = float(np.sqrt(((log["prediction"] - log["truth"]) ** 2).mean()))
    [row] = query(
        store, f"SELECT checked, rmse, expected, coverage FROM live_errors WHERE study_id = '{state.study_id}'"
    )
    assert row == (216, pytest.approx(by_hand), pytest.approx(2, abs=0.3), pytest.approx(0.9, abs=0.07))
    page = (store.report(state.study_id) / "report.html").read_text()
    assert "Live RMSE" in page and f">{by_hand:.2f}<" in page

    # A night with nothing new adds nothing, and a revised value changes only the truth.
    revised = whole.with_columns(whole["load"].scatter(900, 55.0))
    assert night(revised)[1].equals(log.with_columns(log["truth"].clone().scatter(0, 55.0)))


def test_a_series_that_turns_noisy_is_warned_of(night):
    rough = np.random.default_rng(1).normal(0, 25, 972) * (np.arange(972) >= 900)
    whole = series_table(972).with_columns(pl.col("load") + 100 + rough)
    states = [night(whole[:900], time="when", target="load")[0], *(night(whole[: 900 + 24 * n])[0] for n in (1, 2, 3))]
    assert [any("DRIFT" in warning for warning in each.warnings) for each in states] == [False, False, False, True]


@pytest.mark.parametrize("per_night", [1, 24])
def test_errors_as_expected_are_seldom_called_drift_and_doubled_ones_mostly_are(per_night):
    def share(factor):
        random, night = np.random.default_rng(0), np.arange(10).repeat(per_night)
        log = {"issued": night, "truth": 0.0, "low": -1.64, "high": 1.64, "expected": 1.0}
        errors = factor * (0.8 * random.normal(size=(300, 10))[:, night] + 0.6 * random.normal(size=(300, len(night))))
        return np.mean([live_error(pl.DataFrame(log | {"prediction": e}), "x", 0, False).drift for e in errors])

    assert share(1) <= 0.01
    assert share(2 if per_night > 1 else 6) > 0.6


def test_units_in_service_get_their_truth_when_they_fail_or_outlive_the_cap(night):
    whole = fleet_table(14).with_columns(broke=pl.col("rul") == 0).drop("rul")
    life = dict(whole.group_by("pump").agg(pl.col("hour").max()).rows())

    def until(young, old):
        return whole.filter(pl.col("hour") <= pl.col("pump").replace_strict({"P-12": young, "P-13": old}, default=99))

    _, first = night(until(3, life["P-13"] - 9), unit="pump", time="hour", failed="broke", cap=30)
    assert first.select("unit", "time", "truth").rows() == [("P-12", 3, None), ("P-13", life["P-13"] - 9, None)]
    _, log = night(until(33, 99))
    assert log.select("unit", "time", "truth").rows() == [
        ("P-12", 3, 30),
        ("P-13", life["P-13"] - 9, 9),
        ("P-12", 33, None),
    ]
    assert log["prediction"][:2].equals(first["prediction"])


def test_many_series_with_known_inputs_are_logged_and_a_file_without_coming_rows_is_warned_of(night):
    shops = pl.concat(series_table(400, seed).with_columns(shop=seed) for seed in (1, 2))
    start = datetime(2021, 1, 1)

    def until(hour, ahead=2):
        known = pl.when(pl.col("when") < start + timedelta(hours=hour)).then("load")
        return shops.filter(pl.col("when") < start + timedelta(hours=hour + ahead)).with_columns(known)

    night(until(390), time="when", target="load", id="shop", known="wind", lead=2)
    state, log = night(until(392, 0))
    assert log.select("unit", "truth").rows() == [
        (shop, shops["load"][at + n]) for shop, at in (("1", 390), ("2", 790)) for n in (0, 1)
    ]
    assert state.warnings[0].startswith("Nothing was forecast for x. This model reads 'wind'")


def test_a_damaged_log_is_set_aside_and_the_night_goes_on(night, store):
    night(series_table(), time="when", target="load")
    store.forecasts("x").write_bytes(b"cut")
    state, log = night(series_table(924))
    assert (len(log), "forecast log of x was damaged" in state.warnings[0]) == (24, True)
    assert [file.read_bytes() for file in store.root.glob("damaged/*/forecasts/x.parquet")] == [b"cut"]


def test_another_target_under_the_same_name_leaves_the_old_forecasts_as_they_were(night):
    whole = series_table(924).with_columns(kw=pl.col("load") * 1000)
    night(whole[:900], time="when", target="load")
    before = night(whole)[1]
    state, log = night(whole, time="when", target="kw")
    assert (log.filter(target="load").equals(before), len(log.filter(target="kw")), state.warnings) == (True, 24, [])
