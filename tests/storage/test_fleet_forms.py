"""Fleets as people hold them: many files, no unit column, limits, logs of failures, facts and ages."""

import os
import zipfile
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.engine import gathering
from rulloss.errors import UserError
from rulloss.storage import datasets
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Study
from tests.helpers import executed, fleet_table, plan_of, printed, query, repaired_tables, with_cell

PUMPS, PUMP, HOUR = fleet_table().drop("rul"), pl.col("pump"), pl.col("hour")
ROWS, LOG = repaired_tables()
START = datetime(2024, 1, 1)


@pytest.fixture
def ingest(store):
    def ingest(source, **options):
        notes = rulloss.ingest("fleet", source, store=store.root, **{"name": "f", "time": "hour"} | options).notes
        return datasets.load(store, "f"), "\n".join(notes["f"])

    return ingest


def saved(table, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    table.write_csv(file)
    os.utime(file, (0, 0))
    return file


def each_in_a_file(folder, table=PUMPS):
    return [saved(own.drop("pump"), folder / f"{name}.csv") for (name,), own in table.group_by("pump")]


def night(store):
    return gathering.gather(Study(name="night", datasets=["f"], refresh=True), store, Places(offline=True), False)


def dated(table):
    return table.with_columns(hour=START + pl.duration(minutes=HOUR * 60))


@pytest.mark.parametrize("form", ["folder", "list", "pattern", "zip"])
def test_a_file_for_each_unit_gives_what_one_table_does(ingest, tmp_path, form):
    files = each_in_a_file(folder := tmp_path / "units [1]")
    first = pl.read_csv(files[0].read_bytes())
    saved(first.select(reversed(first.columns)).rename(str.upper), files[0])
    for stray in ("README.txt", "~$P-01.xlsx", ".P-01.csv", "plot.png"):
        (folder / stray).write_text("no table")
    with zipfile.ZipFile(tmp_path / "units.zip", "w", strict_timestamps=False) as archive:
        for file in folder.iterdir():
            archive.write(file, f"units/{file.name}")
    source = {"folder": folder, "list": files, "pattern": folder / "*.csv", "zip": tmp_path / "units.zip"}[form]
    assert ingest(source, unit_from="file")[0].rows.equals(ingest(PUMPS, unit="pump")[0].rows)


def test_a_folder_for_each_unit_and_a_file_for_each_month_do_too(ingest, tmp_path):
    for (name, part), own in PUMPS.group_by("pump", HOUR // 30):
        saved(own.drop("pump"), tmp_path / "units" / name / f"{part}.csv")
    for (part,), own in PUMPS.group_by(HOUR // 30):
        saved(own, tmp_path / "months" / f"{part}.csv")
    whole = ingest(PUMPS, unit="pump")[0].rows
    assert ingest(tmp_path / "units", unit_from="folder")[0].rows.equals(whole)
    assert ingest(tmp_path / "months", unit="pump")[0].rows.equals(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: with_cell(own, "heat", "hot"), r"P-03.csv, data row 6, column 'heat'"),
        (lambda own: own.rename({"heat": "temp"}), r"P-03.csv has other columns than .*lacks heat"),
        (lambda own: own.rename({"hour": "h"}), r"P-03.csv has no column 'hour'"),
    ],
)
def test_a_fault_is_named_by_its_own_file_and_row(ingest, tmp_path, change, message):
    each_in_a_file(tmp_path / "units")
    saved(change(pl.read_csv(file := tmp_path / "units" / "P-03.csv")), file)
    with pytest.raises(UserError, match=message):
        ingest(tmp_path / "units", unit_from="file")


@pytest.mark.parametrize("form", ["folder", "as a shell expands it", "some files"])
def test_a_night_reads_new_files_too_unless_some_were_picked(ingest, store, tmp_path, form):
    files = sorted(each_in_a_file(folder := tmp_path / "units", PUMPS.filter(PUMP < "P-10")))
    ingest({"folder": folder, "some files": files[:8]}.get(form, files), unit_from="file")
    each_in_a_file(folder)
    assert (gathered := night(store)).warnings == []
    assert gathered.datasets["f"].rows["unit"].n_unique() == (8 if form == "some files" else 12)
    files[0].unlink()
    assert "stored data was used" in night(store).warnings[0]


@pytest.mark.parametrize("newest_first", [False, True])
def test_without_a_unit_column_a_unit_begins_where_the_time_starts_again(ingest, newest_first):
    table = PUMPS.sort("pump", "hour", descending=[False, newest_first])
    rows, whole = ingest(table.drop("pump"), unit_from="reset")[0].rows, ingest(PUMPS, unit="pump")[0].rows
    assert rows.equals(whole.with_columns(pl.col("unit").rle_id().add(1).cast(pl.String)))


@pytest.mark.parametrize("order", [[*range(30), 31, 30, *range(32, 400)], np.random.default_rng(0).permutation(400)])
def test_rows_that_are_out_of_order_make_no_unit(ingest, order):
    with pytest.raises(UserError, match=r"data row \d+: the time goes back"):
        ingest(PUMPS.drop("pump")[order], unit_from="reset")


@pytest.mark.parametrize("seed", range(5))
def test_a_unit_fails_when_it_first_crosses_the_limit(ingest, seed):
    table = fleet_table(20, seed).drop("rul").with_columns(pl.col("heat") + 20 * (PUMP == "P-00") - 9 * (PUMP > "P-16"))
    dataset, notes = ingest(table.with_columns(table["heat"].scatter(300, 9999)), unit="pump", failed="heat>75")
    for (name,), own in table.with_columns(table["heat"].scatter(300, None)).group_by("pump"):
        first = next((hour for hour, heat in own.select("hour", "heat").rows() if (heat or 0) > 75), None)
        expected = [] if first == 0 else [first and first - hour for hour in own["hour"]]
        assert dataset.rows.filter(unit=name)["target"].to_list() == expected
    assert "left out: 1 of 20 units" in notes
    assert "heat" in dataset.shape.inputs
    assert "heat" not in ingest(table, unit="pump", failed="heat>=75", exclude="heat")[0].shape.inputs


@pytest.mark.parametrize(("failed", "message"), [("heat<500", "Every unit has"), ("heat>hot", "one plain number")])
def test_a_limit_that_makes_no_sense_is_refused(ingest, failed, message):
    with pytest.raises(UserError, match=message):
        ingest(PUMPS, unit="pump", failed=failed)


def test_the_last_row_at_or_before_a_logged_failure_ends_that_life(ingest, store):
    rows = pl.DataFrame({"pump": np.repeat(list("abcde"), 6), "hour": [1, 2, 3, 5, 8, 9] * 5, "x": np.sin(range(30))})
    log = pl.DataFrame({"pump": [*"aaaaabcdez"], "hour": [3, 3, 6, 7, 0, 12, 9, 8, 5, 1]})
    dataset, notes = ingest(rows, unit="pump", events=log)
    assert query(store, "SELECT life, age, target FROM records WHERE unit = 'a' ORDER BY time") == [
        *((2, 1, 2), (2, 2, 1), (2, 3, 0)),
        (3, 2, 1),
        *((5, 1, None), (5, 2, None)),
    ]
    assert dataset.rows.filter(unit="b")["target"].to_list() == [11, 10, 9, 7, 4, 3]
    for said in ("10 rows, 9 distinct failures, on 6 units", "1 unit, such as 'z', not among", "2 of those failures"):
        assert said in notes


def test_a_log_may_have_its_own_headings_and_other_entries(ingest, tmp_path):
    whole = ingest(dated(ROWS), unit="pump", events=dated(LOG))[0].rows
    log = pl.concat([LOG.with_columns(job=pl.lit("failure")), LOG.with_columns(HOUR - 9, job=pl.lit("check"))])
    log = dated(log).select(Asset="pump", When=HOUR.dt.strftime("%d.%m.%Y %H:%M"), job="job")
    each_in_a_file(tmp_path / "units", dated(ROWS))
    file = saved(log.reverse(), tmp_path / "units" / "log.csv")
    with pytest.raises(UserError, match=r"column 'When'.* is ambiguous"):
        ingest(tmp_path / "units", unit_from="file", events=file)
    for chosen in ({"failed": "job=failure"}, {"where": "job=failure"}):
        chosen["date_format"] = "%d.%m.%Y"
        assert ingest(tmp_path / "units", unit_from="file", events=file, **chosen)[0].rows.equals(whole)


def test_rows_with_a_flag_at_each_failure_can_be_their_own_log(ingest, tmp_path):
    flagged = ROWS.join(LOG.with_columns(broke=1), ["pump", "hour"], "left").fill_null(0)
    with pytest.raises(UserError, match="--events"):
        ingest(file := saved(flagged, tmp_path / "all.csv"), unit="pump", failed="broke")
    own = ingest(file, unit="pump", failed="broke", events=file)[0].rows
    assert own.equals(ingest(ROWS, unit="pump", events=LOG)[0].rows)


def test_when_a_log_gives_only_days_no_row_of_such_a_day_trains(ingest):
    dataset, _ = ingest(dated(ROWS), unit="pump", events=dated(LOG).with_columns(HOUR.dt.date()))
    assert dataset.rows["life"].max() == 4
    # The last hours of a worn unit must not become the first of a new one.
    assert dataset.rows.filter(pl.col("life") > 1).group_by("unit", "life").first()["input:heat"].max() < 70


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG.with_columns(PUMP + "x"), "has none of the units"),
        (LOG.with_columns(-HOUR), "No failure in"),
        (dated(LOG).select("pump", date=HOUR, downtime=LOG["hour"]), "in 'date', must be numbers"),
        (LOG.select(id=PUMP + "x", hour=HOUR), "No column of the data frame has the units' ids"),
        (dated(LOG), "must be numbers"),
        (LOG.select("pump", start=HOUR, end=HOUR + 2), "could be in start and end"),
    ],
)
def test_a_log_that_does_not_fit_is_refused(ingest, log, message):
    with pytest.raises(UserError, match=message):
        ingest(ROWS, unit="pump", events=log)


def test_events_that_come_at_once_are_one_row_with_both_categories(ingest):
    alarms = ROWS.select("pump", "hour", alarm=pl.format("code {}", HOUR % 3))
    dataset, _ = ingest(pl.concat([alarms, alarms[:1].with_columns(alarm=pl.lit("code 2"))]), unit="pump", events=LOG)
    fleet = plan_of(dataset).runs[0].group.prepared.problem.make.__self__.fleet
    assert fleet.values[:2].tolist() == [[1, 0, 1], [0, 1, 0]]


def test_facts_become_inputs_but_no_id_does(ingest):
    facts = PUMPS.group_by("pump", maintain_order=True).agg(pl.col("site").first()).with_row_index("asset_no", 701)
    facts = facts.with_columns(name="Pump " + PUMP, power=pl.col("asset_no") % 3 * 1.5)
    dataset, notes = ingest(PUMPS.drop("site"), unit="pump", join=facts.reverse()[1:])
    assert dataset.shape.inputs == ("heat", "power", "shake", "site")
    assert dataset.rows.filter(unit="P-01")["input:site"].unique().to_list() == ["south"]
    assert "no facts of 1 unit, such as 'P-11'" in notes
    with pytest.raises(UserError, match="different rows for unit 'P-00'"):
        ingest(PUMPS.drop("site"), unit="pump", join=pl.concat([facts, facts[:1].with_columns(power=9.0)]))
    with pytest.raises(UserError, match="have a column 'site'"):
        ingest(PUMPS, unit="pump", join=facts)


LATE = PUMPS.with_columns(first=PUMP.str.tail(2).cast(int) * 2).filter(pl.col("first") <= HOUR)
SINCE = LATE.with_columns(HOUR - pl.col("first"), old=HOUR)


@pytest.mark.parametrize(
    ("column", "option"),
    [
        (pl.col("old"), "given"),
        (pl.col("old") / 24, "given"),
        (pl.col("old") * 0.4, "given"),
        (pl.col("first") / 24, "given=days"),
        (START - pl.duration(hours="first"), "given"),
    ],
    ids=["hours", "days", "hours in use", "at the first row", "a date"],
)
def test_age_comes_from_a_counter_in_any_unit_a_constant_or_a_date(ingest, column, option):
    dataset, _ = ingest(dated(SINCE).with_columns(given=column).drop("old", "first"), unit="pump", age=option)
    assert dataset.rows["age"].to_numpy() == pytest.approx(SINCE["old"].to_numpy(), abs=1e-6)
    assert dataset.shape.inputs == ("heat", "shake", "site")
    assert dataset.shape.cap == pytest.approx(ingest(PUMPS, unit="pump")[0].shape.cap)


def test_an_age_whose_unit_cannot_be_told_is_refused(ingest):
    with pytest.raises(UserError, match="--age first=years"):
        ingest(dated(SINCE).drop("old"), unit="pump", age="first")


def test_a_night_takes_a_new_failure_and_keeps_one_that_the_log_lost(ingest, store, tmp_path):
    file = saved(LOG[1:], tmp_path / "log.csv")
    before, _ = ingest(saved(ROWS, tmp_path / "rows.csv"), unit="pump", events=file)
    saved(LOG, file)
    assert (gathered := night(store)).warnings == []
    assert gathered.datasets["f"].rows["life"].sum() > before.rows["life"].sum()
    saved(LOG[2:], file)
    assert "the log lost failures of 1 unit" in night(store).warnings[0]


def trained(store, dataset, **study):
    executed(store, dataset, settings={"epochs": 40}, **study)
    return rulloss.load("f", store=store.root)


def test_predict_takes_the_same_forms_and_answers_for_the_current_life(ingest, store, tmp_path, capsys):
    files, log = each_in_a_file(tmp_path / "units", ROWS), saved(LOG, tmp_path / "log.csv")
    model = trained(store, ingest(tmp_path / "units", unit_from="file", events=log)[0])
    now = model.predict(tmp_path / "units")
    assert now.select("unit", "life", "failed").rows() == [(name, 4, False) for name in ROWS["pump"].unique().sort()]
    last = LOG.group_by("pump").agg(repair=HOUR.max())
    current = ROWS.join(last, "pump").filter(pl.col("repair") < HOUR).drop("repair")
    assert model.predict(current, unit="pump")["prediction"].equals(now["prediction"])
    broke = pl.concat([LOG, now.select(pump="unit", hour=pl.col("time").cast(int) + 1)[:1]])
    assert model.predict(tmp_path / "units", events=broke)["failed"].to_list() == [True, *[False] * 9]
    assert len(printed(capsys, store, "predict", "f", *files[:3]).out.splitlines()) == 4
    ingest(tmp_path / "units", unit_from="file", events=saved(broke, tmp_path / "moved.csv"))
    assert rulloss.load("f", store=store.root).predict(tmp_path / "units")["failed"].sum() == 1
    alone = rulloss.load(model.save(tmp_path / "saved"))
    assert str(tmp_path) not in (tmp_path / "saved" / "model.json").read_text()
    with pytest.raises(UserError, match="--events FILE"):
        alone.predict(tmp_path / "units")
    assert alone.predict(tmp_path / "units", events=log).equals(now)
    assert alone.predict(current, unit="pump", events="none")["life"].max() == 1
    for each in (model, alone):
        with pytest.raises(UserError, match="start late"):
            each.predict(current.filter(HOUR.rank().over("pump") > 8), unit="pump", events=log)
    with pytest.raises(UserError, match="--events none"):
        model.predict(current.with_columns(PUMP.str.tail(1)), unit="pump", events=LOG.with_columns("P" + PUMP))


def test_predict_marks_a_unit_that_has_crossed_its_limit_though_it_recovered(ingest, store):
    facts = PUMPS.select("pump", "site").unique()
    model = trained(store, ingest(PUMPS.drop("site"), unit="pump", failed="heat>74", join=facts)[0])
    new = PUMPS.filter(PUMP < "P-02", HOUR < 25).drop("site")
    assert model.predict(new.with_columns(new["heat"].scatter(20, 75)), join=facts)["failed"].to_list() == [True, False]
    with pytest.raises(UserError, match=r"lacks columns that the model needs: site.*--join"):
        model.predict(new)


def test_a_model_with_ages_takes_a_history_that_starts_at_any_age(ingest, store):
    model = trained(store, ingest(SINCE.drop("first"), unit="pump", age="old")[0])
    young = PUMPS.filter(PUMP == "P-00", HOUR < 10).with_columns(old=HOUR)
    old = young.with_columns(HOUR + 500, old=HOUR + 45)
    assert model.predict(old)["prediction"][0] < model.predict(young)["prediction"][0]


def test_a_unit_goes_on_from_one_file_into_the_next(ingest, tmp_path):
    for place, part in enumerate(PUMPS.drop("pump").iter_slices(300)):
        saved(part, tmp_path / "stream" / f"{place}.csv")
    whole = ingest(PUMPS.drop("pump"), unit_from="reset")[0].rows
    assert ingest(tmp_path / "stream", unit_from="reset")[0].rows.equals(whole)


def test_each_file_has_its_own_decimal_mark_and_may_have_no_rows_yet(ingest, tmp_path):
    table = PUMPS.with_columns(rpm=1100 + HOUR**2 % 97)
    each_in_a_file(folder := tmp_path / "units", table)
    german = table.filter(PUMP == "P-03").drop("pump").with_columns(rpm=pl.format("1.{}", pl.col("rpm") - 1000))
    german.write_csv(folder / "P-03.csv", separator=";", decimal_comma=True)
    saved(german.clear(), folder / "P-99.csv")
    each_in_a_file(folder / "test", fleet_table(3, seed=1).with_columns("T" + PUMP, rpm=1100).drop("rul"))
    dataset, notes = ingest(folder, unit_from="file", test=folder / "test")
    assert dataset.rows.filter(split="train").equals(ingest(table, unit="pump")[0].rows)
    assert "1 with no rows, such as P-99.csv" in notes


def test_a_logs_clock_may_have_its_own_column_but_no_zone_of_its_own(ingest):
    whole, log = ingest(dated(ROWS), unit="pump", events=dated(LOG))[0].rows, dated(LOG)
    apart = log.select("pump", date=HOUR.dt.strftime("%F"), time=HOUR.dt.strftime("%H:%M"))
    dataset, notes = ingest(dated(ROWS), unit="pump", events=apart)
    assert (dataset.rows.equals(whole), "by its pump, date and time" in notes) == (True, True)
    with pytest.raises(UserError, match="hours apart"):
        ingest(dated(ROWS), unit="pump", events=log.with_columns(HOUR.dt.strftime("%FT%H:%M+09:00")))


def test_a_grade_is_not_taken_for_a_numbered_units_id(ingest):
    log = LOG.select(asset=PUMP, hour=HOUR, severity=HOUR % 3)
    with pytest.raises(UserError, match="has the units' ids"):
        ingest(ROWS.with_columns(PUMP.str.tail(1)), unit="pump", events=log)


def test_where_may_not_take_away_a_units_failure(ingest):
    table = fleet_table().with_columns(broke=pl.col("rul") == 0, stopped=(pl.col("rul") == 0) & (PUMP == "P-04"))
    with pytest.raises(UserError, match="the row on which unit 'P-04' fails"):
        ingest(table.drop("rul"), unit="pump", failed="broke", where="stopped=false")


@pytest.mark.parametrize("column", [{"built": pl.lit(2020)}, {"age_years": 4 + (HOUR > 35).cast(int)}])
def test_an_age_in_years_is_not_measured_by_its_one_tick(ingest, column):
    dataset, _ = ingest(dated(PUMPS.with_columns(**column)), unit="pump", age=next(iter(column)), cap=30)
    assert dataset.rows["age"][0] == pytest.approx(4 * 365.25 * 24, rel=1e-3)
