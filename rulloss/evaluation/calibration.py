"""How well each loss's quantiles hold."""

import numpy as np

from rulloss.evaluation.trials import Arms, finished
from rulloss.records import CalibrationPoint
from rulloss.scoring.assessment import LEVELS

_PLACES = {"level": LEVELS, "tenth": np.arange(1, 11)}


def calibration_points(arms: Arms) -> list[CalibrationPoint]:
    """On the verdicts' evidence, as the mean over seeds."""
    points = []
    for loss, arm in arms.items():
        curves = [arm[seed].curves for seed in finished(arm) if arm[seed].curves[1]]
        for (by, places), by_seed in zip(_PLACES.items(), zip(*curves, strict=True), strict=False):
            shares = zip(places, np.mean(by_seed, 0).tolist(), strict=True)
            points += [CalibrationPoint(loss=loss, by=by, at=float(at), share=share) for at, share in shares]
    return points
