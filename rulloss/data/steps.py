"""The steps of a series: a fixed length, or those of a calendar. Dates are seconds since 1970."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.wording import counted

DAY, WEEK, YEAR = 86_400, 7 * 86_400, 365.2425 * 86_400
MONTH, MONTHS = YEAR / 12, "months"
WEEKDAYS = ("Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed")
"""From the first day of 1970."""
_ROUND = np.array(
    [0.1, 0.5, 1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10_800, DAY, WEEK]
)
_NAMES = {1 / 3: "a third of a month", 1 / 2: "half a month", 3: "1 quarter", 12: "1 year"}


def as_stamps(seconds: pl.Expr) -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us"))


def _days(times: ndarray) -> ndarray:
    """Counted from the first, so that summer time can't move a midnight into another day."""
    return (times[0] // DAY + np.rint((times - times[0]) / DAY)).astype(np.int64)


def _are_multiples(gaps: ndarray, size: float, slack: float) -> bool:
    return bool((np.abs(gaps - np.rint(gaps / size).clip(1) * size) < slack).all())


@dataclass(frozen=True)
class Cadence:
    size: float
    """In seconds, or the unit of a time that is no date. For a calendar's steps, their mean."""
    every: str = ""
    """`MONTHS` for whole months or parts of one, or the days of the week that count, such as 'Mon Tue'."""

    @property
    def weekdays(self) -> list[str]:
        return [] if self.every == MONTHS else self.every.split()

    def _own_days(self, times: ndarray) -> ndarray:
        """A midnight in Britain is on the day before in UTC, but only in summer. The days that count tell which."""
        days = _days(times).astype("datetime64[D]")
        moved = days + {0: -1, DAY - 3600: 1}.get(times[0] % DAY, 0)
        return moved if np.is_busday(moved, self.every).all() and not np.is_busday(days, self.every).all() else days

    def places(self, times: ndarray) -> ndarray:
        """Each time's step, counted from the first. The times are in order."""
        if self.weekdays:
            days = self._own_days(times)
            return np.busday_count(days[0], days, self.every)
        gaps = np.diff(times)
        if _are_multiples(gaps[gaps > 0], self.size, self.size / 4):
            # Gap by gap, so that a logger which drifts neither skips a step nor fills one twice.
            return np.append(0, np.rint(gaps / self.size).cumsum()).astype(np.int64)
        return np.rint((times - times[0]) / self.size).astype(np.int64)

    def days_off(self, times: ndarray) -> ndarray:
        """Those times that fall on a day which does not count."""
        return times[~np.is_busday(self._own_days(times), self.every)] if self.weekdays else times[:0]

    def even_start(self, times: ndarray) -> float:
        """On a clock that gives each step the mean size, and each weekday the same phase in every week."""
        if not self.weekdays:
            return float(times[0])
        return float(np.busday_count("1970", self._own_days(times)[0], self.every) * self.size)

    def stamps(self, times: ndarray, ahead: int = 0) -> ndarray:
        """The time of each step from the first to the last, and of some more. A step that has a row keeps its time."""
        known = self.places(times)
        every = np.arange(known[-1] + 1 + ahead)
        before = np.searchsorted(known, every, "right") - 1
        if self.weekdays:
            days = self._own_days(times)[before]
            return (
                times[before]
                + (np.busday_offset(days, every - known[before], weekmask=self.every) - days).astype(int) * DAY
            )
        stamps = times[before] + (every - known[before]) * self.size
        if self.every == MONTHS:
            parts, months = max(1, round(MONTH / self.size)), max(1, round(self.size / MONTH))
            for part in np.unique(known % parts):
                own = known % parts == part
                stamps[part::parts] = _monthly(
                    times[own], known[own] // parts * months, every[part::parts] // parts * months
                )
            stamps[known] = times
        return stamps

    def spoken(self, dated: bool) -> str:
        if self.every == MONTHS:
            months = self.size / MONTH
            return next((n for size, n in _NAMES.items() if np.isclose(months, size)), counted(round(months), "month"))
        if self.weekdays:
            return f"1 business day ({self.every})"
        return str(timedelta(seconds=self.size)).removesuffix(", 0:00:00") if dated else f"{self.size:g}"


def _monthly(times: ndarray, known: ndarray, wanted: ndarray) -> ndarray:
    """The times of the months that are wanted: as in the same month of another year, which has the same summer time.

    Without one, they are on the day of the month that most have.
    """
    stamps = pl.select(as_stamps(pl.lit(pl.Series(times)))).to_series()
    model = np.full(12, (stamps.dt.day() == stamps.dt.day().mode().max()).arg_true()[-1])
    model[known % 12] = np.arange(len(known))
    at_the_end, model = stamps == stamps.dt.month_end(), model[wanted % 12]
    moved = stamps[model].dt.offset_by(pl.Series(wanted - known[model]).cast(pl.String) + "mo")
    if at_the_end.sum() > len(stamps) / 2:
        moved = moved.dt.month_end().zip_with(stamps[model].dt.day() > 15, moved)
    return moved.dt.epoch("us").to_numpy() / 1e6


def usual_gap(gaps: ndarray) -> float:
    return float(pl.Series(gaps).round_sig_figs(6).mode().min())  # type: ignore[arg-type]


def calendar_step(times: ndarray, gaps: ndarray) -> Cadence | None:
    """None if the steps are of one length, give or take a change of the clocks, or follow no calendar."""
    usual = float(np.median(gaps))
    if usual < DAY * 0.9:
        return None
    present = np.unique(_days(times) % 7)
    if usual < 5 * DAY and 1 < len(present) < 7 and np.ptp(times) > 3 * WEEK and _are_multiples(gaps, DAY, DAY / 4):
        return Cadence(
            WEEK / len(present), " ".join(WEEKDAYS[day] for day in sorted(present, key=lambda d: (d + 3) % 7))
        )
    if _are_multiples(gaps, usual_gap(gaps), DAY / 8):
        return None
    days_of_month = pl.select(as_stamps(pl.lit(pl.Series(times))).dt.day().n_unique()).item()
    months = round(usual / MONTH) or (1 / round(MONTH / usual) if usual > 9 * DAY and days_of_month <= 8 else 0)
    return Cadence(months * MONTH, MONTHS) if months and abs(usual / (months * MONTH) - 1) < 0.125 else None


def step_of(times: ndarray, dated: bool) -> Cadence:
    """The times are distinct and in order."""
    gaps = np.diff(times)
    if dated and (step := calendar_step(times, gaps)):
        return step
    usual = usual_gap(gaps)
    if np.isclose(gaps, usual, rtol=1e-3, atol=0).mean() < 0.1:
        usual = float(np.median(gaps))
    # A step such as 1/24 is written rounded, and a logger's clock jitters. Neither error may add up along the grid.
    steady, count = _are_multiples(gaps, usual, usual / 4), np.rint(gaps / usual).sum()
    size, nearest = float(gaps.sum() / count), float(_ROUND[np.abs(np.log(_ROUND / usual)).argmin()])
    if dated and (abs(nearest - size) * count < nearest / 2 if steady else abs(nearest / usual - 1) < 0.04):
        return Cadence(nearest)
    return Cadence(size if steady or not dated else usual)
