"""Rows and cells that could vanish or change on their way in."""

import io

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from rulloss.errors import UserError
from tests.helpers import FLEET, SERIES, fleet_table, series_table, with_cell, workbook

UNLABELLED = FLEET | {"rul": ""}


@pytest.mark.parametrize("which", ["P-0[01]", "P-.*"])
def test_ids_may_start_with_a_hash_while_comments_are_still_skipped(read, which):
    table = fleet_table().with_columns(pl.col("pump").str.replace(f"({which})", "# ${1}"))
    header, *lines = table.write_csv().splitlines()
    lines.insert(9, "# recalibrated")
    lines.insert(20, "# checked, a, b, c, d, e")
    got = read("\n".join(["# pumps", header, *lines]), FLEET).rows
    assert sorted(got.select("unit", "time").rows()) == sorted(table.select("pump", "hour").rows())


@pytest.mark.parametrize(("table", "options"), [(fleet_table(), FLEET), (series_table(), SERIES)])
def test_a_row_that_is_commented_out_stays_out_and_a_header_may_be_a_comment(read, table, options):
    lines = table.write_csv().splitlines()
    lines[0], lines[6] = f"# {lines[0]}", f"# {lines[6]}"
    got = read("\n".join(lines), options)
    assert got.rows.equals(read(pl.concat([table[:5], table[6:]]), options).rows)
    assert "rows left out: 1 that start with #, as comments" in got.notes


@pytest.mark.parametrize(
    "line", ["Total,{},,1,2", "Grand Total,,,1,2", "P-03 Subtotal,9,,1,2", ",Mean,,1,2", "合計,{},,1,2"]
)
def test_a_row_of_totals_is_no_unit(read, line):
    table = fleet_table().drop("rul")
    got = read(table.write_csv() + line.format(table["hour"].sum()), UNLABELLED)
    assert got.rows.equals(read(table, UNLABELLED).rows)
    assert "rows left out: 1 of totals" in got.notes


def test_a_series_may_end_in_totals_and_a_unit_may_be_called_total(read):
    assert len(read(series_table().write_csv() + "Sum,9,9\nAverage,1,1", SERIES).rows) == 900
    assert (
        read(fleet_table().with_columns(pl.col("pump").replace("P-11", "Total")), FLEET).rows["unit"].n_unique() == 12
    )


@pytest.mark.parametrize("typo", ["p-00", "P-00.", "\uff30-00", "P-00\0"])
def test_a_slip_in_an_id_makes_no_unit_of_its_own(read, typo):
    with pytest.raises(UserError, match=r"row 6, column 'pump': .* is nearly 'P-00'"):
        read(with_cell(fleet_table(), "pump", typo), FLEET)
    assert read(fleet_table().with_columns(pl.col("pump").replace("P-01", typo)), FLEET).rows["unit"].n_unique() == 12


def test_ids_are_neither_merged_nor_split(read):
    names = {"P-00": "1", "P-01": "1,000", "P-02": "1.000", "P-03": "Pump 3", "P-04": "4"}
    table = fleet_table().with_columns(pl.col("pump").replace(names))
    first = table["pump"].is_first_distinct().arg_true()
    table = with_cell(with_cell(table, "pump", "Pump\u00a03\u200b", first[3] + 2), "pump", "4.0", first[4] + 2)
    assert set(read(table, FLEET).rows["unit"]) == {*names.values(), *(f"P-{n:02}" for n in range(5, 12))}


@pytest.mark.parametrize(
    "spelling",
    ["({})", "{}-", "−{}", "(${})", "$({})", "$ ({})", "({}) €", "({} €)", "–{}", "-{} µg/m³", "-CHF {}", "-R$ {}"],
)
@pytest.mark.parametrize("every", [1, 3])
def test_an_accountants_negatives(read, spelling, every):
    table = series_table().with_columns(pl.col("load") * pl.when(pl.row_index() % every == 0).then(-1).otherwise(1))
    positive = spelling.translate(str.maketrans("", "", "()-−–"))
    cells = [(spelling if each < 0 else positive).format(abs(each)) for each in table["load"]]
    assert read(table.with_columns(load=pl.Series(cells)), SERIES).rows["target"].equals(table["load"])


@pytest.mark.parametrize(
    ("dirt", "message"), [("n.v.", "'n.v.' is not a finite number"), ("1,5", "'1,5' leaves in doubt")]
)
def test_one_dirty_cell_among_three_decimals_is_named_and_changes_no_other(read, dirt, message):
    table = series_table().select("when", load=pl.format("1.{}", pl.int_range(100, 1000)))
    with pytest.raises(UserError, match=f"row 6, column 'load': {message}"):
        read(with_cell(table, "load", dirt), SERIES)


def test_a_spreadsheets_accounting_format(read):
    amounts = (series_table()["load"] * 250 - 11_000).round(2).scatter(7, 0)
    cells = [f" $({-each:,.2f})" if each < 0 else f" ${each:,.2f} " if each else " $-   " for each in amounts]
    assert read(series_table().with_columns(load=pl.Series(cells)), SERIES).rows["target"].equals(amounts)


def test_first_rows_without_readings_stay_while_a_row_of_units_goes(read):
    table = series_table().drop("wind").with_columns(pl.when(pl.row_index() > 4).then("load"))
    header, *lines = table.write_csv(datetime_format="%d %b %Y %I:%M %p").splitlines()
    assert read("\n".join([header, "UTC,m3/h", *lines]), SERIES).rows.equals(read(table, SERIES).rows)


def test_a_second_sheet_whose_header_differs_a_little_is_not_dropped(read):
    data = workbook(A=series_table()[:500], B=series_table()[500:].rename({"load": "load (kW)"}))
    with pytest.raises(UserError, match="sheets A and B"):
        read(data, SERIES, "data.xlsx")


def test_further_disguises_of_the_future(read):
    life = pl.col("hour").max().over("pump")
    with pytest.raises(UserError, match="'size' follows from each unit's length of life"):
        read(fleet_table().with_columns(size=life.cast(float).sqrt().exp()), FLEET)
    with pytest.raises(UserError, match="change over the next 1 steps"):
        read(series_table().with_columns(move=pl.col("load").diff().shift(-1)), SERIES)
    assert "serial (another id)" in read(fleet_table().with_columns(serial="no " + pl.col("pump")), FLEET).notes[-1]


def test_codes_stay_categories_but_measurements_with_a_word_do_not_become_any(read):
    table = series_table().with_columns(gear=pl.Series(["1", "2", "3", "4", "N", "R"] * 150))
    assert read(table, SERIES).rows["input:gear"].dtype == pl.String
    with pytest.raises(UserError, match="'trace' is not a finite number"):
        read(table.with_columns(wind=pl.when(pl.col("wind") < 3).then(pl.lit("trace")).otherwise("wind")), SERIES)


@pytest.mark.parametrize("size", [1e-4, 1e-10, 1e-15])
def test_tiny_values_of_a_sheet_keep_their_digits(read, size):
    table = series_table().with_columns(load=np.random.default_rng(0).uniform(1, 2, 900) * size)
    got = read(workbook(data=table), SERIES, "data.xlsx").rows["target"]
    assert got.to_numpy() == pytest.approx(table["load"].to_numpy(), rel=1e-14, abs=0)


def test_a_sheet_that_describes_the_columns_is_passed_over_and_a_wrong_name_is_refused(read):
    data = workbook(About=pl.DataFrame({"column": ["when", "load"], "is": ["stamp", "kW"]}), Data=series_table())
    assert len(read(data, SERIES, "data.xlsx").rows) == 900
    with pytest.raises(UserError, match="Did you mean 'Data'"):
        read(data, SERIES, "data.xlsx", sheet="Daten")
    with pytest.raises(UserError, match="no workbook"):
        read(series_table(), SERIES, sheet="Data")


def test_a_sheets_date_and_clock_columns_make_one_time_whatever_format_is_given(read):
    table = series_table()
    with xlsxwriter.Workbook(data := io.BytesIO()) as book:
        table.with_columns(pl.col("when").dt.date(), clock=pl.col("when").dt.time()).write_excel(book)
    got = read(data.getvalue(), SERIES, "data.xlsx", time="when,clock", date_format="%d/%m/%Y")
    assert got.rows.equals(read(table, SERIES).rows)


@pytest.mark.parametrize("file", ["data.csv", "data.parquet"])
def test_the_index_of_a_filtered_pandas_frame_is_no_input_and_a_duration_is_one(read, file):
    frame = (
        fleet_table().with_columns(warm_up=pl.duration(seconds=pl.col("heat").cast(int))).to_pandas().query("hour != 7")
    )
    got = read(frame.to_csv() if file == "data.csv" else frame.to_parquet(), FLEET, file)
    assert got.shape.inputs == ("heat", "shake", "site", "warm_up")
    assert got.rows["input:warm_up"].to_list() == frame["warm_up"].dt.seconds.tolist()


def test_where_takes_alternatives_for_one_column_and_all_of_several(read):
    table = fleet_table(24).with_columns(line=pl.col("pump").str.tail(2).cast(float) % 3, town=pl.lit("Paris, TX"))
    got = read(table, FLEET, where="Site=NORTH,line=0,line=1,town=paris, tx")
    assert got.rows["unit"].unique().sort().to_list() == [f"P-{n:02}" for n in (0, 4, 6, 10, 12, 16, 18, 22)]
    for where, message in (("site=west", "It has: north, south"), ("site", "COLUMN=VALUE"), ("sight=a", "'site'")):
        with pytest.raises(UserError, match=message):
            read(table, FLEET, where=where)


late = pl.col("hour") >= pl.col("pump").str.tail(2).cast(int) * 3


@pytest.mark.parametrize("dated", [False, True])
def test_a_length_of_life_is_a_leak_when_records_start_at_different_ages(read, dated):
    table = fleet_table().with_columns(life=pl.col("hour").max().over("pump"), age="hour").filter(late).drop("rul")
    days = pl.duration(days=pl.col("hour") + pl.col("pump").str.tail(2).cast(int) * 37 % 100)
    table = table.with_columns(hour=pl.date(2020, 1, 1) + days) if dated else table
    with pytest.raises(UserError, match="'life' is each unit's length of life"):
        read(table, UNLABELLED)
    first_age = table.with_columns(life=pl.col("age").min().over("pump"))
    assert "life" in read(first_age, UNLABELLED).shape.inputs


@pytest.mark.parametrize("outcome", [pl.lit(1), pl.lit("replaced"), pl.col("pump").str.tail(1).cast(int) + 1])
@pytest.mark.parametrize("others", [None, 0])
def test_an_outcome_as_a_constant_column_is_a_leak(read, outcome, others):
    failed = pl.col("pump") < "P-07"
    table = fleet_table().with_columns(
        rul=pl.when(failed).then("rul"), end=pl.when(failed).then(outcome).otherwise(others)
    )
    if table["end"].drop_nulls().n_unique() == 1:
        assert "end" not in read(table, FLEET).shape.inputs
    else:
        with pytest.raises(UserError, match="'end' says whether each unit failed"):
            read(table, FLEET)


def test_a_switch_is_no_row_counter_when_units_have_two_rows(read):
    table = (
        fleet_table(40)
        .filter(pl.col("hour") < 2)
        .with_columns(valve="hour", hour=pl.col("hour") * 5, rul=pl.col("rul") * 5)
    )
    assert "valve" in read(table, FLEET, cap=400).shape.inputs


def test_a_quote_that_never_closes_gets_a_message(read):
    with pytest.raises(UserError, match="not a well-formed table"):
        read("pump,hour\n" + "1,2\n" * 20 + '"x' + ("y" * 15_000 + ",1\n") * 30, FLEET)
