"""Spellings of times, and the steps of calendars. pandas and Python's own strftime make what is expected."""

import io
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from rulloss.data.steps import Cadence
from rulloss.errors import UserError
from tests.helpers import FLEET, SERIES, fleet_table, with_cell


def seconds(stamps):
    return [(each - datetime(1970, 1, 1)).total_seconds() for each in stamps]


def table_of(when, **columns):
    columns = columns if when is None else {"when": when}
    return pl.DataFrame(columns).with_columns(
        load=np.random.default_rng(0).normal(50, 5, len(next(iter(columns.values()))))
    )


def stamps_from(seed, frequency, count=300):
    """They end before 2025, as records do."""
    end = datetime(2000, 1, 1) + timedelta(days=int(np.random.default_rng(seed).integers(9000)))
    return list(pd.date_range(end=end, periods=count, freq=frequency).to_pydatetime())


def quarter(stamp):
    return (stamp.month + 2) // 3


def hour_ending(stamp):
    """Midnight is the hour 24 of the day before."""
    return (before := stamp - timedelta(hours=1)), before.hour + 1


SPELLINGS = [
    *(("3h", each) for each in ("%Y-%m-%d %I:%M:%S %p", "%d.%m.%Y %H.%M.%S", "%Y%m%d%H", "%Y%m%dT%H%M%SZ", "%Y%j%H")),
    *(("3h", each) for each in ("%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %I %p", "%Y-%m-%d %H", "%y%m%d%H%M")),
    *(("3h", each) for each in ("%d/%m/%Y %Hh%M", "%Y-%m-%d %H:%M:%S UTC", "%Y%m%d %H%M", "%Y年%m月%d日 %H:%M")),
    *(("D", each) for each in ("%Y%j", "%Y-%j", "%y%m%d", "%d%m%Y", "%d%b%Y", "%A, %B %d, %Y", "%G-W%V-%u")),
    *(("W-MON", each) for each in ("%G-W%V", "%GW%V", "%G%V", "W%V %G")),
    *(("MS", each) for each in ("%Y-%m", "%Y%m", "%Y.%m", "%b-%y", "%B %Y", "%m/%Y", "%YM%m", "%Y %b")),
    ("MS", lambda t: f"{t.year + t.month / 100:g}"),
    *(("3h", each) for each in ("%a %b %d %H:%M:%S %Y", "%d%b%Y:%H:%M:%S", "%Y%m%d.%H%M")),
    *[("MS", "%m%Y"), ("MS", "%m.%Y"), ("W-MON", "%G.%V"), ("D", "%Y.%j")],
    ("MS", lambda t: f"{t.year}.{t.month}"),
    ("QS", lambda t: f"{t.year}Q{quarter(t)}"),
    ("QS", lambda t: f"Q{quarter(t)} {t.year}"),
    ("QS", lambda t: f"{quarter(t)}Q{t:%y}"),
    ("QS", lambda t: f"{t.year}{quarter(t)}"),
    ("QS", lambda t: f"{t.year}.{quarter(t)}"),
    ("3h", lambda t: "{:%Y%m%d}{:02}".format(*hour_ending(t))),
    ("3h", lambda t: "{:%Y-%m-%d} {:02}:00".format(*hour_ending(t))),
    ("3h", lambda t: f"{t + timedelta(hours=5.5):%d/%m/%Y %H:%M} +05:30"),
    ("3h", lambda t: f"{t - timedelta(hours=4 + t.day % 2):%Y-%m-%d %H:%M} {'EST' if t.day % 2 else 'EDT'}"),
    *(("3h", lambda t, size=size: str(int(seconds([t])[0]) * size)) for size in (1, 1000, 10**9)),
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("frequency", "spelling"), SPELLINGS)
def test_a_spelling_gives_back_the_times_that_were_written(read, frequency, spelling, seed):
    stamps = stamps_from(seed, frequency)
    got = read(table_of([spelling(each) if callable(spelling) else f"{each:{spelling}}" for each in stamps]), SERIES)
    assert got.rows["time"].to_list() == seconds(stamps)
    assert "; 0 absent steps" in got.notes[1]


PARTS = [
    ("QS", lambda t: {"year": t.year, "quarter": quarter(t)}),
    ("QS", lambda t: {"jahr": t.year, "periode": f"Q{quarter(t)}"}),
    ("MS", lambda t: {"year": t.year, "month": f"{t:%B}"}),
    ("W-MON", lambda t: {"year": t.isocalendar().year, "week": t.isocalendar().week}),
    ("D", lambda t: {"yy": t.year % 100, "mm": t.month, "dd": t.day}),
    ("3h", lambda t: {"year": t.year, "month": f"{t:%b}", "day": t.day, "hour": t.hour}),
    ("3h", lambda t: {"date": f"{hour_ending(t)[0]:%d/%m/%Y}", "hour": hour_ending(t)[1]}),
    ("90min", lambda t: {"year": t.year, "doy": t.timetuple().tm_yday, "mst": t.hour * 100 + t.minute}),
    ("90min", lambda t: {"date": f"{t:%Y%m%d}", "time": int(f"{t:%H%M%S}")}),
    ("h", lambda t: {"date": f"{t:%F}", "hour": f"{t:%H}:00-{t.hour + 1:02}:00"}),
    ("90min", lambda t: {"date": f"{t:%F}", "hour": t.hour, "minute": t.minute}),
    ("90min", lambda t: {"date": f"{t:%F}", "hour": t.hour + t.minute / 60}),
    ("90min", lambda t: {"date": f"{t:%F}", "time": f"{t:%H.%M}"}),
    ("90min", lambda t: {"date": f"{t:%F}", "time": f"{t:%H.%M.%S}"}),
    ("90min", lambda t: {"date": f"{t:%F}", "time": (t.hour + t.minute / 60) / 24}),
    ("90min", lambda t: {"date": f"{t:%F}", "time": f"{t:%I:%M}", "half": f"{t:%p}"}),
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("frequency", "parts"), PARTS)
def test_several_columns_give_back_the_times_that_were_written(read, frequency, parts, seed):
    columns = pl.DataFrame(map(parts, stamps := stamps_from(seed, frequency))).to_dict()
    assert read(table_of(None, **columns), SERIES, time=list(columns)).rows["time"].to_list() == seconds(stamps)


@pytest.mark.parametrize(
    ("frequency", "spelling"),
    [
        ("D", "%Y%d%m"),
        ("D", "%Y-%d-%m"),
        ("D", "%j/%Y"),
        ("MS", "%m%Y"),
        ("h", "%Hh on %d~%m~%y"),
        ("W-MON", "%V.%G"),
        ("W-SUN", "%Y%U"),
    ],
)
def test_a_given_format_has_the_last_word(read, frequency, spelling):
    stamps = stamps_from(0, frequency)
    got = read(table_of([f"{each:{spelling}}" for each in stamps]), SERIES, date_format=spelling)
    assert got.rows["time"].to_list() == seconds(stamps)


def test_a_given_format_also_rules_several_columns_and_numbers_that_look_like_dates(read):
    stamps = stamps_from(0, "D")
    table = table_of(None, d=[t.day for t in stamps], m=[t.month for t in stamps], y=[t.year for t in stamps])
    assert read(table, SERIES, time="d,m,y", date_format="%d %m %Y").rows["time"].to_list() == seconds(stamps)
    counts = list(range(2_015_001, 2_015_301))
    assert read(table_of(counts), SERIES).shape.dated
    assert read(table_of(counts), SERIES, date_format="number").rows["time"].to_list() == counts


@pytest.mark.parametrize("first", [1, 1700, 10_101, 100_101, 190_001, 20_000_000])
def test_a_count_stays_a_count(read, first):
    got = read(table_of(list(range(first, first + 300))), SERIES)
    assert (got.shape.dated, got.rows["time"][0]) == (False, first)


@pytest.mark.parametrize(
    ("when", "message"),
    [
        ([f"{t:%b %d}" for t in pd.date_range("2021-01-01", periods=300)], "is not a time"),
        (
            [f"{t:%Y%m%d}".replace("0228", "0230") for t in pd.date_range("2021-01-01", periods=300)],
            "'20210230' is not",
        ),
        ([f"{t:%F %H:%M} XYZ" for t in pd.date_range("2021-01-01", periods=300)], "is not a time"),
    ],
)
def test_what_is_nearly_a_date_is_refused(read, when, message):
    with pytest.raises(UserError, match=message):
        read(table_of(when), SERIES)


CALENDARS = {
    **dict.fromkeys(("MS", "ME"), (12,)),
    **dict.fromkeys(("QS", "QE", "QS-FEB"), (4,)),
    **dict.fromkeys(("SMS", "SME"), (24,)),
    **{
        "2MS": (6,),
        "6ME": (2,),
        "YS": (),
        "YE-JUN": (),
        "W-SUN": (52,),
        "B": (5, 261),
        "30D": (),
        "28D": (),
        "14D": (),
    },
    pd.offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu"): (5, 261),
    pd.offsets.CustomBusinessDay(weekmask="Mon Wed Fri"): (3, 157),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("frequency", "seasons"), CALENDARS.items(), ids=str)
def test_a_calendar_gives_its_absent_and_its_coming_steps_their_times(read, frequency, seasons, seed):
    stamps, random = stamps_from(seed, frequency, 240), np.random.default_rng(seed)
    kept = np.delete(np.arange(230), random.choice(np.arange(1, 229), 12, replace=False))
    got = read(table_of([stamps[each] for each in kept]), SERIES)
    assert (got.shape.seasons, len(got.rows)) == (seasons, 218)
    assert "; 12 absent steps" in got.notes[1]
    assert Cadence(got.shape.step, got.shape.every).stamps(got.rows["time"].to_numpy(), 10).tolist() == seconds(stamps)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("drifts", [False, True])
def test_a_logger_that_jitters_or_drifts_keeps_every_row(read, seed, drifts):
    random = np.random.default_rng(seed)
    offsets = np.cumsum(10 + random.uniform(0, 1.5, 900)) if drifts else 10 * np.arange(900) + random.uniform(0, 2, 900)
    table = table_of([datetime(2023, 1, 1) + timedelta(seconds=each) for each in offsets])
    got = read(table, SERIES)
    assert got.rows["target"].equals(table["load"])
    assert "with jitter" in got.notes[1] and "; 0 absent steps" in got.notes[1]
    assert got.shape.step == (pytest.approx(10.75, abs=0.05) if drifts else 10)


def test_irregular_steps_are_not_called_repeats(read):
    offsets = np.cumsum(np.random.default_rng(0).exponential(60, 900))
    with pytest.raises(UserError, match=r"steps are irregular, so that .* fall in one step") as refusal:
        read(table_of([datetime(2023, 1, 1) + timedelta(seconds=each) for each in offsets]), SERIES)
    assert "repeat" not in str(refusal.value)


def elapsed_xlsx(table):
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        table.with_columns(pl.col("hour") * 2).write_excel(book, column_formats={"hour": "[h]:mm:ss"})
    return data.getvalue()


@pytest.mark.parametrize("spelling", ["{0}:00:00", "{0}:00", "{1} days 00:00:00", "{1} days", "xlsx", "parquet"])
def test_elapsed_times_are_counted_in_a_unit_that_fits(read, spelling):
    table = fleet_table().with_columns(pl.col("rul") * 2)
    if spelling == "xlsx":
        got = read(elapsed_xlsx(table), FLEET, "data.xlsx")
    elif spelling == "parquet":
        table.with_columns(hour=pl.duration(days=pl.col("hour") * 2)).write_parquet(data := io.BytesIO())
        got = read(data.getvalue(), FLEET, "data.parquet")
    else:
        got = read(table.with_columns(hour=pl.Series(spelling.format(48 * n, 2 * n) for n in table["hour"])), FLEET)
    assert (got.shape.time_unit, got.shape.dated) == ("days", False)
    assert got.rows.select("time", "target").rows() == table.select(pl.col("hour") * 2 * 86_400, "rul").rows()


def test_a_clock_without_its_date_may_not_pass_midnight(read):
    table = fleet_table().drop("rul")
    clocks = [f"{datetime(2020, 1, 1, 23, 30) + timedelta(minutes=each):%H:%M}" for each in table["hour"]]
    with pytest.raises(UserError, match="pass midnight"):
        read(table.with_columns(hour=pl.Series(clocks)), FLEET, rul="")
    with pytest.raises(UserError, match="pass midnight"):
        read(table_of([f"{t:%T}" for t in pd.date_range("20:00", periods=400, freq="min")]), SERIES)


@pytest.mark.parametrize("zone", ["Europe/London", "Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize(("frequency", "start"), [("MS", 0), ("MS", 6), ("B", 0), ("B", 130)])
def test_a_calendar_of_local_midnights_holds_through_summer_time(read, zone, frequency, start):
    stamps = pd.date_range("2008-01-01", periods=362 if frequency == "B" else 220, freq=frequency, tz=zone)
    shape = read(table_of([each.isoformat() for each in stamps[:-2]]), SERIES).shape
    times = np.array([each.timestamp() for each in stamps])[start:]
    assert Cadence(shape.step, shape.every).stamps(times[:-2], 2).tolist() == times.tolist()


@pytest.mark.parametrize(
    ("frequency", "unit"), [("MS", "months"), ("QE", "quarters"), ("W", "weeks"), ("B", "business days")]
)
def test_a_fleets_rul_may_count_in_a_calendars_steps(read, frequency, unit):
    table = fleet_table()
    got = read(table.with_columns(hour=pl.Series(stamps_from(0, frequency, 80)).gather(table["hour"])), FLEET)
    assert (got.shape.time_unit, got.rows["target"].to_list()) == (unit, table["rul"].to_list())
    assert "uneven" not in got.notes[1]


@pytest.mark.parametrize("frequency", ["M", "Q", "Y", "W", "D", "h"])
def test_pandas_periods_in_parquet_are_their_first_moments(read, frequency):
    periods = pd.period_range(end="2019-12-31", periods=240, freq=frequency, name="when")
    data = table_of(range(240)).drop("when").to_pandas().set_index(periods).to_parquet()
    assert read(data, SERIES, "data.parquet").rows["time"].to_list() == seconds(periods.to_timestamp())


def test_a_message_counts_rows_as_the_file_does_after_some_are_left_out(read):
    table = with_cell(table_of(stamps_from(0, "D", 600)), "when", "soon", 400).with_columns(odd=pl.row_index() % 2)
    with pytest.raises(UserError, match="data row 401, column 'when': 'soon'"):
        read(table, SERIES, where="odd=0")
