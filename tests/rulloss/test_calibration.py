"""Calibrated quantiles and their scores, on errors whose distribution is known."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import integrate, signal, stats

import rulloss
from rulloss.data.dataset import Dataset, Request, Shape
from rulloss.data.sequences import Answers
from rulloss.data.series_grid import recent_changes
from rulloss.engine.intervals import Unsupported
from rulloss.scoring import assessment
from rulloss.scoring.assessment import LEVELS, assess, held_out_quantiles
from rulloss.scoring.calibration import Forecasts, calibrate
from rulloss.storage import studies
from tests.helpers import executed, new_rows, plan_of, query, small_fleet


def answers_of(truth, unit, cap=None, **more):
    names = np.arange(unit.max() + 1).astype(str)
    return Answers((), 1.0, cap, names, unit, np.arange(len(unit)), truth, np.ones(len(unit)), **more)


def covered(answers, forecasts):
    with np.errstate(all="ignore"):
        found = held_out_quantiles(answers, forecasts)
    return found.steps, assessment.coverage(found.values, answers.truth[found.steps]), found.values


@pytest.mark.parametrize("truth", [-1.5, 0.0, 0.7, 4.0])
def test_crps_is_the_integral_that_defines_it(truth):
    family = stats.gamma(5, -2, 0.5)
    below, above = (
        integrate.quad(lambda x: family.cdf(x) ** 2, -9, truth),
        integrate.quad(lambda x: family.sf(x) ** 2, truth, 30),
    )
    assert assessment.crps(family.ppf(LEVELS)[None], np.array([truth])) == pytest.approx(
        [below[0] + above[0]], rel=0.02
    )


def test_the_interval_score_and_coverage_are_those_worked_out_by_hand():
    quantiles, truth = np.tile(np.linspace(10, 28, 19), (4, 1)), np.array([9.0, 10, 20, 30])
    assert assessment.interval_score(quantiles, truth) == pytest.approx([18 + 20, 18, 18, 18 + 40])
    assert assessment.coverage(quantiles, truth).tolist() == [False, True, True, False]


@pytest.mark.parametrize("seed", range(3))
def test_a_points_errors_give_back_a_spread_that_grows_with_it_and_a_skew(seed):
    random = np.random.default_rng(seed)
    point, noise = random.uniform(10, 100, 60_000), stats.gamma(4, -2, 0.5)
    answers = answers_of(point * (1 + 0.1 * noise.rvs(len(point), random)), np.arange(len(point)) // 30)
    steps, inside, values = covered(answers, Forecasts(point))
    assert np.abs(values / (point[steps, None] * (1 + 0.1 * noise.ppf(LEVELS))) - 1).mean() < 0.01
    own = assess(answers, point, held_out_quantiles(answers, Forecasts(point)))
    assert (own.below, own.by_tenth) == (pytest.approx(LEVELS, abs=0.015), pytest.approx([0.9] * 10, abs=0.035))
    assert own.sums[0].tolist() == pytest.approx([30] * 2000)
    assert own.sums[3].sum() / len(point) == pytest.approx(inside.mean())


def test_a_distribution_keeps_its_own_widths_and_a_cap_is_no_value():
    random = np.random.default_rng(0)
    middle, sd = random.uniform(80, 140, 20_000), random.choice([2.0, 15], 20_000)
    answers = answers_of(np.minimum(random.normal(middle, sd), 125), np.arange(len(sd)) // 20, cap=125)
    # It is twice too sure of itself.
    knots = stats.norm(middle[:, None], sd[:, None] / 2).ppf([0.05, 0.5, 0.95])
    _, _, values = covered(answers, Forecasts(np.minimum(middle, 125), knots))
    assert np.abs(values - np.minimum(stats.norm(middle[:, None], sd[:, None]).ppf(LEVELS), 125)).mean() < 0.4


@pytest.mark.parametrize("units", [8, 14, 60])
def test_few_units_that_each_err_in_their_own_way_still_get_their_share(units):
    random, shares, unit = np.random.default_rng(units), [], np.repeat(np.arange(units), 20)
    for _ in range(150):
        truth = random.normal(size=units)[unit] + random.normal(0, 0.3, len(unit))
        calibration = calibrate(Forecasts(0 * truth), truth, np.ones(len(unit)), unit, None)
        [ends] = calibration.quantiles(Forecasts(np.zeros(1)), np.array([0.05, 0.95]), None, None)
        shares.append(np.diff(stats.norm(0, np.hypot(1, 0.3)).cdf(ends)))
    assert np.mean(shares) == pytest.approx(0.9, abs=0.03)


def series_with_spells(seed=0, steps=20_000):
    random = np.random.default_rng(seed)
    size = np.exp(signal.lfilter([0.12], [1, -0.99], random.normal(size=steps))) * np.where(
        np.arange(steps) < 9000, 5, 1
    )
    truth = signal.lfilter([1], [1, -0.9], size * random.normal(size=steps))
    changes = recent_changes(pl.DataFrame({"target": truth}), 1)
    answers = answers_of(truth, np.arange(steps) // 100, neighbours=True, lead=1, changes=changes)
    return answers, Forecasts(0.9 * np.append(0, truth[:-1]), None, changes), size


def test_a_series_interval_holds_in_its_storms_and_after_they_end():
    answers, forecasts, size = series_with_spells()
    steps, inside, _ = covered(answers, forecasts)
    assert inside[size[steps] > np.quantile(size, 0.95)].mean() > 0.8
    assert [inside[steps < 9000].mean(), inside[steps > 10_000].mean()] == pytest.approx([0.9, 0.9], abs=0.02)


def test_no_step_is_calibrated_on_its_own_unit_or_a_later_time():
    answers, forecasts, _ = series_with_spells(steps=3000)
    steps, _, values = covered(answers, forecasts)
    later = replace(answers, truth=np.where(np.arange(3000) >= 1500, 99, answers.truth))
    assert np.array_equal(covered(later, forecasts)[2][steps < 1800], values[steps < 1800])
    fleet, plain = answers_of(answers.truth, answers.unit), Forecasts(forecasts.point)
    changed = (
        covered(replace(fleet, truth=np.where(fleet.unit == 3, 99, fleet.truth)), plain)[2] != covered(fleet, plain)[2]
    )
    assert (changed[fleet.unit == 3].any(), changed[fleet.unit == 4].any()) == (False, True)
    grid = pl.DataFrame({"target": answers.truth})
    assert np.array_equal(
        recent_changes(grid, 5)[:1505], recent_changes(pl.DataFrame({"target": later.truth}), 5)[:1505], equal_nan=True
    )


def known_noise(units=300):
    """A unit shows its expected life and how sure that is, and nothing of its luck. So RUL is normal."""
    random, parts = np.random.default_rng(0), []
    for unit in range(units):
        mean, sd = random.uniform(120, 180), [5.0, 15.0][unit % 2]
        columns = {"split": "train" if unit < 200 else "test", "unit": str(unit), "time": np.arange(40.0)}
        known = {"input:mean": mean, "input:sd": sd, "target": random.normal(mean, sd) - np.arange(40)}
        parts.append(pl.DataFrame(columns | known))
    return Dataset(
        "known", "records", "fleet", pl.concat(parts), Request("simulated"), "", "", Shape(("mean", "sd"), cap=250)
    )


@pytest.mark.parametrize("loss", ["gaussian", "quantiles"])
def test_a_fleet_with_known_noise_gets_its_spread_and_quantiles_back(store, loss):
    dataset = known_noise()
    study = {"losses": ["mse", loss], "metrics": ["crps"], "settings": {"epochs": 20, "jitter": 0}}
    crps = studies.results(store, executed(store, dataset, **study).study_id).sort(pl.col("loss") == loss)["cv_crps"]
    found = rulloss.sql(f"FROM quantiles JOIN results USING (run_id) WHERE loss = '{loss}'", store=store.root)
    found = found.join(dataset.rows.with_columns(step=pl.col("time").cast(int) + 1), ["unit", "step"])
    for (sd,), own in found.group_by("input:sd"):
        assert ((own["q95"] - own["q05"]) / (2 * 1.645)).mean() == pytest.approx(sd, rel=0.25)
        for name, level in (("q10", 0.1), ("q50", 0.5), ("q75", 0.75)):
            true = stats.norm(own["input:mean"] - own["time"], sd).ppf(level)
            assert np.abs(own[name].to_numpy() - true).mean() < 0.4 * sd
    # That of a normal distribution is its SD over the root of pi.
    assert crps[0] > crps[1] == pytest.approx(10 / np.sqrt(np.pi), rel=0.12)


def test_a_point_loss_and_the_baselines_get_verdicts_on_crps_and_the_same_from_the_store(store):
    study = {"losses": ["mse", "gaussian"], "seeds": "0-2", "metrics": ["crps", "interval_score", "coverage"]}
    first, again = (executed(store, small_fleet(), **study, settings={"epochs": 10}).study_id for _ in range(2))
    for view in ("comparisons", "calibration", "baselines"):
        assert (
            studies.table(store, first, view)
            .drop("study_id")
            .equals(studies.table(store, again, view).drop("study_id"))
        )
    judged = dict(studies.table(store, first, "comparisons").select("metric", pl.col("verdict").is_not_null()).rows())
    assert judged == {"crps": True, "interval_score": True, "coverage": False, "bias": False}
    assert studies.table(store, first, "baselines")["cv_crps"].is_not_null().all()
    by_rows = """SELECT avg(share), any_value(coverage) FROM (
        SELECT run_id, avg((truth BETWEEN q05 AND q95)::INT) AS share FROM quantiles GROUP BY run_id, unit
    ) JOIN results USING (run_id) GROUP BY run_id"""
    shares, stored = zip(*query(store, by_rows), strict=True)
    assert shares == pytest.approx(stored, abs=0.002)


def test_a_level_that_the_units_cannot_support_is_said_so(store, recwarn):
    fleet = small_fleet(12)
    assert "has 12 units to calibrate on" in plan_of(fleet, metrics=["crps"]).notes[0]
    run_id = studies.results(store, executed(store, fleet, settings={"epochs": 10}).study_id)["run_id"][0]
    model = rulloss.load(run_id, store=store.root)
    model.predict(new_rows(fleet), level=0.8)
    assert not [each for each in recwarn if each.category is Unsupported]
    with pytest.warns(Unsupported, match="90% interval needs 19 held-out units, and this model has 12"):
        model.predict(new_rows(fleet))


@pytest.mark.parametrize("share", [0.03, 0.08, 0.3, 0.8])
def test_an_interval_of_counts_reaches_down_to_their_many_zeros(share):
    random = np.random.default_rng(0)
    truth = (random.random(3000) < share) * random.poisson(4, 3000) * 1.0
    changes = recent_changes(pl.DataFrame({"target": truth}), 1)
    answers = answers_of(truth, np.arange(3000) // 30, neighbours=True, lead=1, changes=changes, floor=0.0)
    _, inside, values = covered(answers, Forecasts(4 * share * random.lognormal(0, 0.2, 3000), None, changes))
    assert inside.mean() >= 0.89
    assert (values[:, 0] == 0).mean() > 0.97
