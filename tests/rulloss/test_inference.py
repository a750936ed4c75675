import numpy as np
import pytest
from scipy import signal, stats

from rulloss.scoring import inference
from rulloss.scoring.inference import estimate, holm, verdict

STUDIES = 2500


def _neighbours(random, rho, units=29):
    return signal.lfilter([np.sqrt(1 - rho**2)], [1, -rho], random.normal(size=units + 50))[50:]


def _nasa_differences(random, seeds):
    """Two equally good losses. Each has errors of its own on each engine, which the score then skews."""
    shared = random.normal(0, 9, 100) * random.lognormal(0, 0.3, 100)
    errors = (
        shared
        + random.normal(0, 2, (2, 1, 100))
        + random.normal(0, 1, (2, seeds, 1))
        + random.normal(0, 3, (2, seeds, 100))
    )
    return np.subtract(*np.expm1(np.where(errors < 0, -errors / 13, errors / 10)))


# Each has a true mean of 0.
WORLDS = {
    "seeds differ": lambda r, s: r.normal(size=(s, 1)) + r.normal(size=(s, 100)),
    "units differ": lambda r, s: r.normal(size=100) + 0.3 * r.normal(size=(s, 100)),
    "both differ": lambda r, s: 0.4 * r.normal(size=(s, 1)) + r.normal(size=100) + r.normal(size=(s, 100)),
    "skewed units": lambda r, s: r.lognormal(size=100) - np.exp(0.5) + 0.5 * r.normal(size=(s, 100)),
    "nasa score": _nasa_differences,
    "correlated blocks": lambda r, s: _neighbours(r, 0.5) + 0.5 * r.normal(size=(s, 29)),
    "skewed correlated blocks": lambda r, s: (
        np.exp(0.5 * _neighbours(r, 0.4)) - np.exp(0.125) + 0.3 * r.normal(size=(s, 29))
    ),
}


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("world", WORLDS)
def test_false_alarms_are_at_most_six_percent_and_a_planted_difference_is_found(world, seeds):
    random = np.random.default_rng(seeds)
    matrices = [WORLDS[world](random, seeds) for _ in range(STUDIES)]
    assert np.mean([estimate(matrix, "blocks" in world).p < 0.05 for matrix in matrices]) <= 0.06
    # Five standard errors; with three seeds even an exact t-test needs seven to find as many.
    planted = (7 if seeds == 3 else 5) * np.std([matrix.mean() for matrix in matrices])
    assert np.mean([estimate(matrix + planted, "blocks" in world).low > 0 for matrix in matrices[:300]]) >= 0.8


def test_counting_seeds_alone_raises_false_alarms_that_counting_units_too_does_not():
    random = np.random.default_rng(0)
    matrices = [WORLDS["units differ"](random, 5) for _ in range(400)]
    assert np.mean([estimate(matrix.mean(1, keepdims=True)).p < 0.05 for matrix in matrices]) > 0.4
    assert np.mean([estimate(matrix).p < 0.05 for matrix in matrices]) <= 0.06


def test_one_column_is_the_t_test():
    values = np.array([0.3, 1.1, 0.8, -0.2, 0.9])
    ours, theirs = estimate(values[:, None]), stats.ttest_1samp(values, 0)
    assert ours.p == pytest.approx(theirs.pvalue, rel=1e-3)
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs.confidence_interval()))


@pytest.mark.parametrize("seed", range(30))
def test_the_interval_agrees_with_p_and_neither_depends_on_unit_or_sign(seed):
    random = np.random.default_rng(seed)
    matrix = WORLDS["skewed units"](random, 4) + random.normal(0, 0.5)
    one, mirrored = estimate(matrix), estimate(-3600 * matrix)
    assert (one.p < 0.05) == (one.low > 0 or one.high < 0)
    assert (mirrored.p, mirrored.low) == pytest.approx((one.p, -3600 * one.high))


def test_holm_matches_a_hand_calculation_and_passes_over_untested_contrasts():
    assert holm([0.01, np.nan, 0.04, 0.03, 0.005]) == pytest.approx([0.03, np.nan, 0.06, 0.06, 0.02], nan_ok=True)


@pytest.mark.parametrize(
    ("shift", "seeds", "margin", "lower_is_better", "expected"),
    [
        (-1, 5, 0.1, True, "better"),
        (-1, 5, 0.1, False, "worse"),
        (0, 5, 0.5, True, "same"),
        (0, 5, 0.01, True, "undecided"),
        (-100, 2, 0.1, True, "undecided"),
    ],
)
def test_verdicts(shift, seeds, margin, lower_is_better, expected):
    noise = np.random.default_rng(0).normal(size=(seeds, 100))
    difference = estimate(noise - noise.mean() + shift)
    assert verdict(difference, difference.p, margin, lower_is_better) == expected


def test_identical_runs_are_the_same():
    difference = estimate(np.zeros((3, 10)))
    assert verdict(difference, difference.p, 0.1, True) == "same"


def test_more_seeds_help_only_when_seeds_are_what_differs():
    random = np.random.default_rng(0)
    by_seed = estimate(np.array([[-1.0], [0], [1]]) + np.zeros(50))
    # An SD of 1 needs 2.06 / sqrt(27) = 0.396.
    assert 27 <= by_seed.seeds_for(0.4) <= 30
    assert estimate(WORLDS["units differ"](random, 5)).seeds_for(0.05) is None


def test_a_handful_of_units_that_carry_a_difference_are_counted():
    even = np.ones((3, 100))
    assert inference.carried_by_few(even) is None
    even[:, :2] = 80
    assert inference.carried_by_few(even) == 2


def test_three_counts_that_tie_prove_nothing():
    assert np.isnan(estimate(-np.ones((3, 1))).low)
