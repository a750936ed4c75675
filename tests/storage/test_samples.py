"""The sample files that are awkward to read, with the figures of their README."""

from datetime import datetime

import pytest

import rulloss
from rulloss.errors import UserError
from rulloss.storage import datasets

SERIES, FLEET = {"time": "time", "target": "y"}, {"unit": "unit", "time": "t"}


@pytest.fixture
def ingest(real_data, store):
    def ingest(file, options):
        kind, path = "fleet" if "unit" in options else "series", real_data / "samples" / "awkward" / file
        notes = rulloss.ingest(kind, path, name="x", store=store.root, **options).notes["x"]
        return datasets.load(store, "x"), notes

    return ingest


@pytest.mark.parametrize(
    ("file", "options", "column", "count", "mean"),
    [
        ("fill-999_target.csv", {}, "target", 585, 49.97),
        ("fill_input.csv", {}, "input:x", 585, 19.86),
        ("fill_float.csv", {"missing": "-999"}, "target", 585, 49.97),
        ("fill.parquet", {"missing": "-999"}, "target", 585, 49.97),
        ("allparen.csv", {}, "target", 600, -49.98),
        ("../series/air_quality.csv.gz", {"time": "Date,Time", "target": "CO(GT)"}, "target", 7674, 2.153),
    ],
)
def test_values(ingest, file, options, column, count, mean):
    values = ingest(file, SERIES | options)[0].rows[column]
    assert (values.count(), values.mean()) == (count, pytest.approx(mean, abs=0.005))


def test_tiny_values_and_the_fills_of_mauna_loa(ingest):
    assert ingest("tiny10.xlsx", SERIES)[0].rows["target"].n_unique() == 534
    rows = ingest("../series/mauna_loa_co2.csv.gz", {"time": "year,month", "target": "average"})[0].rows
    assert all(rows[f"input:{name}"].min() >= 0 for name in ("ndays", "sdev", "unc"))


MIDC = {"time": "Year,DOY,MST", "target": "Direct Normal [W/m^2]"}


@pytest.mark.parametrize(
    ("file", "options", "count", "first", "step"),
    [
        ("cont.xlsx", {"sheet": "A,B"}, 600, "2023-01-01", "1:00:00"),
        ("dict.xlsx", {}, 600, "2023-01-01", "1:00:00"),
        ("m_start.csv", {}, 300, "2000-01-01", "1 month"),
        ("business.csv", {}, 1000, "2020-01-06", "1 business day"),
        ("q_parts.csv", {"time": "year,quarter"}, 240, "1960-01-01", "1 quarter"),
        ("q_text.csv", {}, 240, "1960-01-01", "1 quarter"),
        ("yy_old.csv", {}, 720, "1960-01-01", "1 month"),
        ("yyyyww.csv", {}, 400, "2015-01-05", "7 days"),
        ("isoweek.csv", {}, 400, "2015-01-05", "7 days"),
        ("m_dot.csv", {}, 300, "2000-01-01", "1 month"),
        ("epoch_s.csv", {}, 600, "2023-03-01", "1:00:00"),
        ("h24_two.csv", {"time": "date,hour"}, 600, "2023-01-01 01:00", "1:00:00"),
        ("date_h_m.csv", {"time": "date,hour,minute"}, 600, "2023-01-01", "0:30:00"),
        ("iso_ampm.csv", {}, 600, "2023-01-01", "1:00:00"),
        ("utc_abbr.csv.gz", {}, 6000, "2023-03-01", "1:00:00"),
        ("semi_month.csv", {}, 400, "2005-01-01", "half a month"),
        ("jitter10s.csv", {}, 600, "2023-01-01 00:00:00.273602", "0:00:10"),
        ("pd_period.parquet", {}, 600, "1970-01-01", "1 month"),
        (
            "../series/air_quality.csv.gz",
            {"time": "Date,Time", "target": "CO(GT)"},
            9357,
            "2004-03-10 18:00",
            "1:00:00",
        ),
        ("../series/midc_minutes.txt.gz", MIDC, 1440, "2018-10-18", "0:01:00"),
    ],
)
def test_times(ingest, file, options, count, first, step):
    notes = ingest(file, SERIES | options)[1]
    assert notes[0].startswith(f"{count:,} rows from {datetime.fromisoformat(first)} to")
    assert notes[1].startswith(f"step {step}") and "; 0 absent steps" in notes[1]


@pytest.mark.parametrize(
    ("file", "options", "said"),
    [
        ("rul_9999.csv", {"rul": "rul"}, "7 with a known failure, 5 censored"),
        ("censored_col.csv", {"failed": "censored=0"}, "7 with a known failure, 5 censored"),
        ("fleet_total.csv", {}, "7 units, 427 rows"),
        ("ids_hash.csv", {}, "8 units, 516 rows"),
        ("pd_filtered.parquet", {}, "12 units"),
        ("fleet_h24.csv", {}, "RUL: 0 to 116,"),
        ("fleet_elapsed.csv", {}, "12 units, 942 rows"),
        ("pd_timedelta.parquet", {}, "12 units"),
    ],
)
def test_fleets(ingest, file, options, said):
    dataset, notes = ingest(file, FLEET | options)
    assert (said in "\n".join(notes), dataset.shape.inputs) == (True, ("a", "b"))


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("censored_col.csv", FLEET, "--failed censored=0"),
        ("life_leak_late.csv", FLEET, "'life' is each unit's length of life"),
        ("trace.csv", SERIES, "'<0.5' is not a finite number"),
        ("cont.xlsx", SERIES, "--sheet A --sheet B"),
        ("../series/four_power_markets.csv.gz", {"time": "ds", "target": "y"}, "--where unique_id=BE"),
        ("../series/bike_sharing.csv.gz", {"time": "dteday", "target": "cnt"}, "--time dteday,hr"),
    ],
)
def test_refusals(ingest, file, options, message):
    with pytest.raises(UserError, match=message):
        ingest(file, options)


@pytest.fixture
def real_fleet(real_data, store):
    def read(name, **options):
        files = {"": name} | {option: options.pop(option) for option in ("events", "join") if option in options}
        paths = {option: real_data / "samples" / "fleets" / f"{file}.csv.gz" for option, file in files.items()}
        notes = rulloss.ingest("fleet", paths.pop(""), name="f", store=store.root, **options | paths).notes["f"]
        return datasets.load(store, "f").rows, "\n".join(notes)

    return read


def test_the_batteries_need_no_unit_column(real_fleet):
    _, notes = real_fleet("hnei_batteries", unit_from="reset", time="Cycle_Index", rul="RUL")
    assert "14 units, 15,064 rows; 14 with a known failure" in notes


def test_nasas_cells_fail_at_their_first_low_capacity(real_fleet):
    options = {"unit": "battery_id", "time": "test_id", "where": "type=discharge", "failed": "Capacity<1.4"}
    rows, notes = real_fleet("nasa_batteries", **options)
    for said in ("16 of 34 units", "of 2,794 rows", "10 with a known failure, 8 censored", "uid (another id)"):
        assert said in notes
    failures = dict(rows.filter(target=0).select("unit", "time").rows())
    assert [failures[cell] for cell in ("B0005", "B0006", "B0018")] == [448, 386, 236]


def test_the_azure_tables_give_their_machines_lives(real_fleet):
    beside = {"events": "azure_failures", "join": "azure_machines"}
    rows, notes = real_fleet("azure_errors", unit="machineID", time="datetime", **beside)
    for said in ("100 units", "of 3,919", "761 rows, 719 distinct failures, on 98 units", "inputs: age, errorid"):
        assert said in notes
    assert [name for name in rows.columns if "machine" in name] == []
