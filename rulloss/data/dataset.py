"""A dataset as ingest leaves it: its rows, and what is known about them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

INPUT = "input:"
"""Starts the name of each input column of a user's dataset, so that none can clash with a column of ours."""


PATHS = ("path", "more_paths", "test", "events", "join")
"""The fields of a request that name files."""


@dataclass(frozen=True)
class Request:
    """What `rulloss ingest` was told. It is kept, so that the nightly run can read the source again."""

    kind: str
    """The source that reads it."""
    path: str = ""
    name: str = ""
    subset: str = ""
    split: str = ""
    speed_column: int = 0
    unit: str = ""
    time: tuple[str, ...] = ()
    target: str = ""
    rul: str = ""
    failed: str = ""
    test: str = ""
    cap: float = 0.0
    lead: int = 0
    season: tuple[int, ...] = ()
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    rename: tuple[str, ...] = ()
    duplicates: str = ""
    date_format: str = ""
    decimal: str = ""
    missing: tuple[str, ...] = ()
    moving_window: bool = False
    sheet: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    id: str = ""
    known: tuple[str, ...] = ()
    test_from: str = ""
    target_unit: str = ""
    more_paths: tuple[str, ...] = ()
    """Of a fleet, whose paths may also be folders or patterns."""
    unit_from: str = ""
    events: str = ""
    join: str = ""
    age: str = ""

    @property
    def columns(self) -> list[str]:
        return [name.casefold() for name in (self.unit or self.id, *self.time, self.target, self.unit_from, self.age)]


@dataclass(frozen=True)
class Shape:
    """What is known about a fleet or series beyond its rows."""

    inputs: tuple[str, ...] = ()
    dated: bool = False
    step: float = 1.0
    """The usual time between rows: seconds if dated, else the time column's own unit."""
    time_unit: str = ""
    """For a fleet timed by dates or elapsed times, the unit of RUL."""
    cap: float = 0.0
    lead: int = 1
    seasons: tuple[int, ...] = ()
    every: str = ""
    """For a series whose steps are a calendar's, as in `Cadence`."""
    known: tuple[str, ...] = ()
    """The inputs that are known in advance."""
    test_from: float | None = None
    logged: bool = False
    """A fleet's failures come from a log, which cuts each unit's rows into lives."""
    time_per_age: float = 1.0
    """How much of the time passes for each 1 of a fleet's column of ages."""


SECONDS_IN = {"days": 86_400.0, "hours": 3_600.0, "minutes": 60.0, "seconds": 1.0, "": 1.0}
"""The units of a fleet's RUL. Those after the plain number's are used only if a RUL column counts in them."""
SECONDS_IN |= {"business days": 120_960.0, "weeks": 604_800.0, "months": 2_629_746.0}
SECONDS_IN |= {"quarters": 3 * SECONDS_IN["months"], "years": 12 * SECONDS_IN["months"]}


@dataclass(frozen=True)
class Conventions:
    """How a benchmark's field treats it, where for other data that is worked out from the rows. They are not stored."""

    target_unit: str = ""
    epochs: int = 0
    scopes: tuple[str, ...] = ()
    """Further scopes of metrics that apply to it."""
    rows_per_step: int = 0
    life: float = 0.0
    """Of a usual unit."""
    setting_ranges: tuple[float, ...] = ()
    """Of its first inputs, if those are operating settings. The first of them then tells the regime."""
    sensors_help: bool = False
    """That is known of this fleet, so that no fit tries how it would fare on age."""
    last_step_only: bool = False
    """Each of its own test units is scored at its last step alone."""
    periods: tuple[int, ...] = ()
    """The steps at which a series' validation and test periods start."""
    calendar: bool = True
    around: tuple[int, ...] = (0,)
    smoothing: int = 1
    block: int = 0
    """These three as in `SeriesLayout`."""
    anchored: bool = True
    """Its change is forecast, from lags. Else the series stays within its range, and its level is."""
    live: bool = True
    """It goes on, so that a night has something to forecast."""
    pool: str = ""
    """The benchmark of independent datasets that it is one of."""


@dataclass(frozen=True)
class Dataset:
    """For a study, its rows are one long table: time, target, inputs, any unit, and a fleet's split.

    A fleet's also have a `life` if its units are repaired, and an `age` if that is not the time since their first row.

    A source with a view of its own stores them in that view's columns.
    """

    name: str
    table: str
    """The view that holds its rows."""
    kind: str
    rows: "pl.DataFrame"
    request: Request
    origin: str
    """Where the rows came from, in words."""
    checksum: str
    """SHA-256 of the source as it was read, after unpacking."""
    shape: Shape = field(default_factory=Shape)
    notes: tuple[str, ...] = ()
    """What ingest understood, line by line."""
    conventions: Conventions = field(default_factory=Conventions)

    @property
    def target_unit(self) -> str:
        return self.request.target_unit or self.conventions.target_unit or self.shape.time_unit

    @property
    def simulated(self) -> bool:
        return self.request.kind == "simulated"
