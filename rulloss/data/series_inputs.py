"""The inputs of a forecast. Each row of a grid gets what was known a lead before it, and what is known in advance."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.columns import encoded
from rulloss.data.series_grid import within

SPANS, MEANS = (1, 6, 24, 96), {"mean": 24, "slow mean": 720}
Key = tuple[Any, ...]
"""It says how an input is made."""
LEVEL: Key = ("target", 1)


@dataclass(frozen=True)
class SeriesLayout:
    inputs: dict[str, list[str]]
    """Each input column, with its categories if it is text."""
    step: float
    lead: int
    seasons: list[int]
    around: list[int]
    """Where to look about the target's phase in earlier seasons, in steps."""
    smoothing: int
    """The steps averaged at each of those places."""
    calendar: list[float]
    """The periods, in seconds, that get harmonics."""
    block: int
    every: str = ""
    """As in `Cadence`."""
    harmonics: int = 2
    lags: int = 0
    """With any, all history is given as its difference from the last value, so that it is the same at any level."""
    level: bool = True
    """Whether the last value itself is an input."""
    past: bool = True
    """Whether the other columns' history is."""
    slow: bool = True
    """Whether the target's running means are."""
    anchor: str = "none"
    """What the model predicts the change from."""
    known: list[str] = field(default_factory=list)
    """The inputs that are known in advance."""
    sized: bool = False
    """History and changes are measured in the series' `size` so far, since there are many or it grows."""
    many: bool = False
    constant: list[str] = field(default_factory=list)
    """The inputs that tell those series apart, and don't change within one."""


def seasons_back(season: int, lead: int) -> int:
    """How far before the forecast's origin the target's phase was last seen."""
    return -lead % season


def _back(column: pl.Expr, steps: int) -> pl.Expr:
    """Null before its series begins."""
    return pl.when(pl.col("place") >= steps).then(column.shift(steps))


class Forecasting:
    """The expressions of a layout, for a grid that has been through `prepared`."""

    def __init__(self, layout: SeriesLayout) -> None:
        self.layout, self.last = layout, _back(pl.col("filled"), layout.lead)

    def _own(self, expression: pl.Expr) -> pl.Expr:
        return within(expression, self.layout.many)

    def _past(self, steps: int) -> pl.Expr:
        """The target, that many steps before the origin."""
        return _back(pl.col("filled"), self.layout.lead + steps)

    def _mean(self, column: pl.Expr, span: int) -> pl.Expr:
        return _back(self._own(column.ewm_mean(alpha=1 / span)), self.layout.lead)

    def _columns(self) -> dict[tuple[str, str], pl.Expr]:
        """By input and category, with gaps filled. Each of many series has them in its own mean and SD so far."""
        columns = {}
        for name, categories in self.layout.inputs.items():
            for category, raw in zip(categories or [""], encoded(name, categories), strict=True):
                column = self._own(raw.forward_fill())
                if self.layout.many and not categories and name not in self.layout.constant:
                    moved = raw.forward_fill() - raw.drop_nulls().first()
                    mean, square = (each.cum_sum() / moved.cum_count() for each in (moved, moved**2))
                    column = self._own((moved - mean) / (square - mean**2).sqrt()).fill_nan(0).clip(-6, 6)
                columns[name, category] = column
        return columns

    def prepared(self, grid: pl.DataFrame) -> pl.DataFrame:
        columns = {repr(key): column for key, column in self._columns().items()}
        return grid.with_columns(filled=self._own(pl.col("target").forward_fill()), **columns)

    def size(self) -> pl.Expr:
        """The root mean square of a series' changes over the lead, up to the origin."""
        if not self.layout.sized:
            return pl.lit(1.0)
        squares = (pl.col("filled") - self.last) ** 2
        return _back(self._own(squares.cum_sum() / squares.cum_count()).sqrt(), self.layout.lead).fill_null(0)

    def signed(self) -> pl.Expr:
        """Whether the series has been negative by the origin."""
        return _back(self._own(pl.col("filled").cum_min()), self.layout.lead).fill_null(0) < 0

    def anchors(self) -> dict[str, pl.Expr]:
        """Where one reaches back too far, the last value stands in."""
        layout, filled = self.layout, pl.col("filled")
        anchors = {"last": self.last} | {name: self._mean(filled, span) for name, span in MEANS.items()}
        for season in layout.seasons:
            back = seasons_back(season, layout.lead)
            anchors[f"season {season}"] = self._past(back)
            anchors[f"change {season}"] = self.last + self._past(back) - self._past(back + layout.lead)
        return {name: pl.coalesce(each, self.last) for name, each in anchors.items()}

    def history(self) -> dict[Key, pl.Expr]:
        """Those in the target's unit."""
        layout, filled = self.layout, pl.col("filled")
        spans = [*(SPANS if layout.slow else SPANS[:1]), *([MEANS[layout.anchor]] if layout.anchor in MEANS else [])]
        columns: dict[Key, pl.Expr] = {("target", span): self._mean(filled, span) for span in spans}
        smooth = self._own(filled.rolling_mean(layout.smoothing, min_samples=1)) if layout.smoothing > 1 else filled
        for place, season in enumerate(layout.seasons):
            for back in (seasons_back(season, layout.lead), seasons_back(season, layout.lead) + season):
                for offset in layout.around:
                    steps = max(0, back - offset - layout.smoothing // 2)
                    columns["season", place, back, offset] = _back(smooth, layout.lead + steps)
        if not layout.lags:
            return columns
        # The origin's own phase in earlier seasons tells how unusual the last value is.
        lags = dict.fromkeys([*range(1, layout.lags + 1), *(n * s for s in layout.seasons for n in (1, 2))])
        columns |= {("lag", 0, steps): self._past(steps) for steps in lags}
        relative = {key: column - self.last for key, column in columns.items() if key != LEVEL}
        return ({LEVEL: self.last} if layout.level else {}) | relative

    def relative(self) -> set[Key]:
        """The inputs that are differences from the last value."""
        return self.history().keys() - {LEVEL} if self.layout.lags else set()

    def inputs(self) -> dict[Key, pl.Expr]:
        layout, columns = self.layout, dict[Key, pl.Expr]()
        for name, category in self._columns():
            column = pl.col(repr((name, category)))
            spans = SPANS[:1] if name in layout.constant else SPANS[::2] if category else SPANS
            for span in spans if layout.past else ():
                latest = self._mean(column, 1) if layout.lags and span > 1 else 0
                columns["input", name, category, span] = self._mean(column, span) - latest
            if name in layout.known:
                columns["known", name, category] = column
                for season in layout.seasons[:2] if not category else ():
                    earlier = _back(column, layout.lead + seasons_back(season, layout.lead))
                    columns["known", name, category, season] = column - earlier
        columns |= self.history()
        for period in layout.calendar:
            for times in range(1, layout.harmonics + 1):
                if times <= 2 or period > 2 * times * layout.step:
                    angle = times * (pl.col("even") % period * (2 * np.pi / period))
                    columns |= {
                        ("calendar", period, times, "sin"): angle.sin(),
                        ("calendar", period, times): angle.cos(),
                    }
        return columns

    def history_needed(self, varied: ndarray) -> int:
        """In steps. `varied` says of each input whether it did in training, which one from further back can't have."""
        keys = (key for key, used in zip(self.inputs(), varied, strict=True) if used)
        return self.layout.lead + max((key[2] for key in keys if key[0] in ("season", "lag")), default=0) + 1


def values_of(grid: pl.DataFrame, expression: pl.Expr) -> ndarray:
    """NaN where nothing is known yet."""
    return grid.with_columns(value=expression)["value"].cast(pl.Float64).to_numpy()
