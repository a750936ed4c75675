from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from rulloss.data import simulation
from rulloss.evaluation import changes, courses, distribution
from rulloss.evaluation.comparisons import between_losses
from rulloss.evaluation.recommendations import recommend
from rulloss.evaluation.shapes import shape_of
from rulloss.evaluation.trials import Trial, summary
from rulloss.losses.loss import find_loss
from rulloss.scoring.metrics import METRICS, Score
from tests.helpers import analysed, plan_of


def arm(level, statuses=("ok",) * 5, seed=0):
    random = np.random.default_rng(seed)
    units = [level + random.normal(0, 0.2, 50) for _ in statuses]
    scored = [
        {"rmse": Score(each.mean(), each)} if status in ("ok", "collapsed") else {}
        for each, status in zip(units, statuses, strict=True)
    ]
    return {
        i: Trial("", i, status, s, {k: v.value for k, v in s.items()})
        for i, (status, s) in enumerate(zip(statuses, scored, strict=True))
    }


def judged(arms, simple=None):
    rows = between_losses(arms, "mse", [METRICS["rmse"]], 0.02, False)
    return {row["loss"]: row for row in rows}, recommend(arms, "mse", METRICS["rmse"], rows, simple or {}, True)


def test_a_broken_run_makes_its_loss_unstable_however_good_the_others():
    lucky = arm(5, ["ok"] * 4 + ["diverged"], 1)
    rows, advice = judged({"mse": arm(10), "lucky": lucky, "good": arm(9, seed=2), "alike": arm(10, seed=3)})
    assert {loss: row["verdict"] for loss, row in rows.items()} == {
        "lucky": "unstable",
        "good": "better",
        "alike": "same",
    }
    assert rows["lucky"]["note"] == "1 of 5 runs diverged or collapsed"
    assert np.isnan(summary(lucky)["rmse_mean"])
    assert advice["loss"] == "good"


def test_nothing_is_decided_against_an_unstable_baseline():
    rows, advice = judged({"mse": arm(10, ["ok"] * 4 + ["collapsed"]), "good": arm(5, seed=1)})
    assert rows["good"]["verdict"] == "undecided"
    assert "mse broke" in advice["advice"]


def test_a_failed_run_only_takes_its_seed_out_of_the_pairing():
    rows, _ = judged({"mse": arm(10), "good": arm(9, ["failed"] + ["ok"] * 4, 1)})
    assert (rows["good"]["verdict"], rows["good"]["seeds"]) == ("better", 4)


def test_the_baseline_is_recommended_when_nothing_beats_it_and_a_winning_simple_baseline_is_said_first():
    _, advice = judged({"mse": arm(10), "bad": arm(11, seed=1)}, {"ridge": 8.0, "constant": 30.0})
    assert advice["loss"] == "mse"
    assert advice["advice"].startswith("The ridge baseline wins")


def test_on_noise_no_loss_is_recommended():
    series = simulation.series("wind", 0, hours=4000)
    noise = replace(series, rows=series.rows.with_columns(pl.col("target").shuffle(0)))
    [advice, _] = analysed(plan_of(noise, losses=["mse", "mae"], settings={"epochs": 5}))["recommendations"]
    assert advice["loss"] is None
    assert "no skill to compare" in advice["advice"]


def test_variants_are_compared_like_losses():
    tables = analysed(
        plan_of(simulation.fleet(), seeds="0-3", settings={"learning_rate": [0.02, 0.002], "epochs": 8, "blocks": 3})
    )
    [row] = [row for row in tables["comparisons"] if row["metric"] == "rmse"]
    assert (row["factor"], row["variant"], row["baseline"], row["verdict"]) == (
        "learning_rate",
        "learning_rate=0.002",
        "learning_rate=0.02",
        "worse",
    )


@pytest.mark.parametrize("skew", [0.9, -0.9])
def test_the_predicted_lean_and_the_measured_bias_agree_in_sign(skew):
    tables = analysed(
        plan_of(simulation.series("wind", skew, hours=12_000), losses=["mae", "huber", "cauchy"], seeds="0-1")
    )
    for row in tables["leans"]:
        assert np.sign(row["lean"]) == np.sign(row["bias"]) == -np.sign(skew)


def test_the_stress_map_finds_failures_and_survivors_and_says_why():
    stress = {"rate_factors": [1, 1e6], "outliers": [0.2], "epoch_share": 0.25}
    tables = analysed(plan_of(simulation.fleet(), losses=["mse", "mae"], stress=stress, settings={"blocks": 3}))
    broken = {(cell["loss"], cell["variant"]) for cell in tables["stress_cells"] if cell["broken"]}
    assert {
        ("mse", "outliers=0.2,outlier_sides=1"),
        ("mse", "rate_factor=1000000"),
        ("mae", "rate_factor=1000000"),
    } <= broken
    assert not {("mae", "outliers=0.2,outlier_sides=2"), ("mse", "stress=none")} & broken
    for row in tables["stability"]:
        assert row["broken_share"] == sum(loss == row["loss"] for loss, _ in broken) / 6
        assert (row["grade"], row["rate_broken_share"]) == ("poor", 0.5)
    assert all(row["broke_at_epoch"] and row["cause"] for row in tables["results"] if row["status"] != "ok")


def epochs(**columns):
    calm = {
        "rmse": 10,
        "gradient_peak": 2,
        "gradient_median": 1,
        "zero_gradient_share": 0,
        "worst_gradient_share": 0.05,
    }
    return {name: np.broadcast_to(np.array(value, float), 5) for name, value in (calm | columns).items()}


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"gradient_peak": [2, 2, 2, 5e4, 2]}, "exploding gradients (a peak of 5e+04"),
        ({"zero_gradient_share": [0, 0, 0, 1, 1]}, "dead gradients (100%"),
        ({"worst_gradient_share": [0, 0, 0.9, 0, 0]}, "a few samples dominating"),
        ({}, "no sign"),
    ],
)
def test_a_collapse_is_dated_and_explained(columns, cause):
    got = courses.breakdown(epochs(loss=[9, 5, 4, 30, 30], **columns), "collapsed", loss_over_constant=3.0)
    assert got["broke_at_epoch"] == 4
    assert got["cause"].startswith(cause)


def test_the_course_of_a_run_matches_a_hand_calculation():
    course = epochs(loss=[9, 4, 7, 3, 3], rmse=[30, 12, 10.4, 10.2, 10], bias=[9, 9, 1, 1, 4])
    assert courses.statistics([course]) == pytest.approx(
        {"spikes": 1, "epochs_to_converge": 3, "bias_swing": np.sqrt(2)}
    )


def test_shapes_of_mse_and_mae_are_the_published_ones():
    mse, mae, weighted = (
        pl.DataFrame(shape_of(find_loss(name), 1, 0, 125, 125)) for name in ("mse", "mae", "linear_weighted")
    )
    error = mse["error"].to_numpy()
    assert (
        pytest.approx(np.stack([error**2, 2 * error, 0 * error + 2]))
        == mse.select("contribution", "slope", "curvature").to_numpy().T * 300
    )
    assert (
        pytest.approx(np.stack([abs(error), np.sign(error.round(9)), 0 * error]))
        == mae.select("contribution", "slope", "curvature").to_numpy().T * 300
    )
    assert weighted["weight"].to_numpy() == pytest.approx(2 - weighted["rul"].to_numpy() / 125)


def test_a_distribution_matches_scipy_and_two_gaussians_find_two_humps():
    random = np.random.default_rng(0)
    values = np.concatenate([random.normal(350, 30, 30_000), random.normal(550, 60, 10_000)])
    got = distribution.described(values)
    assert (got["skewness"], got["excess_kurtosis"]) == pytest.approx((stats.skew(values), stats.kurtosis(values)))
    truth = 0.75 * stats.norm.pdf(got["bin_centres"], 350, 30) + 0.25 * stats.norm.pdf(got["bin_centres"], 550, 60)
    assert got["two_gaussians"] == pytest.approx(truth, abs=3e-4)


def test_changes_name_the_data_the_verdicts_and_the_metrics():
    def night(content, rows, rmse, verdict):
        keys = {"dataset": "pumps", "variant": "default", "loss": "mae"}
        return {
            "study_datasets": [{"dataset": "pumps", "content": content, "rows": rows}],
            "summary": [keys | {"rmse_mean": rmse}],
            "comparisons": [keys | {"factor": "loss", "baseline": "mse", "metric": "rmse", "verdict": verdict}],
        }

    before = night("a", 10, 5.0, "undecided")
    assert changes.since(before, before) == []
    assert [row["change"] for row in changes.since(before, night("b", 12, 4.0, "better"))] == [
        "the data used has changed: 10 rows became 12",
        "mae against mse on rmse went from undecided to better",
        "RMSE of mae went from 5.00 to 4.00",
    ]
