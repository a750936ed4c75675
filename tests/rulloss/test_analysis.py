import math
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy import stats

from rulloss.data import simulation
from rulloss.evaluation import changes, courses, distribution
from rulloss.evaluation.comparisons import between_losses
from rulloss.evaluation.recommendations import Choice, recommend
from rulloss.evaluation.shapes import shape_of
from rulloss.evaluation.stability import stress_tables
from rulloss.evaluation.trials import summary
from rulloss.losses.loss import find_loss
from rulloss.records import Trial
from rulloss.scoring.metrics import METRICS, Score
from rulloss.status import Status
from tests.helpers import analysed, plan_of, small_fleet


def arm(level, statuses=("ok",) * 5, seed=0):
    random = np.random.default_rng(seed)
    units = [level + random.normal(0, 0.2, 50) for _ in statuses]
    scored = [
        {"rmse": Score(each.mean(), each)} if status in ("ok", "collapsed") else {}
        for each, status in zip(units, statuses, strict=True)
    ]
    return {
        i: Trial(loss="", seed=i, status=Status(status), scores=s)
        for i, (status, s) in enumerate(zip(statuses, scored, strict=True))
    }


def judged(arms, simple=None):
    rows = between_losses(arms, "mse", [METRICS["rmse"]], 0.02, False)
    figures = {name: {"rmse": value} for name, value in (simple or {}).items()}
    return {row.loss: row for row in rows}, recommend(Choice(arms, "mse", [], rows, simple=figures), METRICS["rmse"])


def test_a_broken_run_makes_its_loss_unstable_however_good_the_others():
    lucky = arm(5, ["ok"] * 4 + ["diverged"], 1)
    rows, advice = judged({"mse": arm(10), "lucky": lucky, "good": arm(9, seed=2), "alike": arm(10, seed=3)})
    assert {loss: row.verdict for loss, row in rows.items()} == {
        "lucky": "unstable",
        "good": "better",
        "alike": "same",
    }
    assert rows["lucky"].note == "1 of 5 runs diverged or collapsed"
    assert np.isnan(summary("lucky", lucky).means["rmse_mean"])
    assert advice.loss == "good"


def test_nothing_is_decided_against_an_unstable_baseline():
    rows, advice = judged({"mse": arm(10, ["ok"] * 4 + ["collapsed"]), "good": arm(5, seed=1)})
    assert rows["good"].verdict == "undecided"
    assert "mse broke" in advice.advice


def test_a_failed_run_only_takes_its_seed_out_of_the_pairing():
    rows, _ = judged({"mse": arm(10), "good": arm(9, ["failed"] + ["ok"] * 4, 1)})
    assert (rows["good"].verdict, rows["good"].seeds) == ("better", 4)


def test_the_baseline_is_recommended_when_nothing_beats_it_and_a_winning_simple_baseline_is_said_first():
    _, advice = judged({"mse": arm(10), "bad": arm(11, seed=1)}, {"ridge": 8.0, "constant": 30.0})
    assert advice.loss == "mse"
    assert advice.advice.startswith("The ridge baseline wins")


def test_on_noise_no_loss_is_recommended():
    series = simulation.series("wind", 0, hours=4000)
    noise = replace(series, rows=series.rows.with_columns(pl.col("target").shuffle(0)))
    [advice, _] = analysed(noise, losses=["mse", "mae"], settings={"epochs": 5})["recommendations"]
    assert advice["loss"] is None
    assert "no skill to compare" in advice["advice"]


def test_variants_are_compared_like_losses():
    tables = analysed(
        simulation.fleet(), seeds="0-3", settings={"learning_rate": [0.02, 0.002], "epochs": 8, "blocks": 3}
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
    tables = analysed(simulation.series("wind", skew, hours=12_000), losses=["mae", "huber", "cauchy"], seeds="0-1")
    for row in tables["leans"]:
        assert np.sign(row["lean"]) == np.sign(row["bias"]) == -np.sign(skew)


def test_the_stress_map_finds_failures_and_survivors_and_says_why():
    stress = {"rate_factors": [1, 1e6], "outliers": [0.2], "epoch_share": 0.25}
    tables = analysed(simulation.fleet(), losses=["mse", "mae"], stress=stress, settings={"blocks": 3})
    broken = {(cell["loss"], cell["variant"]) for cell in tables["stress_cells"] if cell["broken"]}
    assert {
        ("mse", "outliers=0.2,outlier_sides=1"),
        ("mse", "rate_factor=1000000"),
        ("mae", "rate_factor=1000000"),
    } <= broken
    assert not {("mae", "outliers=0.2,outlier_sides=2"), ("mse", "stress=none")} & broken
    assert [row["grade"] for row in tables["stability"]] == ["poor", "poor"]
    assert all(row["broke_at_epoch"] and row["cause"] for row in tables["results"] if row["status"] != "ok")


def test_a_grade_counts_the_cells_in_which_any_seed_broke_or_degraded():
    plan = plan_of(small_fleet(), losses=["mse", "mae", "huber"], seeds="0-1", stress={})
    # Of 14 cells, 8 are of the rate (the unstressed one too) and 6 of outliers. Unstressed, every RMSE is 10.
    planted = {
        ("mse", "rate_factor=30", 1): ("diverged", math.nan),
        ("mse", "rate_factor=30,clip=inf", 0): ("collapsed", 12),
        ("mse", "rate_factor=10", 0): ("ok", 15.1),
        ("mse", "outliers=0.1,outlier_sides=1", 0): ("ok", 30),
        ("mse", "outliers=0.1,outlier_sides=2", 1): ("ok", 30),
        ("mae", "rate_factor=30", 0): ("ok", 16),
        ("mae", "rate_factor=30", 1): ("ok", 16),
        ("mae", "rate_factor=10", 0): ("ok", 14.9),
        **{("huber", f"outliers={share},outlier_sides=1", 0): ("ok", 20) for share in (0.02, 0.05, 0.1)},
    }
    trials = {}
    for each in plan.runs:
        loss, seed = each.run.loss.label, each.run.seed
        status, rmse = planted.get((loss, each.group.variant.name, seed), ("ok", 10))
        trial = Trial(loss=loss, seed=seed, status=Status(status), figures={"rmse": rmse})
        trials.setdefault(each.group, {}).setdefault(loss, {})[seed] = trial
    assert [
        (row.grade, row.broken_share, row.rate_broken_share, row.outlier_broken_share, row.diverged, row.collapsed)
        for row in stress_tables(trials)[1]
    ] == [("poor", 5 / 14, 3 / 8, 2 / 6, 1, 1), ("excellent", 1 / 14, 1 / 8, 0, 0, 0), ("good", 3 / 14, 0, 3 / 6, 0, 0)]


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
    assert (got[0], got[1][: len(cause)]) == (4, cause)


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
    assert (got.skewness, got.excess_kurtosis) == pytest.approx((stats.skew(values), stats.kurtosis(values)))
    truth = 0.75 * stats.norm.pdf(got.bin_centres, 350, 30) + 0.25 * stats.norm.pdf(got.bin_centres, 550, 60)
    assert got.two_gaussians == pytest.approx(truth, abs=3e-4)


def test_changes_name_the_data_the_verdicts_and_the_metrics():
    def night(content, rows, rmse, verdict):
        keys = {"dataset": "pumps", "variant": "default", "loss": "mae"}
        return {
            "study_datasets": pl.DataFrame([{"dataset": "pumps", "content": content, "rows": rows}]),
            "summary": pl.DataFrame([keys | {"rmse_mean": rmse}]),
            "comparisons": pl.DataFrame(
                [keys | {"factor": "loss", "baseline": "mse", "metric": "rmse", "verdict": verdict}]
            ),
        }

    before = night("rows:a", 10, 5.0, "undecided")
    assert changes.since(before, before) == []
    assert [row.change for row in changes.since(before, night("rows:b", 12, 4.0, "better"))] == [
        "the data used has changed: 10 rows became 12",
        "mae against mse on rmse went from undecided to better",
        "RMSE of mae went from 5.00 to 4.00",
    ]
    revised = night("rows:b", 10, 5.0, "undecided")
    assert [row.change for row in changes.since(before, revised)] == ["the data used has changed: values were revised"]
    # The first release hashed something else, which says nothing about the rows.
    assert changes.since(night("0a1b", 10, 5.0, "undecided"), revised) == []
