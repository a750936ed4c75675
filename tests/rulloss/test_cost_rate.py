"""What a model saves: the cost of replacing units by its prediction."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.data.sequences import Cells, Lives, positions_in
from rulloss.errors import UserError
from rulloss.evaluation.pairing import Paired
from rulloss.scoring import replacement
from rulloss.scoring.costs import find_metric
from rulloss.storage import datasets, studies
from tests.helpers import blocks, executed, fleet_table, plan_of, printed, query, small_fleet
from tests.reference import DOCS


def lives_of(ends, fits=None, failed=True, cap=10.0):
    """Each has a step at every age from 0 to its end."""
    lengths, cell = np.array(ends) + 1, np.arange(len(ends))
    age = positions_in(lengths) * 1.0
    rul = np.repeat(np.where(failed, ends, np.nan), lengths) - age
    cells = Cells(cell, cell if fits is None else fits, np.full(len(ends), "train"))
    return Lives(np.arange(len(age)), age, rul, lengths, np.zeros(len(ends)), cell, cells, cap)


def rate(label, lives, prediction):
    return find_metric(label).function(lives, lives.lowest_so_far(np.array(prediction, float)))


THREE = lives_of([4, 6, 5])
PREDICTED = [*(9, 5, 2, 4, 0), *(9, 9, 8, 7, 4, 3, 1), *(9, 3, 6, 6, 5, 5)]


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        # The alarms come at the ages 2, 5 and 1.
        ("threshold=3", (1 + 1 + 1) / (2 + 5 + 1)),
        # A step later, the second unit has just failed.
        ("threshold=3,lead=1", (1 + 10 + 1) / (3 + 6 + 2)),
        # The second's alarm comes as it fails, and the third has none.
        ("threshold=2,failure=4", (1 + 4 + 4) / (2 + 6 + 5)),
    ],
)
def test_the_cost_rate_of_three_units_is_that_worked_out_by_hand(parameters, expected):
    assert rate(f"cost_rate:{parameters}", THREE, PREDICTED).value == pytest.approx(expected)


def test_so_are_those_without_a_model():
    assert replacement.priced(THREE, replacement.never(THREE), 10).value == pytest.approx(30 / 15)
    assert replacement.priced(THREE, replacement.perfectly(THREE), 10).value == pytest.approx(3 / 15)
    by_age = replacement.priced(THREE, replacement.by_age(THREE), 10)
    assert (by_age.cost / by_age.time)[by_age.rules == 4.5] == pytest.approx([(10 + 1 + 1) / (4 + 4.5 + 4.5)])


def test_an_unfinished_life_adds_its_time_and_any_needless_replacement():
    lives = lives_of([4, 6, 5], failed=[True, False, False])
    assert rate("cost_rate:threshold=2", lives, PREDICTED).value == pytest.approx((1 + 1 + 0) / (2 + 6 + 5))
    late = replace(lives, entry=np.array([0.0, 0, 0]) + 100, age=lives.age + 100)
    assert rate("cost_rate:threshold=2", late, PREDICTED).value == pytest.approx(2 / 13)


@pytest.mark.parametrize("seed", range(10))
def test_each_threshold_costs_what_playing_the_lives_step_by_step_does(seed):
    random = np.random.default_rng(seed)
    ends, lead = random.integers(1, 30, 12), int(random.integers(3))
    lives = lives_of(ends)
    prediction = (lives.rul + random.normal(0, 3, len(lives.rul))).clip(0, 10).round(1)
    score = rate(f"cost_rate:failure=7,lead={lead}", lives, prediction)
    for place in random.integers(len(score.rules), size=20):
        cost = time = 0
        for end, own in zip(ends, np.split(prediction, np.cumsum(ends + 1)[:-1]), strict=True):
            alarm = next((age for age, value in enumerate(own) if value <= score.rules[place]), end)
            cost, time = cost + (1 if alarm + lead < end else 7), time + min(alarm + lead, end)
        assert (score.cost[place], score.time[place]) == (cost, time)


def test_a_unit_has_no_say_in_its_own_threshold():
    lives = lives_of([20] * 4)
    prediction = np.minimum(lives.rul + np.repeat([0, 0, 0, 6], 21), 10)
    score = rate("cost_rate", lives, prediction)
    # A threshold of 7 would save them all, but the three exact units never ask for that.
    assert (score.cost / score.time)[score.rules == 7] == pytest.approx([4 / (3 * 13 + 19)])
    assert score.failed_share == 1 / 4


def test_early_failures_beside_late_ones_do_not_blur_the_best_age():
    lives = lives_of([30 + n % 5 for n in range(20)] + [75 + n % 10 for n in range(20)], np.arange(40) // 2 % 5)
    assert replacement.priced(lives, replacement.by_age(lives), 10).value == pytest.approx(1 / 29.5, rel=0.1)


def test_equally_good_models_seldom_differ_though_most_samples_lack_the_unit_that_fails():
    random, alarms, metric = np.random.default_rng(0), [], find_metric("cost_rate")
    for _ in range(80):
        ends = random.integers(60, 120, 40)
        deals = [lives_of(ends, random.permutation(40) % 5, cap=50.0) for _ in range(3)]
        matrices = []
        for _ in range(2):
            bias = random.normal(0, 2, 40) + 15 * (random.random(40) < 0.02)
            guesses = [(e.rul + np.repeat(bias + random.normal(0, 0.5, 40), ends + 1)).clip(0, 50) for e in deals]
            scores = [metric.function(e, e.lowest_so_far(own)) for e, own in zip(deals, guesses, strict=True)]
            matrices.append(np.stack([each.units for each in scores]))
        both = Paired(matrices, [each.cells for each in deals], False, least_error=scores[0].least_error)
        alarms.append(both.difference().p < 0.05)
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize("label", ["cost_rate:failure=0.5", "cost_rate:lead=-1", "cost_rate:fail=3"])
def test_costs_that_make_no_sense_are_refused(label):
    with pytest.raises(UserError, match=r"must be|Did you mean 'failure'"):
        find_metric(label)


def test_with_one_fit_a_cost_rate_says_what_it_needs():
    assert "folds=5" in plan_of(small_fleet(), metrics=["rmse", "cost_rate"], settings={"folds": 1}).notes[0]
    with pytest.raises(UserError, match="folds=5"):
        plan_of(small_fleet(), metrics=["cost_rate"], settings={"folds": 1})


def test_a_study_gives_verdicts_and_a_rule_that_its_saved_model_follows(store, tmp_path, capsys):
    pumps, metric = fleet_table(30), "cost_rate:failure=5,lead=2"
    rulloss.ingest("fleet", pumps, name="pumps", unit="pump", time="hour", rul="rul", target_unit="h", store=store.root)
    study = {"losses": ["mse", "mae"], "seeds": "0-2", "metrics": [metric], "settings": {"epochs": 30}}
    dataset = datasets.load(store, "pumps")
    first, again = (executed(store, dataset, **study).study_id for _ in range(2))
    policies = studies.table(store, first, "policies")
    assert policies.drop("study_id").equals(studies.table(store, again, "policies").drop("study_id"))
    rates = dict(policies.select(pl.coalesce("loss", "policy"), "cost_rate").rows())
    assert rates["perfect"] == pytest.approx(30 / pumps.group_by("pump").agg(pl.col("hour").max())["hour"].sum())
    assert (
        rates["perfect"]
        < rates["mse"]
        < rates["fixed age"]
        < rates["run to failure"]
        == pytest.approx(5 * rates["perfect"])
    )
    [(value, verdict)] = query(store, f"SELECT DISTINCT value, verdict FROM comparisons WHERE metric = '{metric}'")
    assert (value, verdict is None) == (pytest.approx(rates["mae"]), False)

    [documented] = (each for each in blocks(DOCS / "sql.md", "sql") if "FROM policies" in each)
    assert [row[2] for row in query(store, documented)][::4] == ["perfect", "run to failure"]

    executed(store, dataset, **study | {"metrics": ["rmse"], "losses": ["mse"]})
    model, own = rulloss.load(rulloss.load("pumps", store=store.root).save(tmp_path / "m")), policies.row(0, named=True)
    assert own["saving"] == pytest.approx(100 * (1 - rates["mse"] / rates["fixed age"]))
    words = f"Replace 2 h after the prediction falls to {own['threshold']:g} h: {own['saving']:.0f}% cheaper than the"
    assert (model.threshold, model.rule[: len(words)]) == (own["threshold"], words)
    new = fleet_table(2, seed=5).filter(pl.col("rul") >= pl.when(pump="P-00").then(1).otherwise(30))
    assert model.predict(new)["due"].to_list() == [True, False]
    new.write_csv(tmp_path / "new.csv")
    assert words in " ".join(printed(capsys, store, "predict", "pumps", tmp_path / "new.csv").err.split())
    printed(capsys, store, "report", first)
    page = (store.report(first) / "report.html").read_text()
    assert all(
        each in page for each in (words, "(run to failure)", "(fixed age)", "(perfect)", "cost-against-threshold")
    )


def test_a_nights_new_model_has_a_threshold_too(store):
    executed(store, small_fleet(), metrics=["cost_rate:failure=4"], settings={"epochs": 20})
    night = executed(store, small_fleet(17), refresh=True, settings={"epochs": 20}).study_id
    assert set(studies.table(store, night, "policies")["metric"]) == {"cost_rate:failure=4"}
