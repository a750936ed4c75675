import numpy as np
import pytest

from rulloss.data import simulation
from rulloss.evaluation.claims import Evidence, judge
from rulloss.records import Trial
from rulloss.scoring.metrics import Score
from rulloss.status import Status
from rulloss.study.definition import Claim, published_claims
from tests.helpers import analysed, plan_of, small_fleet

LOWER = Claim(id="X", statement="", datasets=["fleet"], loss="mae", against="mse", percent=[10, 18])


def planted(plan, level, noise=0.1, status=lambda planned: "ok"):
    """Trials whose RMSE is `level(planned)`, under noise."""
    random, trials = np.random.default_rng(0), {}
    for planned in plan.runs:
        units = random.normal(0, noise, 50)
        units += level(planned) - units.mean()
        run, scores = planned.run, {"rmse": Score(units.mean(), units)}
        trial = Trial(loss=run.loss.label, seed=run.seed, status=Status(status(planned)), scores=scores)
        trials.setdefault(planned.group, {}).setdefault(trial.loss, {})[trial.seed] = trial
    return Evidence(trials, [])


@pytest.mark.parametrize(
    ("rmse", "noise", "verdict"),
    [(8.7, 0.1, "holds"), (9.6, 0.1, "weaker"), (10, 0.1, "fails"), (11, 0.1, "fails"), (9.5, 20, "undecided")],
)
def test_planted_effects_give_each_verdict(rmse, noise, verdict):
    plan = plan_of(small_fleet(), losses=["mse", "mae"], seeds="0-4")
    [row] = judge([LOWER], planted(plan, lambda each: rmse if each.run.loss.label == "mae" else 10, noise))
    assert (row.verdict, row.measured) == (verdict, pytest.approx(10 * (rmse - 10), abs=1e-6))
    assert row.low < row.measured < row.high
    assert row.setting.startswith("causal, width 16")


def test_two_seeds_decide_nothing_and_a_missing_loss_gives_no_row():
    [row] = judge(
        [LOWER],
        planted(plan_of(small_fleet(), losses=["mse", "mae"], seeds="0-1"), lambda each: len(each.run.loss.label)),
    )
    assert row.verdict == "undecided"
    assert judge([LOWER], planted(plan_of(small_fleet(), seeds="0-4"), lambda _: 10)) == []


def test_a_claim_about_a_setting_compares_the_variant_with_its_reference():
    plan = plan_of(small_fleet(), seeds="0-4", parts=[{}, {"settings": {"aids": False}}])
    claim = Claim(id="X", statement="", datasets=["fleet"], change={"aids": False}, reverse=True, percent=[10])
    [row] = judge([claim], planted(plan, lambda each: 8 if each.group.settings["aids"] else 10))
    assert (row.variant, row.verdict, row.measured) == ("aids=false", "holds", pytest.approx(-20))


@pytest.mark.parametrize(
    ("levels", "verdict"), [((9, 10, 11), "holds"), ((9, 11, 10), "fails"), ((9, 10, 10), "undecided")]
)
def test_a_ranking_needs_every_adjacent_pair(levels, verdict):
    order = ["huber", "mse", "mae"]
    evidence = planted(
        plan_of(small_fleet(), losses=order, seeds="0-4"), lambda each: levels[order.index(each.run.loss.label)]
    )
    assert (
        judge([Claim(id="X", statement="", datasets=["fleet"], measure="ranking", order=order)], evidence)[0].verdict
        == verdict
    )


@pytest.mark.parametrize(("broken_seed", "verdict"), [(1, "holds"), (None, "fails")])
def test_one_broken_run_shows_that_a_loss_breaks(broken_seed, verdict):
    evidence = planted(
        plan_of(small_fleet(), seeds="0-2"),
        lambda _: 10,
        status=lambda each: "collapsed" if each.run.seed == broken_seed else "ok",
    )
    assert (
        judge([Claim(id="X", statement="", datasets=["fleet"], measure="breaks", loss="mse")], evidence)[0].verdict
        == verdict
    )


def test_claims_on_a_stress_map():
    plan = plan_of(small_fleet(), losses=["mse", "mae"], seeds="0-2", stress={})
    evidence = planted(plan, lambda each: 30 if each.run.loss.label == "mse" and each.group.variant.stressed else 10)
    claims = [
        Claim(id=each, statement="", datasets=["fleet"], measure=each, loss="mae", against="mse")
        for each in ("outlier_rise", "broken_share")
    ]
    assert [(row.verdict, row.measured) for row in judge(claims, evidence)] == [
        ("holds", pytest.approx(-20)),
        ("holds", pytest.approx(-100 * 13 / 14)),
    ]


def test_claims_on_a_distribution():
    evidence = planted(plan_of(simulation.series("wind", 1.0, hours=5000)), lambda _: 10)
    claims = [
        Claim(id=each, statement="", datasets=["wind"], measure=each, direction="higher")
        for each in ("skewness", "equal_masses")
    ]
    assert [row.verdict for row in judge(claims, evidence)] == ["holds", "fails"]


def test_a_claim_about_real_data_is_never_judged_on_simulated_data():
    """Promise 7."""
    own = LOWER.model_dump() | {"datasets": []}
    tables = analysed(
        small_fleet(),
        losses=["mse", "mae", "linear_weighted"],
        settings={"epochs": 1},
        claims=[own, LOWER.model_dump() | {"id": "Y"}],
    )
    assert [row["claim"] for row in tables["claims"]] == ["Y"]


def test_every_published_claim_is_stated():
    assert [claim.id for claim in published_claims()] == [f"A{n}" for n in range(1, 12)] + [
        f"B{n}" for n in range(1, 9)
    ]


def test_a_claim_is_judged_on_the_test_set_and_beside_that_on_all_units():
    claims = [LOWER.model_dump(), LOWER.model_dump() | {"id": "Y", "metric": "nasa_score"}]
    tables = analysed(small_fleet(), losses=["mse", "mae"], seeds="0-2", claims=claims, settings={"epochs": 5})
    (mse, mae), (of_rmse, of_score) = tables["summary"], tables["claims"]
    assert of_rmse["measured"] == pytest.approx(100 * (mae["rmse_mean"] / mse["rmse_mean"] - 1))
    assert of_rmse["cv_measured"] == pytest.approx(100 * (mae["cv_rmse_mean"] / mse["cv_rmse_mean"] - 1))
    assert of_rmse["cv_low"] < of_rmse["cv_measured"] < of_rmse["cv_high"]
    assert of_rmse["setting"].endswith("the mean of 5 fits")
    assert (of_score["verdict"], of_score["low"], of_score["cv_low"] is None) == ("undecided", None, False)
    assert "3,000 test units" in of_score["note"]
