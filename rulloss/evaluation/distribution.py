"""A target's distribution, and the lean that it predicts for each loss."""

import numpy as np
import torch

from rulloss.data.sequences import Prepared
from rulloss.evaluation.comparisons import UNKNOWN
from rulloss.evaluation.pairing import paired
from rulloss.evaluation.trials import Arms
from rulloss.losses.loss import Loss
from rulloss.records import Distribution, Lean
from rulloss.status import Scoring
from rulloss.training.health import best_constant

BINS, NO_LEAN = 50, 0.02


def skewness(values: np.ndarray) -> float:
    standard = (values - values.mean()) / values.std()
    return float(np.mean(standard * standard * standard))


def masses(values: np.ndarray) -> np.ndarray:
    """The shares below, within and above mean ± SD."""
    mean, sd = values.mean(), values.std()
    below, above = np.mean(values < mean - sd), np.mean(values > mean + sd)
    return np.array([below, 1 - below - above, above])


def _gaussian(x: np.ndarray, mean: np.ndarray | float, sd: np.ndarray | float) -> np.ndarray:
    return np.exp(-0.5 * ((x - mean) / sd) ** 2) / (sd * np.sqrt(2 * np.pi))


def _two_gaussians(centres: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The density of a mixture fitted to the histogram by expectation-maximisation, from a split at the median."""
    lower = np.cumsum(counts) <= counts.sum() / 2
    belongs = 0.05 + 0.9 * np.stack([lower, ~lower])
    for _ in range(200):
        mass = belongs * counts
        total = mass.sum(1, keepdims=True)
        mean = (mass * centres).sum(1, keepdims=True) / total
        sd = np.sqrt((mass * (centres - mean) ** 2).sum(1, keepdims=True) / total).clip((centres[1] - centres[0]) / 2)
        parts = total / counts.sum() * _gaussian(centres, mean, sd) + 1e-300
        belongs = parts / parts.sum(0)
    return parts.sum(0)


def described(values: np.ndarray) -> Distribution:
    # Whole bins of a target that comes in steps, or the histogram would be a comb.
    distinct = np.unique(values)
    step = np.diff(distinct).min()
    width = step * np.ceil(np.ptp(values) / BINS / step)
    edges = distinct[-1] + step / 2 - width * np.arange(np.ceil((np.ptp(values) + step) / width) + 1)[::-1]
    density = np.histogram(values, edges, density=True)[0]
    centres = edges[:-1] + width / 2
    below, within, above = masses(values).tolist()
    return Distribution(
        mean=float(values.mean()),
        median=float(np.median(values)),
        skewness=skewness(values),
        excess_kurtosis=float(np.mean(((values - values.mean()) / values.std()) ** 4) - 3),
        sd=float(values.std()),
        below=below,
        within=within,
        above=above,
        bin_centres=centres.tolist(),
        density=density.tolist(),
        gaussian=_gaussian(centres, values.mean(), values.std()).tolist(),
        two_gaussians=_two_gaussians(centres, density).tolist(),
    )


def lean(loss: Loss, prepared: Prepared, arms: Arms) -> Lean:
    """The constant that the loss would pick, less the mean, beside the bias that its runs have."""
    targets = prepared.training_targets
    with torch.no_grad():
        constant = best_constant(loss.bound(prepared.problem.scale), targets)
    offset = constant - float(targets.mean())
    expected = "none" if abs(offset) < NO_LEAN * targets.std() else "high" if offset > 0 else "low"
    biases = paired([arms[loss.label]], "bias", Scoring.TEST, prepared.answers.neighbours)
    bias = biases.estimate(biases.matrices[0]) if biases else UNKNOWN
    return Lean(
        loss=loss.label,
        best_constant=constant,
        lean=offset,
        expected=expected,
        bias=bias.mean,
        bias_low=bias.low,
        bias_high=bias.high,
    )
