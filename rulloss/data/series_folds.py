"""A series' folds, one for each origin. It needs only NumPy, since workers make each fold as they need it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Fold, Sequences

Scaler = dict[str, list[float]]


def fit_scaler(columns: list[ndarray]) -> Scaler:
    known = (column[np.isfinite(column)] for column in columns)
    figures = [(each.mean(), each.std(), each.min(), each.max()) if len(each) else (0, 0, 0, 0) for each in known]
    return dict(zip(("mean", "sd", "low", "high"), np.array(figures, float).T.tolist(), strict=True))


def standardised(raw: ndarray, scaler: Scaler, zero: ndarray | float = 0.0) -> ndarray:
    """Held to the training range, so that a value never seen can't throw a forecast far off.

    `raw` is counted from `zero`.
    """
    low, high, mean = ((np.array(scaler[name]) - zero).astype(raw.dtype) for name in ("low", "high", "mean"))
    values = raw.clip(low, high)
    values -= mean
    values /= np.where(np.array(scaler["high"]) > scaler["low"], scaler["sd"], np.inf).astype(raw.dtype)
    values[np.isnan(values)] = 0
    return values.astype(np.float32, order="C", copy=False)


def blocks(steps: int, block: int) -> ndarray:
    """The lengths of blocks that cover `steps`. A short remainder joins the last one."""
    lengths = np.full(max(1, round(steps / block)), block)
    lengths[-1] += steps - lengths.sum()
    return lengths


@dataclass(frozen=True)
class SharedInputs:
    """The inputs of all origins, in one copy. Row t holds what is known at step t, and the target a lead later."""

    values: ndarray
    """Less `zero`, so that single precision is enough for values far from 0."""
    zero: ndarray
    """The first known value of each column."""
    target: ndarray

    @classmethod
    def of(cls, raw: ndarray, target: ndarray) -> "SharedInputs":
        zero = np.nan_to_num([column[np.isfinite(column).argmax()] for column in raw.T])
        return cls(np.subtract(raw, zero, out=np.empty(raw.shape, np.float32), casting="same_kind"), zero, target)

    def inputs(self, rows: slice, columns: list[int], scaler: Scaler) -> ndarray:
        return standardised(self.values[rows].take(columns, 1), scaler, self.zero[columns])


@dataclass(frozen=True)
class Origin:
    """One fit's part of the table, and what it learnt there."""

    train: slice
    validation: slice
    test: slice
    columns: list[int]
    preparation: dict[str, Any]
    scale: float
    baselines: dict[str, ndarray]
    """Over its training period."""


def make_fold(table: SharedInputs, origins: list[Origin], index: int, _: int) -> Fold:
    origin = origins[index]
    train, validation, test = (
        table.inputs(part, origin.columns, origin.preparation["scaler"])
        for part in (origin.train, origin.validation, origin.test)
    )
    # Only training needs batches. Elsewhere the model reads one unbroken history, as it will in service.
    lengths = blocks(len(train), origin.preparation["layout"]["block"])
    offset = origin.preparation["offset"]
    baselines = {name: values - offset for name, values in origin.baselines.items()}
    return Fold(
        Sequences(train, table.target[origin.train] - offset, lengths, baselines),
        Sequences(validation, table.target[origin.validation] - offset, np.array([len(validation)])),
        Sequences(test, np.full(len(test), np.nan), np.array([len(test)])),
        origin.preparation,
        origin.scale,
    )
