"""What each origin of a series learns from its own past before any network trains. It is the same for every loss."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.series_folds import FARTHEST_LEVEL, Origin, Period, SharedRows, fit_scaler, standardised
from rulloss.data.series_grid import lengths_of
from rulloss.data.series_inputs import Forecasting, Key, SeriesLayout, values_of

SD_IN_CYCLES = 41
SAMPLE, ROWS_AT_ONCE = 100_000, 65_536
"""More rows than the sample tell a scaler or a ridge regression nothing new."""
PENALTIES = np.logspace(-5, 1, 7)
GAIN = 0.93
LEANER: tuple[tuple[dict[str, Any], float], ...] = (
    ({"level": False}, 0.98),
    ({"past": False}, GAIN),
    ({"calendar": []}, GAIN),
    ({"slow": False}, GAIN),
)
"""Inputs that go wrong when a series changes. Each set stays only if it lowers the validation error to that share."""
WHITENING, WHITENING_PER_PENALTY = 0.1, 3


def shared_rows(grid: pl.DataFrame, moment: ndarray, layouts: list[SeriesLayout]) -> tuple[SharedRows, list[Key]]:
    """For the grid's rows from a lead after the start of their series. With the key of each input."""
    makers = [Forecasting(replace(each, anchor="slow mean", sized=True) if each.lags else each) for each in layouts]
    latest, kept = makers[-1], grid["place"].to_numpy() >= layouts[0].lead
    for maker in {repr(each.layout.inputs): each for each in makers}.values():
        grid = maker.prepared(grid)
    named = {key: column for maker in makers for key, column in maker.inputs().items()}
    relative = np.isin(list(map(repr, named)), [repr(key) for maker in makers for key in maker.relative()])
    values, zero = np.empty((kept.sum(), len(named)), np.float32), np.zeros(len(named))
    # A few columns at a time, which keeps the memory near that of the result.
    for start in range(0, len(named), 8):
        places = slice(start, start + 8)
        own = grid.select(**{str(n): each for n, each in enumerate(list(named.values())[places])}).to_numpy()
        first = own[np.isfinite(own).argmax(0), range(own.shape[1])]
        zero[places] = np.nan_to_num(first) * ~relative[places]
        values[:, places] = (own - zero[places]).astype(np.float32)[kept]
    series = np.repeat(np.arange(len(lengths := lengths_of(grid)), dtype=np.int32), lengths)[kept]
    anchors = {name: values_of(grid, each)[kept] for name, each in latest.anchors().items()}
    size, target = values_of(grid, latest.size())[kept], grid["target"].to_numpy()[kept]
    moment, signed = moment[kept].astype(np.int32), values_of(grid, latest.signed())[kept] > 0
    return SharedRows(values, zero, relative, target, moment, series, size, signed, anchors), list(named)


@dataclass(frozen=True)
class Labelled:
    """A sample of a period's rows that can be learnt from, with their series' sizes."""

    rows: ndarray
    sizes: ndarray

    @classmethod
    def of(cls, table: SharedRows, period: Period, layout: SeriesLayout, training: bool) -> "Labelled":
        rows = table.rows(period)
        sizes = table.sizes(rows, training) if layout.sized else np.ones(len(rows))
        anchored = np.isfinite(table.anchors["last"][rows]) | (not layout.lags)
        usable = np.flatnonzero(np.isfinite(table.target[rows]) & anchored & (sizes > 0))
        if len(usable) > SAMPLE:
            usable = np.sort(np.random.default_rng(0).choice(usable, SAMPLE, replace=False))
        return cls(rows[usable], sizes[usable])


@dataclass(frozen=True)
class _Ridge:
    places: list[int]
    """Of its inputs, among all that were tried."""
    weights: ndarray
    intercept: float
    penalty: float
    error: float
    """On validation."""


class _Regressions:
    """Ridge regressions on any of the same inputs. Each penalty is the best on the validation period."""

    def __init__(self, inputs: list[ndarray], changes: list[ndarray]) -> None:
        """Of the training and of the validation period."""
        self.centre, self.mean = inputs[0].mean(0, dtype=np.float64), changes[0].mean()
        centred, self.validation = (each - self.centre for each in inputs)
        self.covariance = centred.T @ centred / len(centred)
        self.moment, self.truth = centred.T @ (changes[0] - self.mean) / len(centred), changes[1] - self.mean

    def on(self, places: list[int]) -> _Ridge:
        covariance = self.covariance[places][:, places]
        weights = [np.linalg.solve(covariance + each * np.eye(len(places)), self.moment[places]) for each in PENALTIES]
        errors = np.sqrt(np.square(self.validation[:, places] @ np.transpose(weights) - self.truth[:, None]).mean(0))
        best = int(errors.argmin())
        intercept = self.mean - self.centre[places] @ weights[best]
        return _Ridge(places, weights[best], intercept, PENALTIES[best], errors[best])

    def whitening(self, ridge: _Ridge) -> ndarray:
        """Neighbouring lags are nearly alike, and gradient descent is slow to find what their differences tell.

        The inputs that were left out keep their places, as zeros, so that all of a run's fits can train as one pack.
        """
        sizes, axes = np.linalg.eigh(self.covariance[ridge.places][:, ridge.places])
        floor = max(WHITENING, WHITENING_PER_PENALTY * ridge.penalty)
        return axes / np.sqrt(sizes.clip(0) + floor) @ axes.T @ np.eye(len(self.covariance))[ridge.places]


def _anchor(table: SharedRows, train: Labelled) -> tuple[str, float]:
    """The one from which the training targets scatter least, with the furthest that it lay from the last value."""

    def scatter(name: str) -> float:
        changes = table.changes(train.rows, table.anchors[name][train.rows], train.sizes)
        return float(np.abs(changes - np.median(changes)).mean())

    name = min(table.anchors, key=scatter)
    return name, float(np.abs((table.anchors[name] - table.anchors["last"])[train.rows] / train.sizes).max())


def _bends(layout: SeriesLayout, inputs: list[ndarray], changes: list[ndarray]) -> bool:
    """Whether the other columns help once their distances from the mean are inputs too. A line would miss that."""
    keys = list(Forecasting(layout).inputs())
    if not (latest := [place for place, key in enumerate(keys) if key[0] == "input" and key[-1] == 1]):
        return False
    bent = _Regressions([np.hstack([each, np.abs(each[:, latest])]) for each in inputs], changes)
    return bent.on(list(range(len(keys) + len(latest)))).error < GAIN * bent.on(list(range(len(keys)))).error


def _leanest(layout: SeriesLayout, regressions: _Regressions, bends: bool) -> tuple[SeriesLayout, _Ridge]:
    keys = list(Forecasting(layout).inputs())
    ridge = regressions.on(list(range(len(keys))))
    for change, gain in LEANER if layout.lags else ():
        leaner = replace(layout, **change)
        without = regressions.on(list(map(keys.index, Forecasting(leaner).inputs())))
        if ridge.error > gain * without.error and not (bends and "past" in change):
            layout, ridge = leaner, without
    return layout, ridge


def _ridge_changes(table: SharedRows, origin: Origin, ridge: _Ridge, training: bool) -> ndarray:
    rows = table.rows(origin.train if training else origin.test)
    sizes, zero, scaler = origin.sizes(table, rows, training), table.zero[origin.columns], origin.preparation["scaler"]
    parts = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(rows), ROWS_AT_ONCE))
    inputs = (standardised(table.raw(rows[part], origin.columns, sizes[part]), scaler, zero) for part in parts)
    return np.concatenate([np.einsum("ij,j", each, ridge.weights) for each in inputs]) + ridge.intercept


def origin_of(
    table: SharedRows, keys: list[Key], periods: list[Period], layout: SeriesLayout
) -> tuple[Origin, ndarray]:
    """With the ridge baseline's changes over the test period."""
    both = [Labelled.of(table, periods[0], layout, True), Labelled.of(table, periods[1], layout, False)]
    usual, known = float(np.median(both[0].sizes)), table.target[both[0].rows]
    both = [replace(each, sizes=each.sizes / usual) for each in both]
    anchor, leash = _anchor(table, both[0]) if layout.lags else ("none", 0.0)
    reach, layout = FARTHEST_LEVEL * known.std(), replace(layout, anchor=anchor)
    offset = 0.0 if layout.lags else float(known.mean() - np.clip(known.mean(), -reach, reach))
    preparation = {"layout": asdict(layout), "offset": offset, "size": usual, "leash": leash}
    columns = list(map(keys.index, Forecasting(layout).inputs()))
    origin = Origin(periods[0], periods[1], periods[2], columns, preparation, 0.0, np.empty(0))

    raws = [table.raw(each.rows, columns, each.sizes) for each in both]
    scaler = fit_scaler(raws[0], table.zero[columns], table.relative[columns])
    changes = [table.changes(each.rows, origin.anchor(table, each.rows, each.sizes), each.sizes) for each in both]
    inputs = [standardised(raw, scaler, table.zero[columns]) for raw in raws]
    regressions = _Regressions(inputs, changes)
    layout, ridge = _leanest(layout, regressions, bool(layout.lags) and _bends(layout, inputs, changes))

    # An anchor that is exact, as on a straight line, would leave nothing to measure errors by.
    spread = float(changes[0].std() if np.ptp(changes[0]) > 1e-9 * np.ptp(known) else known.std())
    preparation |= {
        "layout": asdict(layout),
        "scaler": {name: [values[place] for place in ridge.places] for name, values in scaler.items()},
        "mixing": regressions.whitening(ridge).round(6).tolist() if layout.lags else None,
        "spread": spread,
    }
    origin = replace(origin, columns=[columns[place] for place in ridge.places], scale=spread / SD_IN_CYCLES)
    trained = _ridge_changes(table, origin, ridge, training=True).astype(np.float32)
    return replace(origin, ridge=trained), _ridge_changes(table, origin, ridge, training=False)
