import gzip
import io
import zipfile
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from rulloss.data.dataset import Request
from rulloss.errors import UserError
from rulloss.storage.readers import cells, files
from rulloss.storage.sources.source import Reading, read_source
from rulloss.storage.store import Store
from tests.flows.commands import environment, rulloss
from tests.helpers import FLEET, SERIES, fleet_table, series_table, with_cell


def saved_somehow(table, random):
    """The same table under a random mix of the ways in which people save one."""
    separator = random.choice([",", ";", "\t", "|"])
    table = table.sample(fraction=1, shuffle=True, seed=int(random.integers(99))).select(
        random.permutation(table.columns).tolist()
    )
    spelling = random.choice(
        [
            "%Y-%m-%dT%H:%M:%S",
            "%d/%m/%Y %H:%M",
            "%m/%d/%Y %I:%M:%S %p",
            "%d.%m.%Y %H:%M:%S",
            "%d %b %Y %H:%M",
            "%Y/%m/%d %H:%M",
            "%Y-%m-%d %H:%M:%S+00:00",
        ]
    )
    text = table.rename(random.choice([str.upper, str.title, str])).write_csv(
        separator=separator,
        decimal_comma=bool(random.integers(2)),
        datetime_format=spelling,
        quote_style=random.choice(["necessary", "always"]),
    )
    lines = text.splitlines()
    lines.insert(int(random.integers(2, len(lines))), random.choice(["", "  ", separator * (table.width - 1)]))
    titles = [[], ["Export for Zürich", ""], ["Report" + separator * (table.width - 1)], ["# saved, at last"]]
    text = random.choice(["\n", "\r\n"]).join(titles[random.integers(4)] + lines)
    return text.encode(random.choice(["utf-8", "utf-8-sig", "utf-16"]))


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    ("table", "options"), [(fleet_table(), FLEET), (series_table(), SERIES)], ids=["fleet", "series"]
)
def test_any_way_of_saving_gives_the_same_dataset(read, table, options, seed):
    clean, other = read(table, options), read(saved_somehow(table, np.random.default_rng(seed)), options)
    assert other.rows.equals(clean.rows)
    assert other.shape == clean.shape


@pytest.mark.parametrize(
    ("table", "options"), [(fleet_table(), FLEET), (series_table(), SERIES)], ids=["fleet", "series"]
)
def test_parquet_xlsx_and_gzip_give_the_same_dataset(read, tmp_path, table, options):
    table.write_parquet(tmp_path / "made.parquet")
    table.write_excel(tmp_path / "made.xlsx", position="B3")
    (tmp_path / "made.csv.gz").write_bytes(gzip.compress(table.write_csv().encode()))
    for name in ("made.parquet", "made.xlsx", "made.csv.gz"):
        assert read((tmp_path / name).read_bytes(), options, name).rows.equals(read(table, options).rows)


def test_a_fleet_keeps_its_values_and_says_what_it_left_out(read):
    table = fleet_table().with_row_index("no").with_columns(make=pl.lit("A"), remark=pl.format("seen {}x", "heat"))
    got = read(table, FLEET)
    assert (
        got.rows.select("unit", "time", "target", "input:heat", "input:site").rows()
        == table.select("pump", "hour", "rul", "heat", "site").rows()
    )
    lives = sorted(table.group_by("pump").agg(pl.col("hour").max())["hour"])
    assert got.shape.cap == pytest.approx(0.6 * lives[5])
    assert got.notes[-2] == "inputs: heat, shake, site (categories)"
    assert got.notes[-1].startswith("left out: make (constant), no (a row counter), remark (text with")


def test_dates_uneven_steps_and_censored_units(read):
    last = pl.col("hour") == pl.col("hour").max().over("pump")
    table = fleet_table().filter((pl.col("hour") % 7 != 3) | last)
    table = table.with_columns(
        day=datetime(2020, 1, 1) + pl.col("hour") * timedelta(days=1), broke=last & (pl.col("pump") < "P-08")
    )
    got = read(table, FLEET, time=("day",), rul="", failed="broke", exclude=("rul", "hour"))
    assert got.shape.time_unit == "days"
    assert (
        got.rows["target"].to_list() == table.select(pl.when(pl.col("pump") < "P-08").then("rul")).to_series().to_list()
    )
    assert "8 with a known failure, 4 censored" in got.notes[0]


life = pl.col("hour").max().over("pump")


@pytest.mark.parametrize(
    "disguise",
    [
        pl.col("rul") * 60 + 5,
        pl.col("rul").clip(upper_bound=20),
        (pl.col("rul") <= 10).cast(int),
        pl.col("hour") / life,
        life,
        pl.when(pl.col("rul") < 9).then(pl.lit("bad")).otherwise(pl.lit("ok")),
    ],
)
def test_the_target_in_disguise_is_refused_by_name(read, disguise):
    table = fleet_table().with_columns(health=disguise)
    with pytest.raises(UserError, match=r"'health' .* --exclude health"):
        read(table, FLEET)
    assert "health" not in read(table, FLEET, exclude=("Health",)).shape.inputs
    assert "health" in read(table, FLEET, keep=("health",)).shape.inputs


def test_a_series_input_from_the_future_is_refused_but_not_one_from_the_past(read):
    with pytest.raises(UserError, match="'next' is the target 24 steps later"):
        read(series_table().with_columns(next=pl.col("load").shift(-24)), SERIES)
    assert "last" in read(series_table().with_columns(last=pl.col("load").shift(24)), SERIES).shape.inputs


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", FLEET, "is empty"),
        ("pump,hour,rul\n", FLEET, "is empty"),
        (b"\x00\xff\x13\x88" * 500, FLEET, "data.csv"),
        (fleet_table().write_csv()[:-14], FLEET, "cut or damaged"),
        (fleet_table(), FLEET | {"unit": "pumps"}, "Did you mean 'pump'"),
        (fleet_table(units=4), FLEET, "Too few failures"),
        (fleet_table().with_columns(rul=3), FLEET, "constant"),
        (fleet_table().with_columns(pl.col("rul") * 60), FLEET, "unit of the time column"),
        (fleet_table().rename({"rul": "heat", "heat": "rul"}), FLEET, "--rename rul=heat --rename heat=rul"),
        (
            with_cell(fleet_table(), "heat", "about 60"),
            FLEET,
            "row 6, column 'heat': 'about 60' is not a finite number",
        ),
        (with_cell(fleet_table(), "heat", "inf"), FLEET, "not a finite number"),
        (with_cell(fleet_table(), "hour", "4"), FLEET, "unit 'P-00' at 4 has repeated rows that disagree"),
        (with_cell(fleet_table().drop("rul"), "hour", "4"), FLEET | {"rul": ""}, "repeated rows that disagree"),
        (with_cell(fleet_table(), "pump", ""), FLEET, "row 6: 'pump' has no value"),
        (
            fleet_table().with_columns(broke=pl.col("hour") % 20 == 5),
            FLEET | {"rul": "", "failed": "broke"},
            "fails more than once",
        ),
        (series_table().with_columns(load=1), SERIES, "constant"),
        (series_table(hours=50), SERIES, "at least 100"),
        (series_table(hours=280).write_csv(datetime_format="%d/%m/%Y %H:%M"), SERIES, "day first or month first"),
        (
            series_table().select("when", load=pl.format("1,{}", pl.int_range(100, 1000))),
            SERIES,
            "thousands or decimals",
        ),
        (with_cell(series_table(), "when", "2921-01-01 00:00:00"), SERIES, "a grid of"),
        (with_cell(series_table(), "when", "Total"), SERIES, "'Total' is not a time"),
        *[
            (fleet_table(), FLEET | {"name": name}, "can't name a dataset")
            for name in ("a'b", "<script>", "=1+1", "$x_1$", "../x")
        ],
        (fleet_table(), FLEET | {"name": "fd001"}, "built-in"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_a_fault_gets_a_message_that_names_it(read, content, options, message):
    with pytest.raises(UserError, match=message):
        read(content, options)


@pytest.mark.parametrize(
    ("site", "encoding"), [("soë rüdô-duçvîdä", "utf-8"), ("俭李唬茶", "utf-8"), ("zürich €", "cp1252")]
)
def test_text_survives_its_encoding(read, site, encoding):
    assert site in read(fleet_table().write_csv().replace("north", site).encode(encoding), FLEET).rows["input:site"]


def test_numbers_that_stand_for_dates(read):
    clean = series_table()
    serials = clean.with_columns(when=(44_197 + pl.int_range(pl.len()) / 24).round(8))
    with pytest.raises(UserError, match="--date-format serial"):
        read(serials, SERIES)
    assert read(serials, SERIES, date_format="serial").rows.equals(read(clean, SERIES).rows)
    daily = clean.with_columns(when=datetime(2021, 1, 1) + pl.int_range(pl.len()) * timedelta(days=1))
    assert read(daily.write_csv(datetime_format="%Y%m%d"), SERIES).rows.equals(read(daily, SERIES).rows)


def test_an_ambiguity_is_resolved_by_its_flag(read):
    table = series_table(hours=280)
    assert read(table.write_csv(datetime_format="%d/%m/%Y %H:%M"), SERIES, date_format="%d/%m/%Y %H:%M").rows.equals(
        read(table, SERIES).rows
    )
    doubtful = series_table().select("when", load=pl.format("1,{}", pl.int_range(100, 1000)))
    assert [read(doubtful, SERIES, decimal=mark).rows["target"][0] for mark in ".,"] == [1100, 1.1]


@pytest.mark.parametrize(("rule", "kept"), [("first", 10), ("last", 30), ("mean", 20)])
def test_repeated_times_follow_the_rule_and_those_that_agree_need_none(read, rule, kept):
    table = series_table()
    assert read(pl.concat([table, table.head(3)]), SERIES).rows.equals(read(table, SERIES).rows)
    twice = pl.concat([table.head(1).with_columns(load=10.0), table[1:], table.head(1).with_columns(load=30.0)])
    assert read(twice, SERIES, duplicates=rule).rows["target"][0] == kept


def test_monthly_data_keeps_one_step_a_month(read):
    months = pl.date_range(datetime(1990, 1, 1), datetime(2019, 12, 1), "1mo", eager=True)
    got = read(pl.DataFrame({"when": months, "load": np.arange(360) % 12}).write_csv(date_format="%Y-%m"), SERIES)
    assert (len(got.rows), got.shape.seasons, got.shape.lead) == (360, (12,), 1)
    assert "0 absent steps" in got.notes[1]


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (cells, "MAX_ROWS", 100, "rows, and the limit is 100"),
        (cells, "MAX_COLUMNS", 2, "3 columns"),
        (files, "MAX_BYTES", 20_000, "unpacks to more"),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, module, limit, value, message):
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(UserError, match=message):
        read(gzip.compress(series_table().write_csv().encode()), SERIES, "data.csv.gz")


def test_real_fleets_and_series_give_their_published_figures(store, real_data):
    def read(kind, file, **options):
        return read_source(Request(kind, str(real_data / "samples" / file), "name", **options), Reading(store))[0]

    filters = {
        "unit": "Data_No",
        "time": ("Time",),
        "rul": "RUL",
        "test": str(real_data / "samples/fleets/filter_quality_test.csv.gz"),
    }
    with pytest.raises(UserError, match="swapped"):
        read("fleet", "fleets/filter_quality_train.csv.gz", **filters)
    notes = read(
        "fleet", "fleets/filter_quality_train.csv.gz", **filters, rename=("RUL=Dust_feed", "Dust_feed=RUL")
    ).notes
    assert [note.split(";")[0] for note in notes[:2]] == ["train: 35 units, 42,440 rows", "test: 20 units, 18,855 rows"]
    drives = read(
        "fleet", "fleets/backblaze_toshiba_last10.csv.gz", unit="serial_number", time=("date",), failed="failure"
    )
    assert drives.notes[0].startswith("train: 534 units, 5,335 rows; 79 with a known failure, 455 censored")
    assert (
        read("fleet", "fleets/nasa_milling.csv.gz", unit="case", time=("time",))
        .notes[0]
        .startswith("train: 16 units, 167 rows")
    )

    air = read("series", "series/beijing_pm25.csv.gz", time=("year", "month", "day", "hour"), target="pm2.5").rows[
        "target"
    ]
    assert (len(air), air.null_count(), round(air.mean(), 2)) == (43_824, 2_067, 98.61)
    with pytest.raises(UserError, match=r"\(4 such times"):
        read("series", "series/belgian_day_ahead_price.csv.gz", time=("Date",), target="Euro")
    price = read(
        "series", "series/belgian_day_ahead_price.csv.gz", time=("Date",), target="Euro", duplicates="mean"
    ).rows["target"]
    assert (len(price), price.min(), price.max(), (price < 0).sum()) == (42_091, -462.33, 871, 1_417)


def test_none_is_a_category_in_text_and_a_gap_among_numbers(read):
    table = with_cell(fleet_table(), "heat", "None").with_columns(
        alarm=pl.when(hour=3).then(pl.lit("Low")).otherwise(pl.lit("None"))
    )
    got = read(table, FLEET).rows
    assert (got["input:alarm"][2:5].to_list(), got["input:heat"].null_count()) == (["none", "low", "none"], 1)


@pytest.mark.parametrize("spelling", ["%Y%m%d%H", "%Y%m%d%H%M%S", "%d/%m/%y %H:%M"])
def test_compact_and_short_dates(read, spelling):
    assert read(series_table().write_csv(datetime_format=spelling), SERIES).rows.equals(
        read(series_table(), SERIES).rows
    )


def test_a_short_year_that_may_come_first_is_ambiguous(read):
    with pytest.raises(UserError, match="year first"):
        read(series_table().write_csv(datetime_format="%y-%m-%d %H:%M"), SERIES)


def test_a_test_file_may_reuse_ids_and_give_only_last_ruls_but_not_hold_the_training_units(read, tmp_path):
    other = fleet_table(seed=1).filter(pl.col("rul") >= 7)
    other.with_columns(rul=pl.when(rul=7).then("rul")).write_csv(test := tmp_path / "test.csv")
    assert (
        read(fleet_table(), FLEET, test=str(test)).rows.filter(split="test")["target"].to_list()
        == other["rul"].to_list()
    )
    fleet_table().gather_every(5).write_csv(test)
    with pytest.raises(UserError, match="12 of the training units"):
        read(fleet_table(), FLEET, test=str(test))


def test_a_failure_flag_is_not_passed_over_and_may_be_a_word(read):
    broke = (pl.col("rul") == 0) & (pl.col("pump") < "P-08")
    with pytest.raises(UserError, match="--failed failure"):
        read(fleet_table().with_columns(failure=broke).drop("rul"), FLEET, rul="")
    table = (
        fleet_table().with_columns(state=pl.when(broke).then(pl.lit("SEIZED")).otherwise(pl.lit("running"))).drop("rul")
    )
    with pytest.raises(UserError, match="--failed state=seized"):
        read(table, FLEET, rul="")
    assert "8 with a known failure, 4 censored" in read(table, FLEET, rul="", failed="State=seized").notes[0]


def test_a_word_can_be_named_as_a_missing_value(read):
    assert read(with_cell(fleet_table(), "heat", "ERR"), FLEET, missing=("ERR",)).rows["input:heat"].null_count() == 1


@pytest.mark.parametrize("cell", ["XFD1048576", "XFD70", "RZ1048576"])
def test_a_stray_cell_far_out_in_a_sheet_is_refused_before_memory_is_asked_for(tmp_path, cell):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        fleet_table().write_excel(book)
        book.worksheets()[0].write(cell, "x")
    # In a process of its own, since the fault would abort it.
    options = ["--name", "x", "--unit", "pump", "--time", "hour"]
    assert f"reach to {cell[:2]}" in rulloss(
        environment(Store(tmp_path / "store")), "ingest", "fleet", tmp_path / "far.xlsx", *options, status=2
    )


def test_a_far_cell_that_is_only_formatted_does_no_harm(read, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        fleet_table().write_excel(book)
        book.worksheets()[0].write_blank("XFD1048576", None, book.add_format({"bold": True}))
    assert read((tmp_path / "far.xlsx").read_bytes(), FLEET, "data.xlsx").rows.equals(read(fleet_table(), FLEET).rows)


def test_a_stray_cell_far_out_in_an_ods_sheet_is_refused_too(read):
    cell = '<table:table-cell office:value-type="float" office:value="1"/>'
    gaps = '<table:table-row table:number-rows-repeated="999998"/><table:table-row>'
    gaps += '<table:table-cell table:number-columns-repeated="900"/>'
    with zipfile.ZipFile(data := io.BytesIO(), "w") as book:
        book.writestr("content.xml", f"<table:table><table:table-row>{cell}</table:table-row>{gaps}{cell}")
    with pytest.raises(UserError, match="reach to AHQ1000000"):
        read(data.getvalue(), FLEET, "data.ods")
