"""Promise 10: a night never replaces good data with doubtful data."""

import os
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from rulloss.data.dataset import Request
from rulloss.engine import gathering
from rulloss.engine.ingesting import Staged
from rulloss.storage import datasets, repair
from rulloss.storage.sources.source import Places, Reading, read_source
from rulloss.study.definition import Study
from tests.helpers import fleet_table, native_omni_text, series_table

FLEET, SERIES = fleet_table(units=20), series_table()
PUMP, HOUR = pl.col("pump"), pl.col("hour")


def night_after(store, before, after, **options):
    """What a night gathers when the file that was ingested as `before` has become `after`."""
    file = store.root.parent / "mine.csv"
    named = (
        {"unit": "pump", "time": ("hour",), "rul": "rul"} if "pump" in before else {"time": ("when",), "target": "load"}
    )
    before.write_csv(file)
    request = Request("fleet" if "pump" in before else "series", str(file), "mine", **named | options)
    datasets.save(store, *read_source(request, Reading(store)))
    after.write_csv(file)
    os.utime(file, (0, 0))
    return night(store, "mine")


def night(store, name):
    return gathering.gather(Study(name="night", datasets=[name], refresh=True), store, Places(offline=True), False)


def is_kept(gathered, store, why):
    [warning] = gathered.warnings
    assert warning.startswith("The source of mine is doubtful, so the stored data was used")
    assert why in warning
    assert (gathered.staged, gathered.alerts) == ([], {"mine": warning})
    return gathered.datasets["mine"].rows.equals(datasets.load(store, "mine").rows)


@pytest.mark.parametrize("moving_window", [False, True])
@pytest.mark.parametrize(
    ("before", "after", "why"),
    [
        (FLEET, FLEET.filter(PUMP < "P-07"), "13 of its 20 units"),
        (FLEET, FLEET[:-3], f"3 of its {len(FLEET):,} rows are gone"),
        (FLEET, FLEET.filter(HOUR != 7), f"20 of its {len(FLEET):,} rows are gone"),
        (FLEET, FLEET.drop("shake"), "no longer has the input 'shake'"),
        (FLEET, FLEET.with_columns(shake=None), "no longer has the input 'shake'"),
        (FLEET, FLEET.with_columns(shake=pl.when(HOUR != 7).then("shake")), "20 rows lost the value of 'shake'"),
        (FLEET, FLEET.with_columns(rul=pl.when(PUMP != "P-03").then("rul")), "lost their unit's failure"),
        (FLEET, FLEET.with_columns(heat=pl.col("heat") * 1.8 + 32), "a typical 'heat' of"),
        (FLEET, FLEET.with_columns(shake=pl.col("shake") / 1000), "a typical 'shake' of"),
        (SERIES, SERIES[:880], "20 of its 900 rows are gone"),
        (SERIES, SERIES[600:], "600 of its 900 rows are gone"),
        (SERIES, SERIES.drop("wind"), "no longer has the input 'wind'"),
        (SERIES, SERIES.with_columns(load=pl.col("load") * 1000), "a typical 'load' of"),
    ],
)
def test_a_source_that_lost_something_leaves_the_stored_data_in_place(store, before, after, why, moving_window):
    assert is_kept(night_after(store, before, after, moving_window=moving_window), store, why)


@pytest.mark.parametrize(
    ("before", "after"),
    [(SERIES[:800], SERIES[100:]), (FLEET.filter(PUMP < "P-17"), FLEET.filter(PUMP >= "P-03"))],
    ids=["series", "fleet"],
)
def test_only_a_declared_moving_window_may_drop_its_oldest(store, before, after):
    assert is_kept(night_after(store, before, after), store, "--moving-window")
    gathered = night_after(store, before, after, moving_window=True)
    assert (gathered.warnings, len(gathered.staged), len(gathered.datasets["mine"].rows)) == ([], 1, len(after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (FLEET.filter(PUMP < "P-07"), FLEET),
        (FLEET.drop("shake"), FLEET.reverse()),
        (FLEET, FLEET.with_columns(heat=pl.col("heat") + 0.5)),
        (SERIES[:300], SERIES),
    ],
)
def test_new_rows_units_and_columns_and_revised_values_are_taken(store, before, after):
    gathered = night_after(store, before, after)
    assert (gathered.warnings, len(gathered.staged), len(gathered.datasets["mine"].rows)) == ([], 1, len(after))


@pytest.mark.parametrize("seed", range(10))
def test_a_file_cut_at_any_byte_is_never_taken(store, seed):
    night_after(store, FLEET, FLEET)
    file = store.root.parent / "mine.csv"
    whole = file.read_bytes()
    file.write_bytes(whole[: np.random.default_rng(seed).integers(whole.rindex(b","))])
    os.utime(file, (0, 0))
    gathered = night(store, "mine")
    assert (gathered.staged, list(gathered.alerts), len(gathered.datasets["mine"].rows)) == ([], ["mine"], len(FLEET))


def test_a_file_that_is_still_being_written_is_not_taken(store, monkeypatch):
    monkeypatch.setattr(gathering.time, "sleep", lambda _: FLEET.write_csv(store.root.parent / "mine.csv"))
    assert is_kept(night_after(store, FLEET[:800], FLEET[:900]), store, "was being written")


def test_omni_says_what_it_blanked_and_a_night_blanks_nothing(store, tmp_path):
    (file := tmp_path / "omni2_2020.dat").write_text(native_omni_text(2020, [400, 410, 420, 430]))
    datasets.save(store, *read_source(request := Request("omni", str(file)), Reading(store)))
    file.write_text(native_omni_text(2020, [400, 9999, 9999, 435, 440]))
    [asked] = read_source(request, Reading(store))
    assert (asked.rows["speed"].to_list(), asked.notes[1][:23]) == (
        [400, None, None, 435, 440],
        "blanked 2 stored values",
    )
    at_night = Staged(request, Reading(store, wanted=("omni-latest",)), vet=True)
    assert at_night.datasets[0].rows["speed"].to_list() == [400, 410, 420, 435, 440]
    assert "lacks 2 stored values" in at_night.alerts[0]


def test_a_damaged_dataset_is_read_again_if_it_is_built_in_and_else_left_out_of_the_night(store):
    night_after(store, FLEET, FLEET)
    datasets.save(store, replace(datasets.load(store, "mine"), name="simulated-fleet"))
    for file in store.dataset_files().values():
        os.truncate(file, 100)
    gathered = night(store, "simulated-fleet")
    assert gathered.datasets["simulated-fleet"].simulated
    study = Study(name="night", datasets=["simulated-fleet", "mine"], refresh=True)
    assert "mine.parquet is damaged" in gathering.gather(study, store, Places(), False).alerts["mine"]
    repair.mend(store)
    every_dataset = Study(name="night", datasets=["simulated-fleet"], refresh=True, own_datasets=True)
    for each in (study, every_dataset):
        assert "mine was damaged" in gathering.gather(each, store, Places(), False).alerts["mine"]
