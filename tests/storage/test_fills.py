import io

import numpy as np
import polars as pl
import pytest

from rulloss.errors import UserError
from tests.helpers import FLEET, SERIES, fleet_table, series_table


def with_values(table, column, value, rows):
    return table.with_columns(table[column].cast(pl.Float64).scatter(rows, value))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fill", [-999, -9999, 9999, 999.9, -99.99, -200, -7999, -32768, 65535, 9_999_999])
@pytest.mark.parametrize(
    ("table", "options", "column"),
    [(series_table(), SERIES, "load"), (series_table(), SERIES, "wind"), (fleet_table(), FLEET, "heat")],
)
def test_a_fill_gives_the_dataset_of_an_empty_cell(read, table, options, column, fill, seed):
    rows = np.random.default_rng(seed).choice(len(table), [2, 30, 400][seed], replace=False)
    got = read(with_values(table, column, fill, rows), options)
    assert got.rows.equals(read(with_values(table, column, None, rows), options).rows)
    assert f"{fill} is taken as a fill, so as missing, in {column}" in got.notes


def test_fills_are_found_beside_each_other_in_single_precision_and_below_values_that_are_never_negative(read):
    table = with_values(with_values(series_table(), "load", -999.9, [1, 2]), "load", -9999, [3, 4])
    table = with_values(table.with_columns(pl.col("wind") * 500), "wind", -200, [7, 8, 9])
    table.cast({"load": pl.Float32}).write_parquet(data := io.BytesIO())
    rows = read(data.getvalue(), SERIES, "data.parquet").rows
    assert (rows["target"].null_count(), rows["input:wind"].null_count()) == (4, 3)


load = pl.col("load")


@pytest.mark.parametrize(
    ("values", "fill", "count"),
    [
        (pl.when(pl.row_index() == 70).then(-1200).otherwise(load), -999, 40),
        (pl.when(pl.row_index() == 70).then(850).otherwise(load), 999, 40),
        ((load / 4 - 9).round(), 99, 12),
        (load * 20, -1, 40),
        (load * 3 - load.min() * 3, -9, 40),
        (load * 30, -999, 1),
    ],
)
def test_a_fill_is_found_beside_a_spike_among_few_values_and_as_the_only_negative(read, values, fill, count):
    table = with_values(series_table().with_columns(load=values), "load", fill, list(range(count)))
    assert read(table, SERIES).rows["target"].null_count() == count


@pytest.mark.parametrize(
    "values",
    [
        pl.when(pl.row_index() == 70).then(5000).otherwise(load),
        pl.when(pl.row_index() % 300 == 70).then(load * 40).otherwise(load),
        (load * 1.8).clip(upper_bound=99.9),
        (load * 18).clip(upper_bound=999),
        pl.when(pl.row_index() % 9 == 0).then(0).otherwise(load + 5000),
        (load - 38).round().clip(-1),
        (load / 10 - 5).round().clip(-1, 1),
        (load / 3).round() * 2 + 19.99 + 16 * (load > 62),
        pl.when(pl.row_index() < 2).then(99).otherwise(load.round()),
        pl.when(pl.row_index() < 9).then(-99).otherwise(-load.round() - 20),
        pl.when(load > 50).then(99).when(load > 45).then(50).otherwise(0),
    ],
    ids=[
        "spike",
        "spikes",
        "saturated",
        "saturated at 999",
        "zeros",
        "floor at -1",
        "codes",
        "prices",
        "99",
        "-99",
        "set points",
    ],
)
def test_a_true_reading_is_no_fill(read, values):
    table = series_table().with_columns(load=values.cast(pl.Float64))
    assert read(table, SERIES).rows["target"].equals(table["load"])


@pytest.mark.parametrize("mark", [9999, 999, 500, -1])
def test_a_rul_that_stands_still_far_off_is_a_censored_unit(read, mark):
    marked = pl.when(pl.col("pump") >= "P-08").then(mark).otherwise("rul")
    table = fleet_table().with_columns(rul=marked)
    if mark == 500:
        with pytest.raises(UserError, match="exactly 500"):
            read(table, FLEET)
    assert "8 with a known failure, 4 censored" in read(table, FLEET, missing="500" * (mark == 500)).notes[0]


def test_a_capped_rul_is_no_fill_but_one_that_is_always_0_is_refused(read):
    young = (pl.col("pump") == "P-00") & (pl.col("rul") < 30)
    table = fleet_table().filter(~young).with_columns(pl.col("rul").clip(upper_bound=30))
    assert read(table, FLEET).rows["target"].equals(table["rul"].cast(pl.Float64))
    with pytest.raises(UserError, match="0 on every row of unit 'P-03'"):
        read(fleet_table().with_columns(rul=pl.when(pump="P-03").then(0).otherwise("rul")), FLEET)


def test_one_unit_may_differ_from_all_others(read):
    size = pl.when(pump="P-03").then(900).otherwise(pl.col("pump").str.tail(2).cast(int) + 10)
    assert read(fleet_table().with_columns(size=size), FLEET).rows["input:size"].max() == 900


@pytest.mark.parametrize("spelling", ["51", "51.0", "51.00", "5.1e1", "51,0"])
def test_missing_matches_numbers_by_value_but_never_a_time_or_an_id(read, spelling):
    table = fleet_table().with_columns(
        pl.col("heat").cast(pl.String).str.replace(".", "," if "," in spelling else ".", literal=True)
    )
    table = table.with_columns(table["heat"].scatter([3, 4], spelling), pump=pl.col("pump").replace("P-00", "51"))
    rows = read(table.drop("rul"), FLEET, rul="", missing="51").rows
    assert (len(rows), rows["input:heat"].null_count()) == (len(table), 2)


def test_missing_may_be_for_one_column_and_keep_takes_a_value_as_it_is(read):
    table = with_values(with_values(series_table(), "load", 50, [1, 2]), "wind", 50, [3])
    rows = read(table, SERIES, missing="Wind=50").rows
    assert (rows["target"].null_count(), rows["input:wind"].null_count()) == (0, 1)
    assert read(with_values(table, "load", 999, [1, 2]), SERIES, keep="load=999").rows["target"].max() == 999


def test_the_summary_shows_each_columns_range_and_missing_share(read):
    table = pl.DataFrame(
        {"when": range(400), "load": [None] * 10 + [1.5, 3.5, 2.5] * 130, "sky": ["Sun", "rain"] * 200}
    )
    assert read(table, SERIES).notes[3:5] == (
        "load: 1.5 to 3.5, mean 2.5; 2.5% missing",
        "sky: rain, sun; none missing",
    )
