"""High-speed streams in the solar wind: peaks of the hourly speed, and which of them a forecast caught."""

from functools import lru_cache

import numpy as np
from numpy import ndarray
from scipy import signal

from rulloss.data.sequences import Answers

HEIGHT, PROMINENCE, APART_HOURS, MATCH_HOURS = 400, 60, 72, 48


def peaks(speed: ndarray) -> ndarray:
    hours, known = np.arange(len(speed)), np.isfinite(speed)
    bridged = speed if known.all() else np.interp(hours, hours[known], speed[known])
    return signal.find_peaks(bridged, height=HEIGHT, prominence=PROMINENCE, distance=APART_HOURS)[0]


@lru_cache(maxsize=4)
def _true_peaks(answers: Answers) -> ndarray:
    return peaks(answers.truth)


def tally(answers: Answers, prediction: ndarray) -> ndarray:
    """Hits, misses, false alarms and the hits' summed peak error, by block. The closest pairs match first."""
    return _tally(answers, prediction.astype(np.float64, copy=False).tobytes())


@lru_cache(maxsize=2)
def _tally(answers: Answers, values: bytes) -> ndarray:
    """Four metrics ask for the same."""
    prediction = np.frombuffer(values).copy()
    true, forecast = _true_peaks(answers), peaks(prediction)
    gap = np.abs(true[:, None] - forecast)
    matched: dict[int, int] = {}
    for i, j in sorted(np.argwhere(gap <= MATCH_HOURS), key=lambda pair: gap[*pair]):
        if true[i] not in matched and forecast[j] not in matched.values():
            matched[true[i]] = forecast[j]
    hits, partners = np.array(list(matched), int), np.array(list(matched.values()), int)

    def by_block(hours: ndarray, values: ndarray | None = None) -> ndarray:
        return np.bincount(answers.unit[hours], values, len(answers.names))

    missed, false = np.setdiff1d(true, hits), np.setdiff1d(forecast, partners)
    excess = np.nan_to_num(prediction[partners] - answers.truth[hits])
    return np.stack([by_block(hits), by_block(missed), by_block(false), by_block(hits, excess)])
