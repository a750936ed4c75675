"""A dataset as ingest leaves it: its rows, and what is known about them."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import polars as pl

CMAPSS_SUBSETS = ("FD001", "FD002", "FD003", "FD004")
BUILT_IN = {
    "FD001": "C-MAPSS turbofans: one operating regime, one fault",
    "FD002": "C-MAPSS turbofans: six regimes, one fault",
    "FD003": "C-MAPSS turbofans: one regime, two faults",
    "FD004": "C-MAPSS turbofans: six regimes, two faults",
    "omni": "Hourly solar-wind speed, January 2011 to August 2021",
    "omni-latest": "Hourly solar-wind speed, 2011 to the newest stored hour",
    "simulated-fleet": "Simulated units that wear out",
    "simulated-wind": "A simulated recurring series with a heavy upper tail",
    "simulated-gaussian": "A simulated recurring series with Gaussian noise",
}
SIMULATED = tuple(name for name in BUILT_IN if name.startswith("simulated-"))
INPUT = "input:"
"""Starts the name of each input column of a user's dataset, so that none can clash with a column of ours."""


def stored_name(name: str) -> str:
    """`omni-latest` is another period of the same hours."""
    return "omni" if name == "omni-latest" else name


@dataclass(frozen=True)
class Source:
    """What `rulloss ingest` was told. It is kept, so that the nightly run can read the source again."""

    kind: Literal["cmapss", "omni", "fleet", "series", "simulated"]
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

    @property
    def columns(self) -> list[str]:
        return [name.casefold() for name in (self.unit, *self.time, self.target)]


@dataclass(frozen=True)
class Shape:
    """What ingest worked out about a user's fleet or series."""

    inputs: tuple[str, ...] = ()
    dated: bool = False
    step: float = 1.0
    """The usual time between rows: seconds if dated, else the time column's own unit."""
    time_unit: str = ""
    """For a dated fleet, the unit of RUL."""
    cap: float = 0.0
    lead: int = 1
    seasons: tuple[int, ...] = ()


SECONDS_IN = {"days": 86_400.0, "hours": 3_600.0, "minutes": 60.0, "seconds": 1.0, "": 1.0}


@dataclass(frozen=True)
class Dataset:
    name: str
    table: Literal["cmapss", "omni", "records"]
    kind: Literal["fleet", "series"]
    rows: "pl.DataFrame"
    source: Source
    origin: str
    """Where the rows came from, in words."""
    checksum: str
    """SHA-256 of the source as it was read, after unpacking."""
    shape: Shape = field(default_factory=Shape)
    notes: tuple[str, ...] = ()
    """What ingest understood, line by line."""

    @property
    def simulated(self) -> bool:
        return self.source.kind == "simulated"
