"""To do as a message advises gives the right result."""

import re
import shlex
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from rulloss.errors import UserError
from tests.helpers import FLEET, SERIES, fleet_table, series_table, with_cell, workbook

REPEATABLE = ("sheet", "where", "rename")
UNLABELLED = FLEET | {"rul": ""}


def advised(message):
    """Each way that a message offers, as options. Those with only a blank between them go together."""
    one = r"--[a-z-]+[ =](?:'[^']*'|[.,](?=\s|$)|\S*[^\s.,])"
    for way in re.findall(rf"{one}(?: {one})*", message):
        words = shlex.split(re.sub(r"(--[a-z-]+)=", r"\1 ", way))
        names, values = [each[2:].replace("-", "_") for each in words[::2]], words[1::2]
        yield {names[0]: values if names[0] in REPEATABLE else values[0]}


def followed(read, content, options, way=0, file="data.csv"):
    with pytest.raises(UserError) as refusal:
        read(content, options, file)
    return read(content, options, file, **list(advised(str(refusal.value)))[way])


failed, last = pl.col("pump") < "P-07", pl.col("rul") == 0


def words(condition, yes, no):
    return pl.when(condition).then(pl.lit(yes)).otherwise(pl.lit(no))


@pytest.mark.parametrize(
    "flag",
    [
        {"censored": (~failed).cast(int)},
        {"Is Censored": ~failed},
        {"censored": words(failed, "no", "yes")},
        {"censored": (~(failed & last)).cast(int)},
        {"censored": (~failed & last).cast(int)},
        {"censored": words(failed, "failed", "censored")},
        *({name: (~failed).cast(int)} for name in ("censored_flag", "Censored?", "not_failed", "cens", "in_service")),
        {"censored": words(failed, None, "x")},
        {"fault": (failed & last).cast(int)},
        {"event_observed": failed.cast(int)},
        {"status": pl.when(last).then(words(failed, "failed", "suspended")).otherwise(pl.lit("running"))},
        {
            "failure_type": pl.when(failed)
            .then(words(pl.col("site") == "north", "Heat", "Power"))
            .otherwise(pl.lit("No Failure"))
        },
        {"survived": (~failed).cast(int)},
        {"failure": (failed & last).cast(int)},
        {"event": failed.cast(int)},
        {"outcome": words(failed, "Failed", "running")},
    ],
)
def test_the_advice_on_a_flag_gives_the_right_units_their_failure(read, flag):
    got = followed(read, fleet_table().with_columns(**flag).drop("rul"), UNLABELLED)
    assert got.rows.equals(read(fleet_table().with_columns(rul=pl.when(failed).then("rul")), FLEET).rows)


def test_a_flag_of_censoring_is_not_taken_for_one_of_failure(read):
    table = fleet_table().with_columns(censored=~failed).drop("rul")
    assert "7 with a known failure" in followed(read, table, UNLABELLED | {"failed": "censored"}).notes[0]


def test_the_advice_on_a_rul_that_is_unnamed_swapped_or_only_in_the_test_file(read, tmp_path):
    early = fleet_table().filter(pl.col("rul") > pl.col("pump").str.tail(1).cast(int))
    right = read(early, FLEET).rows
    assert followed(read, early, UNLABELLED).rows.equals(right)
    assert followed(read, early.rename({"rul": "heat", "heat": "rul"}), FLEET).rows.equals(right)
    (tested := fleet_table(seed=1).filter(pl.col("rul") > 9)).write_csv(tmp_path / "test.csv")
    got = followed(read, fleet_table().drop("rul"), UNLABELLED | {"test": tmp_path / "test.csv"})
    assert got.rows.filter(split="test")["target"].to_list() == tested["rul"].to_list()


def test_the_advice_on_a_leak_leaves_it_out(read):
    table = fleet_table().with_columns((pl.col("rul") * 2).alias("days left"), soon=pl.col("rul") < 9)
    assert followed(read, table, FLEET).rows.equals(read(fleet_table(), FLEET).rows)


@pytest.mark.parametrize(
    "ids",
    [
        [{"land": "BE"}, {"land": "FR"}],
        [{"no": 7}, {"no": 8}, {"no": 9}],
        [{"shop": s, "item": i} for s in "ab" for i in ("x y", "z")],
    ],
)
def test_the_advice_on_many_series_in_one_file_reads_the_first_alone(read, ids):
    table = pl.concat(
        series_table(seed=n).with_columns(pl.lit(v).alias(k) for k, v in own.items()) for n, own in enumerate(ids)
    )
    with pytest.raises(UserError) as refusal:
        read(table, SERIES)
    assert "--duplicates" not in str(refusal.value)
    assert followed(read, table, SERIES).rows.equals(read(series_table(), SERIES).rows)


def test_the_advice_on_two_sites_that_number_their_units_alike(read):
    table = pl.concat(fleet_table(seed=seed).with_columns(plant=pl.lit(name)) for seed, name in enumerate("AB"))
    assert followed(read, table, FLEET).rows.equals(read(fleet_table(), FLEET).rows)


def test_the_advice_on_a_date_whose_clock_is_in_further_columns(read):
    when = datetime(2021, 1, 1) + pl.row_index() * timedelta(minutes=30)
    table = series_table().with_columns(when=when.dt.date(), hr=when.dt.hour(), minute=when.dt.minute())
    assert followed(read, table, SERIES).rows.equals(read(series_table().with_columns(when=when), SERIES).rows)


def test_the_advice_on_a_few_repeats_and_on_irregular_steps_averages_only_those(read):
    table = series_table().drop("wind")
    for later in (timedelta(0), timedelta(minutes=7)):
        again = table[[5]].with_columns(pl.col("when") + later, load=pl.col("load") + 2)
        got = followed(read, pl.concat([table, again]), SERIES).rows["target"]
        assert got.to_numpy() == pytest.approx(table["load"].to_numpy() + (np.arange(900) == 5))


@pytest.mark.parametrize(("spelling", "way"), [("%d.%m.%Y %H.%M", 0), ("%m-%d-%Y %I:%M %p", 1), ("%d/%m/%y %H:%M", 0)])
def test_the_advice_on_ambiguous_dates_reads_them_as_it_says(read, spelling, way):
    table = series_table(hours=280).with_columns(
        when=pl.date_range(datetime(2000, 2, 1), datetime(2023, 5, 1), "1mo", eager=True).cast(pl.Datetime)
    )
    assert followed(read, table.write_csv(datetime_format=spelling), SERIES, way).rows.equals(read(table, SERIES).rows)


def test_the_advice_on_numbers_that_may_be_dates_or_thousands(read):
    serials = series_table().with_columns(when=44_197 + pl.row_index())
    assert followed(read, serials, SERIES, 0).rows["time"][0] == 1_609_459_200
    assert followed(read, serials, SERIES, 1).rows["time"][0] == 44_197
    doubtful = series_table().select("when", load=pl.format("1,{}", pl.int_range(100, 1000)))
    assert [followed(read, doubtful, SERIES, way).rows["target"][0] for way in (0, 1)] == [1100, 1.1]
    counts = pl.DataFrame({"when": np.tile(np.arange(200_001, 200_061), 12), "pump": np.arange(720) // 60})
    assert not followed(
        read, counts.with_columns(heat=np.sin(np.arange(720))), UNLABELLED | {"time": "when"}
    ).shape.dated


@pytest.mark.parametrize("dirt", [["ERR"], ["<0.5", "no data"], ["-inf"], ["9.96921e+36"], ["-500"] * 3, ["4000"] * 3])
def test_the_advice_on_words_and_odd_numbers_blanks_those_cells_alone(read, dirt):
    table, rows = series_table().with_columns(pl.col("wind") * 100), list(range(len(dirt)))
    table = table.with_columns(table["wind"].scatter([20, 21, 22], [4000.0, -500.0, 3000.0]))
    got = followed(read, with_cell(table, "load", dirt, rows), SERIES)
    assert got.rows.equals(read(with_cell(table, "load", None, rows), SERIES).rows)


def test_the_advice_on_a_far_value_that_is_true_keeps_it(read):
    table = with_cell(series_table(), "load", ["4000"] * 3 + ["-999"] * 2, [1, 2, 3, 4, 5])
    target = followed(read, table, SERIES, 1).rows["target"]
    assert (target.max(), target.null_count()) == (4000, 2)


def test_the_advice_on_a_short_second_series_and_on_points_that_may_part_thousands(read):
    table = pl.concat(series_table(hours, hours).with_columns(meter=pl.lit(f"M{hours}")) for hours in (900, 15))
    assert followed(read, table, SERIES).rows.equals(read(series_table(900, 900), SERIES).rows)
    counts = (series_table()["load"] * 21).cast(int)
    german = series_table().select("when", load=pl.Series(f"{each:,}".replace(",", ".") for each in counts))
    assert followed(read, german, SERIES, 1).rows["target"].to_list() == counts.to_list()


@pytest.mark.parametrize("header", [True, False])
def test_the_advice_on_a_second_sheet_loses_no_row(read, header):
    table = series_table()
    data = workbook(**{"2021 a": table[:500], "2021 b": table[500:]}, headers=[True, header])
    assert followed(read, data, SERIES, file="data.xlsx").rows.equals(read(table, SERIES).rows)
    assert len(read(data, SERIES, "data.xlsx", sheet="2021 A").rows) == 500
