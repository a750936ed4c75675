"""Series that leave their range, short ones, inputs known in advance, and many series at once."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import torch

import rulloss
from rulloss.data.sequences import Answers
from rulloss.errors import UserError
from rulloss.scoring.costs import find_metric
from rulloss.storage import datasets
from tests.helpers import executed, plan_of, query, result_of

pytestmark = pytest.mark.filterwarnings("ignore:The .* baseline beats")
DAY = np.arange(900)
WEEKLY = np.sin(2 * np.pi * DAY / 7)


def daily(values, **inputs):
    when = pl.Series(np.datetime64("2020-01-01") + np.arange(len(values)))
    return pl.DataFrame({"when": when, "y": values, **inputs}).fill_nan(None)


def ingested(store, table, **options):
    rulloss.ingest("series", table, name="x", time="when", target="y", store=store.root, **options)
    return datasets.load(store, "x")


def trained(store, table, study=None, **options):
    """Its model, and its test RMSE beside those of the simple baselines."""
    study_id = executed(store, ingested(store, table, **options), **{"settings": {"folds": 1}} | (study or {})).study_id
    of_study = f"WHERE study_id = '{study_id}'"
    errors = query(
        store, f"SELECT loss, rmse FROM results {of_study} UNION SELECT baseline, rmse FROM baselines {of_study}"
    )
    return rulloss.load("x", store=store.root), dict(errors)


def noise(seed=0, size=900):
    return np.random.default_rng(seed).normal(size=size)


@pytest.mark.parametrize(
    ("values", "most"),
    [
        (0.1 * DAY + 5 * WEEKLY + noise(), 1.3),
        (500 - 0.4 * DAY + 5 * WEEKLY + noise(), 1.3),
        (100 + np.cumsum(noise()), 1.1),
        # The jump alone, which nothing could foresee, gives 40 / sqrt(180) = 3.
        (50 + 5 * WEEKLY + noise() + 40 * (DAY > 780), 6),
    ],
    ids=["rising", "falling", "random walk", "level shift"],
)
def test_a_series_may_leave_its_range(store, values, most):
    """The noise has an SD of 1."""
    model, errors = trained(store, table := daily(values))
    assert max(errors["mse"], errors["ridge"]) < most
    for last in (850, 899):
        assert model.predict(table[:last])["prediction"][0] == pytest.approx(values[last], abs=4)


def test_a_season_that_grows_with_the_level(store):
    values = np.exp(DAY / 250) * (10 + 3 * WEEKLY + 0.3 * noise())
    errors = trained(store, daily(values))[1]
    assert errors["mse"] < 1.4 * np.sqrt(np.mean((0.3 * np.exp(DAY[720:] / 250)) ** 2))


def test_a_hundred_values_are_enough_for_verdicts(store):
    study = {"losses": ["mse", "mae"], "seeds": "0-2", "settings": {}}
    errors = trained(store, daily((20 + 0.2 * DAY + 5 * WEEKLY + 0.5 * noise())[:100]), study)[1]
    assert errors["mse"] < errors["persistence"] / 2
    assert query(store, "SELECT count(p_adjusted) FROM comparisons") == [(2,)]


def test_predict_gives_the_stored_predictions_and_a_loss_sees_the_true_level(store):
    seen = []

    @rulloss.loss
    def nosy(prediction, target):
        seen.append(float(target.median()))
        return (prediction - target).square()

    model, _ = trained(store, table := daily(1000 + 0.1 * DAY + noise()), {"losses": ["nosy"]})
    # But for the first three steps, where the stored run had not read those before the test period.
    stored = rulloss.sql("FROM predictions ORDER BY step", store=store.root)[3:]
    both = stored.join(model.predict(table, every_step=True), left_on="timestamp", right_on="time")
    assert (len(both), both["prediction"].to_list()) == (177, pytest.approx(both["prediction_right"], abs=1e-3))
    assert np.median(seen) == pytest.approx(1031, abs=15)


PROMO = (np.random.default_rng(1).random(900) < 0.3) * 1.0
SALES = daily(50 + 20 * PROMO + noise(), promo=PROMO, wind=noise(2))


def blanked(table, rows):
    return table.with_columns(pl.when(pl.row_index() < len(table) - rows).then(pl.col("y", "wind")))


def test_a_known_input_is_read_at_the_targets_time_and_the_blank_rows_are_forecast(store):
    model, errors = trained(store, blanked(SALES, 3), known="promo", lead=3)
    assert max(errors["mse"], errors["ridge"]) < 1.3
    for rows in (1, 3):
        forecast = model.predict(blanked(SALES, rows))
        assert forecast["time"].dt.date().equals(SALES["when"].tail(rows))
        assert forecast["prediction"].to_list() == pytest.approx(SALES["y"].tail(rows), abs=4)
    with pytest.warns(RuntimeWarning, match="2 blank rows got no forecast"):
        assert len(model.predict(blanked(SALES, 5))) == 3
    with pytest.raises(UserError, match="Add up to 3 rows at the end, with a blank target and with promo"):
        model.predict(SALES)


def test_without_known_inputs_the_blank_rows_are_forecast_too(store):
    model, errors = trained(store, SALES.with_columns(pl.col("y") + 9 * WEEKLY), lead=2)
    assert errors["mse"] > 8
    assert model.predict(blanked(SALES, 2))["time"].dt.date().equals(SALES["when"].tail(2))
    assert model.predict(blanked(SALES, 2)).equals(model.predict(SALES[:-2]))


def panel(count=6, size=400, seed=0):
    """Each series is ten times as large as the one before."""
    parts = (
        daily(
            10.0**n * (20 + 0.02 * DAY + 4 * WEEKLY + 5 * PROMO + noise(seed + n))[:size],
            promo=PROMO[:size],
            wind=noise(9)[:size],
        )
        for n in range(count)
    )
    return pl.concat(each.with_columns(shop=pl.lit(f"S{n}")) for n, each in enumerate(parts))


@pytest.mark.parametrize(("table", "options"), [(SALES, {}), (panel(3, 900), {"id": "shop"})], ids=["one", "many"])
def test_nothing_else_is_read_from_the_future(store, table, options):
    """Promise 1. With a lead of 3, day 800's target and wind first count for day 803, and its promotion for itself."""

    def predictions(*columns):
        later = pl.col("when") >= datetime(2020, 1, 1) + timedelta(800)
        changed = table.with_columns(pl.when(later).then(pl.col(c) * 0.5 + 1).otherwise(c).alias(c) for c in columns)
        planned = plan_of(ingested(store, changed, known="promo", lead=3, **options), settings={"epochs": 2}).runs[0]
        return planned.group.prepared.cv(0).step, result_of(planned).cv_prediction

    steps, plain = predictions()
    assert [steps[predictions(*c)[1] != plain].min() for c in (["y", "wind"], ["promo"])] == [803, 800]


def test_known_inputs_that_add_up_to_the_target_are_refused(store):
    table = SALES.with_columns(online=pl.col("y") * noise(3), instore=pl.col("y") * (1 - noise(3)))
    assert "online" in ingested(store, table).shape.inputs
    with pytest.raises(UserError, match="--exclude instore,online"):
        ingested(store, table, known="online,instore,promo")


def test_many_series_share_a_model_and_each_has_its_own_scale(store, tmp_path):
    model, _ = trained(store, panel(), {"settings": {}}, id="shop", known="promo")
    errors = dict(query(store, "SELECT unit, sqrt(avg((prediction - truth) ^ 2)) FROM predictions GROUP BY ALL"))
    assert all(errors[f"S{n}"] < 1.35 * 10**n for n in range(6))
    assert ("mase",) in query(store, "SELECT metric FROM recommendations")
    # New series, one of them far larger than any, from a saved model that holds no id.
    new = panel(8, seed=50).filter(pl.col("shop").is_in(["S0", "S7"])).with_columns("new " + pl.col("shop"))
    new = new.rename({"literal": "name"}).drop("shop").rename({"name": "shop"})
    forecasts = rulloss.load(model.save(tmp_path / "model")).predict(new, every_step=True)
    both = forecasts.join(
        new.with_columns(time=pl.col("when").cast(pl.Datetime)), left_on=["unit", "time"], right_on=["shop", "time"]
    )
    covered = (
        both.filter(pl.col("time") > datetime(2020, 3, 1))
        .group_by("unit")
        .agg(pl.col("y").is_between("low", "high").mean())
    )
    assert covered["y"].to_list() == pytest.approx([0.9, 0.9], abs=0.07)
    assert "S3" not in (tmp_path / "model/model.json").read_text()


def test_copies_of_a_series_are_no_further_evidence(store):
    """Their errors move together, so the interval may not shrink as it would for independent ones."""

    def width(table):
        planned = plan_of(ingested(store, table, id="shop"), settings={"epochs": 1}).runs[0]
        answers = planned.group.prepared.cv(0)
        scores = find_metric("mase").function(answers, answers.baselines["persistence"]).units
        return scores.std() / np.sqrt(len(scores))

    def shops(seeds):
        return pl.concat(daily(50 + noise(seed)).with_columns(shop=n) for n, seed in enumerate(seeds))

    assert width(shops([0] * 16)) == pytest.approx(width(shops([0, 0])), rel=1e-6)
    assert width(shops(range(16))) < width(shops([0] * 16)) / 2.5


def test_series_of_other_periods_all_train_and_those_that_overlap_are_split_at_one_time(store):
    spans = {"a": (0, 300), "b": (100, 280), "c": (500, 900)}
    table = pl.concat(daily(50 + noise())[start:end].with_columns(shop=pl.lit(n)) for n, (start, end) in spans.items())
    ingested(store, table, id="shop")
    starts = "SELECT unit, min(timestamp)::DATE - DATE '2020-01-01' FROM records WHERE split = 'test' GROUP BY ALL"
    assert dict(query(store, starts)) == {"a": 240, "b": 240, "c": 820}


def test_test_from_sets_the_test_period_and_mase_is_as_by_hand(store):
    values = 50 + 5 * WEEKLY + noise()
    trained(store, daily(values), test_from="2022-01-01")
    stored = rulloss.sql("FROM predictions ORDER BY step", store=store.root)
    assert (stored["timestamp"][0], len(stored)) == (datetime(2022, 1, 1), 900 - 731)
    by_hand = (stored["prediction"] - stored["truth"]).abs().mean() / np.abs(values[8:731] - values[1:724]).mean()
    assert query(store, "SELECT mase FROM results") == [(pytest.approx(by_hand),)]
    for wrong in ("2030-01-01", "soon", "17"):
        with pytest.raises(UserError, match="--test-from takes a time after 2020-01-01"):
            ingested(store, daily(values), test_from=wrong)


def test_event_scores_are_those_of_the_table_of_hits_and_misses():
    truth, said = np.repeat([[-60.0, -50, -70, 0, 0], [-55, -50, -10, -80, 0]], [2, 1, 1, 2, 6], 1)
    answers = Answers(("series",), 1, None, np.arange(4), np.arange(12) // 3, np.arange(12), truth, np.ones(12))
    scores = [find_metric(f"{name}:below=-50").function(answers, said).value for name in ("pod", "far", "tss")]
    assert scores == pytest.approx([3 / 4, 2 / 5, 3 / 4 - 2 / 8])
    assert find_metric("pod:above=-20").function(answers, said).value == pytest.approx(6 / 8)
    for label in ("pod", "pod:below=x", "far:above=1,below=0"):
        with pytest.raises(UserError, match="needs one threshold"):
            find_metric(label)


def test_tail_weighted_weighs_the_true_levels_beyond_its_threshold(store):
    target = torch.tensor([-60.0, -50, 0, 30])
    assert rulloss.losses.tail_weighted(target + 2, target, below=-50, above=30, weight=3).tolist() == [12, 12, 4, 12]
    # The noise is ±10 about 1,000. With a weight of 5 on the upper half, the best constant is 1,006.7.
    table = daily(1000 + 10 * np.sign(noise()) + 0.1 * noise(1) + 3 * WEEKLY)
    losses = ["mse", "tail_weighted:above=1000", "tail_weighted"]
    executed(store, ingested(store, table), losses=losses, metrics=["rmse", "pod:above=1000"], settings={"folds": 1})
    bias = dict(query(store, "SELECT loss, bias FROM results"))
    assert bias["tail_weighted:above=1000"] - bias["mse"] == pytest.approx(6.7, abs=2)
    low, high = np.quantile(table["y"][1:630], [0.05, 0.95], method="nearest")
    assert f"tail_weighted:above={high:.12g},below={low:.12g}" in bias


def test_the_floor_goes_once_a_series_has_been_negative(store):
    model, errors = trained(store, table := daily(85 - 0.2 * DAY[:500] + 0.3 * noise()[:500]))
    forecast = model.predict(table).row(0, named=True)
    assert (errors["mse"] < 0.5, forecast["prediction"]) == (True, pytest.approx(-15, abs=1))
    assert forecast["low"] < forecast["prediction"] < forecast["high"] < 0


def test_a_blank_among_holidays_is_an_ordinary_day_and_one_among_numbers_is_asked_about(store):
    table = SALES.with_columns(promo=pl.when(pl.col("promo") > 0).then(pl.lit("sale")), cut=pl.when(promo=1).then(20))
    model, errors = trained(store, table, known="promo")
    assert errors["mse"] < 1.3
    assert model.predict(blanked(table, 1))["prediction"][0] == pytest.approx(table["y"][-1], abs=4)
    with pytest.raises(UserError, match="If blank means none, fill it with 0"):
        ingested(store, table, known="cut")


def test_leading_blanks_are_in_no_period_and_a_file_of_another_step_is_refused(store):
    values = 50 + 5 * WEEKLY + noise()
    model, errors = trained(store, daily(np.where(DAY < 700, np.nan, values)))
    assert errors["mse"] < 1.5
    with pytest.raises(UserError, match="longer step"):
        model.predict(daily(values)[::7])
    with pytest.warns(RuntimeWarning, match="1 blank row got no forecast"):
        assert len(model.predict(pl.concat([daily(values)[:800], blanked(SALES, 1).tail(1).select("when", "y")]))) == 1


def test_one_of_many_series_that_is_new_or_has_ended_stops_no_other(store):
    model, _ = trained(store, table := panel(3), id="shop", known="promo")
    s0, s1, s2 = table.partition_by("shop")
    with pytest.warns(RuntimeWarning, match="1 of the series, such as 'S1', got no forecast"):
        got = model.predict(pl.concat([blanked(s0, 1), s1[:300], blanked(s2[-2:], 1)]))
    assert (got["unit"].to_list(), got["low"].is_null().to_list()) == (["S0", "S2"], [False, True])
    with pytest.raises(UserError, match="scale of their own"):
        plan_of(datasets.load(store, "x"), losses=["tail_weighted:above=5"])
