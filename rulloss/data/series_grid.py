"""One series or many on the grid of their steps, and on the one line of time by which they are split."""

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.sequences import positions_in
from rulloss.data.steps import Cadence

TRAINING, PAST = 0.7, 0.8
"""The shares of the steps that come before a user's validation period, and before the test period."""
BEGUN = 0.95


def lengths_of(rows: pl.DataFrame) -> ndarray:
    """Of each series. The rows are in order of series and time, and have a `unit` if there are many."""
    return (
        rows["unit"].rle().struct.field("len").to_numpy().astype(np.int64) if "unit" in rows else np.array([len(rows)])
    )


def within(expression: pl.Expr, many: bool) -> pl.Expr:
    return expression.over("unit") if many else expression


def until_last_value(rows: pl.DataFrame) -> pl.DataFrame:
    """Later rows hold only what is known in advance."""
    return rows.filter(within(pl.col("target").is_not_null().cum_sum(reverse=True) > 0, "unit" in rows))


def with_values(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that are split into periods. A long stretch before the first value would leave none to train on."""
    rows = until_last_value(rows)
    begun = rows.filter(pl.col("time") >= pl.col("time").filter(pl.col("target").is_not_null()).min())
    return begun if len(begun) < BEGUN * len(rows) else rows


def on_grid(rows: pl.DataFrame, step: Cadence, ahead: int = 0) -> pl.DataFrame:
    """A row for every step of each series from its first to its last, and for some more.

    `place` counts them, and `even` is their time if all steps were of one length.
    """
    by_series = np.split(rows["time"].to_numpy(), np.cumsum(lengths_of(rows))[:-1])
    stamps = [step.stamps(times, ahead) for times in by_series]
    lengths = np.array(list(map(len, stamps)))
    place, first = positions_in(lengths), np.cumsum(lengths) - lengths
    filled = np.concatenate([start + step.places(times) for start, times in zip(first, by_series, strict=True)])
    row_at = pl.repeat(None, len(place), dtype=pl.Int64, eager=True).scatter(filled, np.arange(len(rows)))
    even = np.repeat([step.even_start(times) for times in by_series], lengths) + place * step.size
    grid = rows.select(pl.all().gather(row_at)).with_columns(time=np.concatenate(stamps), place=place, even=even)
    return grid.with_columns(pl.col("^unit$").forward_fill())


def moments(grid: pl.DataFrame, step: Cadence, aligned: bool = True) -> ndarray:
    """Each row's step on a line of time that all series share.

    Groups of series whose periods don't meet can't tell each other's future. If `aligned`, each is laid along the
    whole line, so that all of them train and are tested.
    """
    lengths, even = lengths_of(grid), grid["even"].to_numpy()
    first, last = even[np.cumsum(lengths) - lengths], even[np.cumsum(lengths) - 1]
    order, group = np.argsort(first), np.zeros(len(first), np.int64)
    if aligned:
        group[order[1:]] = np.cumsum(first[order][1:] > np.maximum.accumulate(last[order])[:-1])
    starts = np.array([first[group == each].min() for each in range(group.max() + 1)])
    spans = np.rint((np.array([last[group == each].max() for each in range(len(starts))]) - starts) / step.size) + 1
    own = np.repeat(group, lengths)
    return (np.rint((even - starts[own]) / step.size) * spans.max() // spans[own]).astype(np.int64)


def split_steps(moment: ndarray, time: ndarray, test_from: float | None) -> tuple[int, int]:
    """The moments at which a user's series start their validation and test periods."""
    if test_from is None:
        return int(TRAINING * (moment.max() + 1)), int(PAST * (moment.max() + 1))
    test = int(moment[time >= test_from].min(initial=moment.max() + 1))
    return int(TRAINING / PAST * test), test


def recent_changes(grid: pl.DataFrame, lead: int) -> np.ndarray:
    """[steps, 4], as known a lead before each: the last value, the size of the latest changes from step to step, and
    that of the changes over a lead, lately and usually. The last is NaN until the series has changed at all."""
    target, many = pl.col("target"), "unit" in grid

    def size(steps: int, span: int) -> pl.Expr:
        return (target - target.forward_fill().shift(steps)).abs().ewm_mean(alpha=1 / span).forward_fill()

    # After a long standstill, such as a night without sun, the next change is not tiny.
    change = (target - target.forward_fill().shift(lead)).abs()
    usual = pl.max_horizontal(
        size(lead, 10 * (lead + 8)), 0.05 * (change.cum_sum() / change.cum_count()).forward_fill()
    )
    columns = target.forward_fill(), size(1, 4), size(lead, lead + 8), pl.when(usual > 0).then(usual)
    return grid.select(
        within(each.shift(lead), many).alias(str(place)) for place, each in enumerate(columns)
    ).to_numpy()
