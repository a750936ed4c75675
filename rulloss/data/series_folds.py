"""A series' folds, one for each origin. It needs only NumPy, since workers make each fold as they need it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Fold, Sequences

Scaler = dict[str, list[float]]
Period = tuple[int, int]
"""From and to which moment."""
WIDEST = 2
"""How far a difference may lie from its median, in ranges of its middle 90%."""
FARTHEST_LEVEL = 10_000
"""In standard deviations of what is learnt. Single precision would blur a level further from 0, so that is moved in."""


def _figures(values: ndarray, relative: bool) -> tuple[float, float, float, float]:
    """A difference gets room to grow, but a spike in training may not dwarf all the others."""
    if not len(values):
        return 0, 0, 0, 0
    low, high = values.min(), values.max()
    if relative:
        first, middle, last = np.quantile(values, [0.05, 0.5, 0.95])
        low, high = middle + np.array([-WIDEST, WIDEST]) * (last - first or high - low)
    values = values.clip(low, high)
    return (values.mean(), values.std(), low, high) if values.std() else (values[0], 0, values[0], values[0])


def fit_scaler(columns: ndarray, zero: ndarray, relative: ndarray) -> Scaler:
    """The columns are counted from `zero`."""
    known = (column[np.isfinite(column)].astype(np.float64) for column in np.ascontiguousarray(columns.T))
    mean, sd, low, high = np.array(list(map(_figures, known, relative)), float).T
    scaler = {"mean": mean + zero, "sd": sd, "low": low + zero, "high": high + zero}
    return {name: values.tolist() for name, values in scaler.items()}


def standardised(raw: ndarray, scaler: Scaler, zero: ndarray | float = 0.0) -> ndarray:
    """Held to the scaler's range, so that a value never seen can't throw a forecast far off.

    `raw` is counted from `zero`, and is overwritten.
    """
    low, high, mean = ((np.array(scaler[name]) - zero).astype(raw.dtype) for name in ("low", "high", "mean"))
    values = raw.clip(low, high, out=raw)
    values -= mean
    values /= np.where(np.array(scaler["high"]) > scaler["low"], scaler["sd"], np.inf).astype(raw.dtype)
    values[np.isnan(values)] = 0
    return values.astype(np.float32, order="C", copy=False)


def model_inputs(raw: ndarray, preparation: dict[str, Any], zero: ndarray | float = 0.0) -> ndarray:
    values = standardised(raw, preparation["scaler"], zero)
    return values @ np.array(preparation["mixing"], np.float32) if preparation["mixing"] else values


def near_last(anchor: ndarray, last: ndarray, leash: ndarray) -> ndarray:
    """After a shift of the level, an anchor in the past would be further off than any that the model has corrected."""
    return anchor.clip(last - leash, last + leash)


def floored(forecasts: ndarray, floor: float | None, signed: ndarray) -> ndarray:
    return np.where(signed, forecasts, np.clip(forecasts, floor, None))


def blocks(steps: int, block: int) -> ndarray:
    """The lengths of blocks that cover `steps`. A short remainder joins the last one."""
    lengths = np.full(max(1, round(steps / block)), block)
    lengths[-1] += steps - lengths.sum()
    return lengths


@dataclass(frozen=True)
class SharedRows:
    """What all origins have in common, in one copy. Each row is a step that is forecast, by series and then by time."""

    values: ndarray
    """The inputs, less `zero`, so that single precision is enough for values far from 0."""
    zero: ndarray
    relative: ndarray
    """Which of them are differences from the last value, and so are measured in their series' size."""
    target: ndarray
    moment: ndarray
    series: ndarray
    size: ndarray
    """As far as it was known at the origin. It is 0 for a series that has not changed yet."""
    signed: ndarray
    """Whether its series had been negative by the origin."""
    anchors: dict[str, ndarray]

    def rows(self, period: Period) -> ndarray:
        return np.flatnonzero((self.moment >= period[0]) & (self.moment < period[1]))

    def lengths(self, rows: ndarray) -> ndarray:
        counts = np.bincount(self.series[rows])
        return counts[counts > 0]

    def sizes(self, rows: ndarray, training: bool) -> ndarray:
        """In training, each series has its size at the end of that period, since the first few steps tell little."""
        lengths = self.lengths(rows)
        return np.repeat(self.size[rows[np.cumsum(lengths) - 1]], lengths) if training else self.size[rows]

    def raw(self, rows: ndarray, columns: list[int], sizes: ndarray) -> ndarray:
        values = self.values[np.ix_(rows, np.array(columns))]
        if (sized := np.flatnonzero(self.relative[columns])).size:
            values[:, sized[0] : sized[-1] + 1] /= np.where(sizes > 0, sizes, np.inf).astype(np.float32)[:, None]
        return values

    def changes(self, rows: ndarray, anchor: ndarray, sizes: ndarray) -> ndarray:
        """What is learnt."""
        return (self.target[rows] - anchor) / np.where(sizes > 0, sizes, np.nan)


@dataclass(frozen=True)
class Origin:
    """One fit's part of the rows, and what it learnt there."""

    train: Period
    validation: Period
    test: Period
    columns: list[int]
    preparation: dict[str, Any]
    scale: float
    ridge: ndarray
    """Its changes over the training period."""

    def anchor(self, table: SharedRows, rows: ndarray, sizes: ndarray) -> ndarray:
        name = self.preparation["layout"]["anchor"]
        if name == "none":
            return np.full(len(rows), self.preparation["offset"])
        return near_last(table.anchors[name][rows], table.anchors["last"][rows], sizes * self.preparation["leash"])

    def sizes(self, table: SharedRows, rows: ndarray, training: bool = False) -> ndarray:
        """Relative to the usual one, so that errors stay near the target's own unit."""
        sized = self.preparation["layout"]["sized"]
        return table.sizes(rows, training) / self.preparation["size"] if sized else np.ones(len(rows))


def make_fold(table: SharedRows, origins: list[Origin], index: int, _: int) -> Fold:
    origin = origins[index]
    reach = FARTHEST_LEVEL * origin.preparation["spread"]

    def part(period: Period) -> Sequences:
        rows, training = table.rows(period), period is origin.train
        lengths, sizes = table.lengths(rows), origin.sizes(table, rows, training)
        inputs = model_inputs(table.raw(rows, origin.columns, sizes), origin.preparation, table.zero[origin.columns])
        if period is origin.test:
            return Sequences(inputs, np.full(len(rows), np.nan), lengths)
        # A loss may depend on the target's level, so it is given that, and not the change alone.
        anchor = origin.anchor(table, rows, sizes)
        moved, many = origin.preparation["layout"]["anchor"] != "none", origin.preparation["layout"]["many"]
        level = np.nan_to_num(anchor / np.where((sizes > 0) & many, sizes, 1)).clip(-reach, reach) * moved
        target = level + table.changes(rows, anchor, sizes)
        if not training:
            # Only training needs batches. Elsewhere the model reads one unbroken history, as it will in service.
            return Sequences(inputs, target, lengths, anchor=level if moved else None)
        block = origin.preparation["training_block"]
        lengths = np.concatenate([blocks(steps, block) for steps in lengths])
        return Sequences(inputs, target, lengths, {"ridge": level + origin.ridge}, anchor=level if moved else None)

    return Fold(part(origin.train), part(origin.validation), part(origin.test), origin.preparation, origin.scale)
