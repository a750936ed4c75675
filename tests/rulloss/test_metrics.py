import math

import numpy as np
import pytest

from rulloss.data.sequences import Answers
from rulloss.scoring.costs import find_metric
from rulloss.scoring.metrics import METRICS


def answers(unit, truth, weight=None, kind="fleet", scale=1.0, scopes=(), **more):
    unit, truth = np.array(unit), np.array(truth, float)
    weight = np.isfinite(truth) * 1.0 if weight is None else np.array(weight, float)
    return Answers((kind, *scopes), scale, None, np.unique(unit), unit, np.arange(len(unit)), truth, weight, **more)


# Two engines, scored at their last cycles, where the errors are +10 and -13.
FLEET = answers([0, 0, 0, 1, 1], [125, 60, 10, 70, 30], [0, 0, 1, 0, 1], uncapped=np.array([150, 60, 10, 70, 30.0]))
FLEET_PREDICTION = np.array([105, 65, 20, 70, 17.0])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("rmse", math.sqrt(269 / 2)),
        ("mae", 11.5),
        ("bias", -1.5),
        ("nasa_score", 2 * (math.e - 1)),
        ("late_share", 0.5),
        ("rmse_all_steps", math.sqrt(694 / 5)),
        ("rmse_0_25", 10),
        ("rmse_25_50", 13),
        ("rmse_50_100", math.sqrt(12.5)),
        ("rmse_above_100", 20),
        ("alpha_lambda", 0.5),
        ("prognostic_horizon", (60 + 0) / 2),
        ("huber", (50 + 80) / 2),
        ("pinball:quantile=0.9", (1 + 11.7) / 2),
    ],
)
def test_fleet_metrics_match_hand_calculations(name, expected):
    score = find_metric(name).function(FLEET, FLEET_PREDICTION)
    assert score.value == pytest.approx(expected)
    assert score.units.mean() == pytest.approx(expected)


def test_only_rmse_uncapped_sees_the_life_beyond_the_cap():
    far_from_failure = answers([0, 1], [125, 30], uncapped=np.array([140, 30.0]))
    got = [METRICS[name].function(far_from_failure, np.array([120, 30.0])).value for name in ("rmse", "rmse_uncapped")]
    assert got == pytest.approx([math.sqrt(25 / 2), math.sqrt(400 / 2)])


def test_the_nasa_score_counts_in_the_datasets_scale():
    in_seconds = answers(FLEET.unit, FLEET.truth * 60, FLEET.weight, scale=60)
    assert METRICS["nasa_score"].function(in_seconds, FLEET_PREDICTION * 60).value == pytest.approx(2 * (math.e - 1))


def test_series_metrics_match_numpy_and_pass_over_missing_truths():
    random = np.random.default_rng(0)
    truth = random.normal(400, 90, 300)
    prediction, ridge = truth + random.normal(0, 30, (2, 300)) * [[1], [2]]
    truth[::17] = np.nan
    series = answers(np.arange(300) // 30, truth, kind="series", baselines={"ridge": ridge})
    known, top = np.isfinite(truth), truth >= np.nanquantile(truth, 0.9)
    expected = {
        "correlation": np.corrcoef(prediction[known], truth[known])[0, 1],
        "skill_ridge": 1 - np.nansum((prediction - truth) ** 2) / np.nansum((ridge - truth) ** 2),
        "rmse_high_tail": np.sqrt(np.mean((prediction - truth)[top] ** 2)),
    }
    assert {name: METRICS[name].function(series, prediction).value for name in expected} == pytest.approx(expected)


def test_a_units_part_in_a_mean_is_its_own_error():
    assert METRICS["mae"].function(FLEET, FLEET_PREDICTION).units == pytest.approx([10, 13])


def test_streams_are_matched_within_two_days():
    hours = np.arange(1000)

    def wind(*peaks):
        return 330 + sum(height * np.exp(-(((hours - at) / 12) ** 2)) for at, height in peaks)

    # Caught 30 h late and 50 too low; missed by 60 h; missed; and a bump too small to count.
    series = answers(
        hours // 500, wind((100, 300), (400, 200), (700, 200), (900, 50)), kind="series", scopes=["solar_wind"]
    )
    forecast = wind((130, 250), (460, 200))
    expected = {"detection": 1 / 3, "false_alarms": 1 / 2, "threat_score": 1 / 4, "peak_bias": -50}
    assert {name: METRICS[f"stream_{name}"].function(series, forecast).value for name in expected} == pytest.approx(
        expected
    )
