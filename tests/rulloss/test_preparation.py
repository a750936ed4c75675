"""Promise 1: no leak."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats

from benchmarks.censoring import censored_at_random
from rulloss.data import simulation
from rulloss.data.dataset import Conventions, Request
from rulloss.data.fleet import FleetLayout, prepare_fleet, steps_of
from rulloss.data.fleet_folds import Fleet, FleetOptions, find_regimes, fit_scaler, inputs_of, median_life
from rulloss.data.sequences import Preparing, positions_in
from rulloss.data.series import prepare_series
from rulloss.errors import UserError
from rulloss.evaluation.results import score_all
from rulloss.losses.loss import LOSSES
from rulloss.storage.sources.source import SOURCES, Reading, read_source
from tests.helpers import plan_of, result_of, small_fleet


def changed(dataset, where, columns):
    return replace(
        dataset,
        rows=dataset.rows.with_columns(pl.when(where).then(pl.col(c) * 3 + 7).otherwise(c).alias(c) for c in columns),
    )


def same_weights(one, other):
    return all(torch.equal(one.weights[name], other.weights[name]) for name in one.weights)


def test_a_fleets_test_data_decides_nothing_even_with_tuning():
    fleet = small_fleet()
    other = changed(fleet, pl.col("split") == "test", ["target", "input:sensor_1", "input:sensor_2"])
    plans = [plan_of(each, settings={"epochs": 4, "tune": 3, "keep": "best"}) for each in (fleet, other)]
    one, two = (result_of(plan.runs[0]) for plan in plans)
    assert len(one.fits) == 5
    assert all(map(same_weights, one.fits, two.fits))
    assert (one.preparations, one.candidates) == (two.preparations, two.candidates)
    assert plans[0].runs[0].run_id != plans[1].runs[0].run_id


def test_a_series_test_period_decides_nothing():
    series = simulation.series("wind", 0.5, hours=4000)
    other = changed(series, pl.int_range(pl.len()) >= 3200, ["target", "input:density"])
    one, two = (result_of(plan_of(each, settings={"epochs": 4}).runs[0]) for each in (series, other))
    assert len(one.fits) == 5
    assert all(map(same_weights, one.fits, two.fits))
    assert not np.array_equal(one.prediction, two.prediction)


def test_each_origin_of_a_series_learns_from_its_own_past_alone():
    """Scaler, scale, ridge penalty and epoch. The third origin is tested from step 2200."""
    series = simulation.series("wind", 0.5, hours=4000)
    other = changed(series, pl.int_range(pl.len()) >= 2200, ["target", "input:density"])
    plans = [plan_of(each, losses=["huber"], settings={"epochs": 4}) for each in (series, other)]
    one, two = (result_of(plan.runs[0]) for plan in plans)
    assert list(map(same_weights, one.fits, two.fits)) == [True, True, True, False, False]
    assert one.preparations[:3] == two.preparations[:3]
    before, after = (plan.runs[0].group.prepared.cv(0) for plan in plans)
    early = before.step < 2200
    assert np.array_equal(before.baselines["ridge"][early], after.baselines["ridge"][early])
    assert np.array_equal(one.cv_prediction[early], two.cv_prediction[early])


@pytest.mark.parametrize("model", ["causal", "lstm", "amnl"])
def test_a_prediction_does_not_change_with_later_steps(model):
    fleet = small_fleet(units=6)
    other = changed(fleet, (pl.col("split") == "test") & (pl.col("time") > 20), ["input:sensor_1"])
    plans = [plan_of(each, settings={"epochs": 1, "model": model}) for each in (fleet, other)]
    one, two = (result_of(plan.runs[0]).prediction for plan in plans)
    early = plans[0].runs[0].group.prepared.answers.step <= 20
    assert one[early] == pytest.approx(two[early], abs=1e-4)
    assert one[~early] != pytest.approx(two[~early], abs=1e-4)


@pytest.mark.parametrize("lead", [1, 24, 640, 700])
def test_a_forecast_uses_nothing_after_its_origin(lead):
    series = simulation.series("wind", 0.5, hours=6000)
    other = changed(series, pl.int_range(pl.len()) > 5000, ["target", "input:density"])
    one, two = (prepare_series(each, Preparing(lead=lead)) for each in (series, other))
    known = one.answers.step - lead <= 5000
    inputs = [each.problem.fold(0).test.inputs for each in (one, two)]
    assert np.array_equal(inputs[0][known], inputs[1][known])
    assert not np.array_equal(inputs[0][~known][0], inputs[1][~known][0])
    for name, values in one.answers.baselines.items():
        assert np.array_equal(values[known], two.answers.baselines[name][known])


def test_a_series_is_split_by_the_time_of_its_target():
    series = simulation.series("wind", 0, hours=1000)
    counting = replace(series, rows=series.rows.with_columns(target=pl.int_range(pl.len()) * 1.0))
    prepared = prepare_series(counting, Preparing(lead=24))
    fold = prepared.problem.fold(0)
    assert fold.train.target.tolist() == list(range(24, 700))
    assert fold.validation.target.tolist() == list(range(700, 800))
    assert prepared.answers.truth.tolist() == list(range(800, 1000))
    assert np.isnan(fold.test.target).all()
    assert (prepared.answers.baselines["persistence"] == prepared.answers.truth - 24).all()
    assert (prepared.answers.baselines["recurrence"] == prepared.answers.truth - 648).all()


def test_folds_and_holdouts_keep_units_whole_and_score_each_once():
    # A unit is known by its length, so that the parts can be told apart from outside.
    rows = pl.concat(
        pl.DataFrame(
            {
                "split": "train",
                "unit": str(n),
                "time": np.arange(n) * 1.0,
                "target": np.arange(n)[::-1] * 1.0,
                "input:x": np.sin(np.arange(n)),
            }
        )
        for n in range(50, 70)
    )
    fleet = small_fleet()
    prepared = prepare_fleet(
        replace(fleet, rows=rows, shape=replace(fleet.shape, inputs=("x",))), Preparing(holdout=0.25)
    )
    folds = [prepared.problem.fold(index) for index in range(5)]
    for fold in folds:
        assert sorted([*fold.train.lengths, *fold.validation.lengths, *fold.test.lengths]) == list(range(50, 70))
        assert len(fold.validation.lengths) == 4
    assert [str(n) for fold in folds for n in fold.test.lengths] == prepared.answers.names.tolist()
    assert len(set(prepared.answers.names)) == 20


def test_inputs_are_drift_baseline_and_age():
    values = np.arange(40, dtype=np.float32)[:, None]
    fleet = Fleet(values, np.arange(40.0), np.arange(40.0)[::-1], np.array([40]), np.ones(1, int))
    drift, baseline, age = inputs_of(fleet, fit_scaler(fleet, FleetOptions(20))).T
    assert baseline[[0, 2, 29, 39]] * values.std() + 19.5 == pytest.approx([0, 1, 14.5, 14.5], abs=1e-4)
    assert drift[[0, 2, 39]] * values.std() == pytest.approx([0, 1, 24.5], abs=1e-4)
    assert age[39] == 3


def test_with_a_stride_each_drift_is_the_mean_of_that_many_steps_of_its_own_unit():
    values = np.random.default_rng(0).normal(size=(9, 1)).astype(np.float32)
    fleet = Fleet(values, np.arange(9.0), np.arange(9.0)[::-1], np.array([5, 4]), np.ones(2, int))
    plain, strided = (inputs_of(fleet, fit_scaler(fleet, FleetOptions(20, stride=each))) for each in (1, 3))
    for step, sources in {0: [0, 0, 0], 4: [2, 3, 4], 5: [5, 5, 5], 6: [5, 5, 6], 8: [6, 7, 8]}.items():
        assert strided[step, 0] == pytest.approx(plain[sources, 0].mean(), abs=1e-6)
    assert np.array_equal(strided[:, 1:], plain[:, 1:])


def test_long_units_are_averaged_and_labelled_at_the_last_row_and_gaps_are_filled_within_a_unit():
    rows = pl.DataFrame(
        {
            "unit": list("aaabb"),
            "time": [10.0, 11, 13, 0, 1],
            "target": [3.0, 2, 0, 1, 0],
            "input:x": [1.0, 3, None, None, 8],
        }
    )
    fleet, steps = steps_of(rows, FleetLayout({"x": []}, 2, 1.0))
    assert (fleet.values.ravel().tolist(), fleet.age.tolist(), fleet.rul.tolist()) == ([2, 3, 8], [1, 3, 1], [2, 0, 0])
    assert (fleet.lengths.tolist(), steps.rows()) == ([2, 1], [("a", 11, 2), ("a", 13, 3), ("b", 1, 2)])


def test_the_median_life_is_kaplan_meiers():
    random = np.random.default_rng(0)
    lives, failed = random.gamma(9, 20, 200), random.random(200) < 0.6
    curve = stats.ecdf(stats.CensoredData.right_censored(lives, ~failed)).sf
    assert median_life(0 * lives, lives, np.where(failed, 0, np.nan)) == curve.quantiles[curve.probabilities <= 0.5][0]


@pytest.mark.parametrize("switching", [True, False])
def test_regimes_are_found_only_where_a_column_moves_the_others(switching):
    random, lengths = np.random.default_rng(0), np.full(10, 100)
    wear, load = positions_in(lengths) / 100, random.choice([0, 10, 25], 1000)
    sensors = wear[:, None] + random.normal(0, 0.1, (1000, 4)) + switching * load[:, None]
    # A coarse sensor also has a few levels, and so has a load that moves nothing.
    values = np.column_stack([(4 * wear + random.normal(0, 0.3, 1000)).round(), load, sensors])
    column, regimes = find_regimes(Fleet(values, wear, wear, lengths, np.ones_like(lengths)))
    assert (column, regimes) == ((1, [0, 10, 25]) if switching else (0, [0]))


def test_a_fleet_in_hours_or_in_seconds_trains_to_the_same_model():
    hours = small_fleet()
    seconds = replace(
        hours,
        rows=hours.rows.with_columns(pl.col("time", "target") * 3600),
        shape=replace(hours.shape, cap=125 * 3600.0),
    )
    plans = [plan_of(each, losses=list(LOSSES), settings={"epochs": 2}) for each in (hours, seconds)]
    for one, other in zip(plans[0].runs, plans[1].runs, strict=True):
        assert result_of(one).prediction * 3600 == pytest.approx(result_of(other).prediction, rel=1e-6)


def test_censoring_most_of_fd001_leaves_a_bias_within_two_cycles(real_data, store):

    [nasa] = read_source(Request("cmapss", str(real_data), subset="FD001"), Reading(store))
    own = replace(SOURCES["cmapss"].for_study(nasa, "FD001"), conventions=Conventions())
    censored = censored_at_random(own, 0.68)
    assert censored.rows.filter(pl.col("target").is_null())["unit"].n_unique() == 68
    plan = plan_of(censored, seeds="0-2")
    answers = plan.runs[0].group.prepared.answers
    assert (
        abs(np.mean([score_all(answers, result_of(run).prediction, None, {})["bias"].value for run in plan.runs])) <= 2
    )


def test_labels_for_censored_units_beat_masking_them():
    dataset = censored_at_random(small_fleet(units=40), 0.7)
    [planned] = plan_of(dataset).runs
    prepared = planned.group.prepared

    def masked_fold(*which):
        fold = prepared.problem.make(*which)
        return replace(fold, train=replace(fold.train, at_least=None))

    masked = replace(prepared, problem=replace(prepared.problem, key="masked", make=masked_fold))
    ours, theirs = (
        np.mean(
            result_of(replace(planned, group=replace(planned.group, prepared=each))).prediction - each.answers.truth
        )
        for each in (prepared, masked)
    )
    assert abs(ours) < abs(theirs)


def test_a_lead_longer_than_the_training_period_is_refused():
    with pytest.raises(UserError, match="too few values in its training period"):
        prepare_series(simulation.series("wind", 0, hours=500), Preparing(lead=400))
