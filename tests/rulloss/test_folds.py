"""Scoring every unit: the deals of a fleet, the origins of a series, and the figures that come of them."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.data import simulation
from tests.helpers import analysed, executed, plan_of, query, small_fleet


def prepared(dataset, **settings):
    return plan_of(dataset, settings=settings).runs[0].group.prepared


def without_test_units(dataset):
    return replace(dataset, rows=dataset.rows.filter(split="train"))


@pytest.mark.parametrize("seed", range(8))
def test_each_seed_scores_every_training_unit_once_and_every_test_unit_by_each_fit(seed):
    # A unit is known by its length, so that the parts can be told apart from outside. Odd ones have not failed.
    rows = pl.concat(
        pl.DataFrame({"split": "train" if n < 70 else "test", "unit": str(n), "time": np.arange(n) * 1.0}).with_columns(
            pl.when(n % 2 == 0 or n >= 70).then(n - 1 - pl.col("time")).alias("target"),
            pl.col("time").sin().alias("input:x"),
        )
        for n in range(50, 74)
    )
    fleet = small_fleet()
    ready = prepared(replace(fleet, rows=rows, shape=replace(fleet.shape, inputs=("x",))))
    folds = [ready.problem.fold(index, seed) for index in range(5)]
    held = [sorted(set(fold.test.lengths) - {70, 71, 72, 73}) for fold in folds]
    assert sorted(np.concatenate(held)) == list(range(50, 70))
    for fold, own in zip(folds, held, strict=True):
        failed = [length for length in own if length % 2 == 0]
        assert (len(failed), len(fold.train.lengths), fold.test.lengths[-4:].tolist()) == (2, 16, [70, 71, 72, 73])
        assert not set(fold.train.lengths) & set(fold.test.lengths)
        assert np.isnan(fold.test.target).all()
    assert ready.cv(seed).names.tolist() == [
        str(n) for fold in folds for n in fold.test.lengths if n % 2 == 0 or n >= 70
    ]
    assert ready.cv(seed).names.tolist() != ready.cv(seed + 1).names.tolist()


def test_five_origins_score_the_last_seventy_percent_and_the_last_is_the_given_split():
    series = simulation.series("wind", 0, hours=2000)
    counting = replace(series, rows=series.rows.with_columns(target=pl.int_range(pl.len()) * 1.0))
    rolling, given = prepared(counting), prepared(counting, folds=1)
    assert rolling.cv(0).truth.tolist() == list(range(600, 2000))
    assert [each[0] for each in rolling.tested(0)] == [600, 850, 1100, 1350, 1600]
    for index, tested in enumerate(rolling.tested(0)):
        fold = rolling.problem.fold(index)
        assert [*fold.train.target, *fold.validation.target] == list(range(24, tested[0]))
    last, only = rolling.problem.fold(4), given.problem.fold(0)
    assert np.array_equal(last.train.inputs, only.train.inputs)
    assert (last.preparation, last.scale) == (only.preparation, only.scale)
    assert rolling.answers.truth.tolist() == given.answers.truth.tolist() == list(range(1600, 2000))


@pytest.mark.parametrize(
    ("dataset", "study", "folds"),
    [
        (small_fleet(), {}, 5),
        (small_fleet(), {"settings": {"folds": 3}}, 3),
        (small_fleet(), {"settings": {"folds": 1}}, 1),
        (small_fleet(), {"settings": {"model": "lstm"}}, 1),
        (small_fleet(), {"settings": {"model": "lstm", "folds": 5}}, 5),
        (small_fleet(), {"stress": {}}, 1),
        (small_fleet(units=3), {}, 1),
        (without_test_units(small_fleet()), {"settings": {"folds": 1}}, 5),
        (without_test_units(small_fleet()), {"settings": {"model": "lstm"}}, 5),
        (simulation.series("wind", 0, hours=2000), {}, 5),
        (simulation.series("wind", 0, hours=2000), {"settings": {"lead": 600}}, 4),
    ],
)
def test_the_number_of_fits(dataset, study, folds):
    group = plan_of(dataset, **study).runs[0].group
    assert group.settings["folds"] == group.prepared.problem.folds == folds


def test_fits_that_the_data_cannot_give_are_left_out_with_a_note():
    assert plan_of(small_fleet(units=6), seeds="0-2", settings={"folds": 10}).notes == [
        "fleet has enough data for 6 of the 10 fits of a run."
    ]
    series = simulation.series("wind", 0, hours=2000)
    in_gap = pl.int_range(pl.len()).is_between(480, 900)
    plan = plan_of(replace(series, rows=series.rows.with_columns(pl.when(~in_gap).then("target"))), seeds="0-2")
    assert plan.notes == ["wind has enough data for 3 of the 5 fits of a run."]
    assert [each[0] for each in plan.runs[0].group.prepared.tested(0)] == [1100, 1350, 1600]
    with pytest.raises(rulloss.UserError, match="from 1 to 20"):
        plan_of(series, settings={"folds": 21})


def test_a_fleets_stored_figures_follow_from_its_stored_predictions(store):
    fleet = small_fleet()
    executed(store, fleet, settings={"epochs": 5})
    [(rmse, cv_rmse, cv_mae, folds, averaged)] = query(
        store, "SELECT rmse, cv_rmse, cv_mae, folds, fits_averaged FROM results"
    )
    assert (folds, averaged) == (5, 5)
    near = fleet.rows.filter(pl.col("target") <= 150).group_by("split", "unit").len()
    counted = "SELECT split, unit, count(DISTINCT step), count(DISTINCT fold) FROM cv_predictions GROUP BY ALL"
    assert sorted(query(store, counted)) == sorted((s, u, n, 5 if s == "test" else 1) for s, u, n in near.rows())
    # Every step of a unit counts once, however many fits predicted it.
    errors = "avg((prediction - truth) ^ 2) s, avg(abs(prediction - truth)) a"
    by_step = f"SELECT {errors} FROM cv_predictions GROUP BY split, unit, step"
    assert query(store, f"SELECT sqrt(avg(s)), avg(a) FROM ({by_step})")[0] == pytest.approx((cv_rmse, cv_mae))
    of_fits = "SELECT unit, step, avg(prediction) mean FROM cv_predictions WHERE split = 'test' GROUP BY ALL"
    assert (
        query(store, f"SELECT max(abs(mean - prediction)) FROM ({of_fits}) JOIN predictions USING (unit, step)")[0][0]
        < 1e-9
    )
    by_unit = "SELECT avg((prediction - truth) ^ 2) s FROM predictions GROUP BY unit"
    assert query(store, f"SELECT sqrt(avg(s)) FROM ({by_unit})")[0][0] == pytest.approx(rmse)


def test_a_series_test_figures_are_its_last_origins(store):
    executed(store, simulation.series("wind", 0, hours=2000), settings={"epochs": 3})
    errors = "sqrt(avg((prediction - truth) ^ 2))"
    [expected] = query(
        store, f"SELECT {errors}, (SELECT {errors} FROM cv_predictions), 1 FROM cv_predictions WHERE fold = 4"
    )
    assert query(store, "SELECT rmse, cv_rmse, fits_averaged FROM results")[0] == pytest.approx(expected)


def test_a_run_that_is_reused_gives_the_verdicts_that_it_gave_when_trained(store):
    for _ in range(2):
        executed(store, small_fleet(), losses=["mse", "mae"], seeds="0-2", settings={"epochs": 3})
    assert query(store, "SELECT trained FROM studies ORDER BY study_id") == [(6,), (0,)]
    assert query(store, "SELECT count(*) FROM (SELECT DISTINCT * EXCLUDE study_id FROM comparisons)") == [(4,)]


def test_verdicts_rest_on_all_units_unless_a_side_has_other_folds():
    tables = analysed(small_fleet(), losses=["mse", "mae"], seeds="0-2", settings={"epochs": 3, "folds": [5, 1]})
    means = {(row["variant"], row["loss"]): row for row in tables["summary"]}
    rows = {
        (r["variant"], r["factor"]): r for r in tables["comparisons"] if (r["loss"], r["metric"]) == ("mae", "rmse")
    }
    assert {key: row["scoring"] for key, row in rows.items()} == {
        ("folds=5", "loss"): "cross",
        ("folds=1", "loss"): "test",
        ("folds=1", "folds"): "test",
    }
    assert rows["folds=5", "loss"]["value"] == pytest.approx(means["folds=5", "mae"]["cv_rmse_mean"])
    assert rows["folds=1", "folds"]["baseline_value"] == pytest.approx(means["folds=5", "mae"]["rmse_mean"])
    assert "one fit against the mean of 5 fits" in rows["folds=1", "folds"]["note"]
    assert means["folds=1", "mae"]["cv_rmse_mean"] is None
