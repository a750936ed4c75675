import os

import polars as pl
import pytest

import rulloss
from rulloss.data import simulation
from rulloss.engine.seams import Crash
from rulloss.records import Baseline
from rulloss.storage import datasets, parquet, studies
from rulloss.study.packs import Room
from tests.helpers import InProcess, executed, fleet_table, query, series_table, small_fleet


class Spiteful(InProcess):
    """It packs as a GPU would, and crashes whatever has mae in it."""

    def __init__(self):
        super().__init__(Room("cuda", 1, 2**34))
        self.sizes = []

    def train(self, pack, failures):
        self.sizes.append(len(pack.runs))
        if any(each.run.loss.label == "mae" for each in pack.runs):
            failures.append(("here", "mae"))
            raise Crash("mae", may_retry=len(failures) < 2)
        return super().train(pack, failures)


def test_a_pack_that_crashes_is_split_so_that_only_the_culprit_fails(store):
    state = executed(
        store, small_fleet(), machines := Spiteful(), losses=["mse", "mae", "huber"], settings={"epochs": 20}
    )
    # Two tries of the pack, one of each sound run, and two of the culprit.
    assert machines.sizes == [3, 3, 1, 1, 1, 1]
    assert query(store, "SELECT loss, status FROM results ORDER BY ALL") == [
        ("huber", "ok"),
        ("mae", "failed"),
        ("mse", "ok"),
    ]
    assert (state.status, state.trained, state.failed) == ("failed", 2, 1)
    assert state.warnings[-2] == "The fleet pack of 3 crashed, and was trained run by run: mae"


def test_a_night_tells_of_a_stored_run_that_does_not_repeat(store):
    night = {"seeds": "0-1", "refresh": True, "settings": {"epochs": 3}}
    first = executed(store, small_fleet(), **night)
    run_id = studies.results(store, first.study_id).filter(seed=1)["run_id"].item()
    file = store.run(run_id) / "predictions.parquet"
    parquet.write(file, parquet.read(file).with_columns(pl.col("prediction") + 0.25))
    second = executed(store, small_fleet(), **night)
    assert (
        second.warnings[-1]
        == "The stored run fleet mse seed 1 did not repeat: its predictions moved by 0.25 (root mean square)."
    )
    assert query(store, "SELECT change FROM changes WHERE kind = 'recheck'") == [
        ("1 of 2 stored runs, trained again, gave the same result.",)
    ]


def test_an_edit_to_a_nights_study_is_no_change_of_its_data(store):
    series = simulation.series("wind", 0, hours=2000)
    for lead in (6, 12):
        executed(store, series, refresh=True, settings={"epochs": 1, "lead": lead})
    assert query(store, "SELECT kind FROM changes ORDER BY study_id") == [("none",), ("metric",)]


def test_a_misspelt_column_is_an_error():
    with pytest.raises(KeyError, match="no column rsme"):
        parquet.of_records("baselines", [Baseline(baseline="age", metrics={"rsme": 1.0})])
    with pytest.raises(KeyError, match="no column gradient_peek"):
        parquet.checked("epochs", pl.DataFrame({"gradient_peek": [1.0]}))


@pytest.mark.parametrize(
    ("kind", "table", "options"),
    [
        ("fleet", fleet_table(), {"unit": "pump", "time": "hour", "rul": "rul"}),
        (
            "series",
            series_table().with_columns(load=pl.when(pl.col("load") < 62).then("load")),
            {"time": "when", "target": "load"},
        ),
    ],
)
def test_a_night_that_falls_back_on_the_stored_data_reports_no_change(store, tmp_path, kind, table, options):
    table.write_csv(file := tmp_path / "data.csv")
    os.utime(file, (0, 0))
    rulloss.ingest(kind, file, name="mine", store=store.root, **options)
    for _ in range(2):
        executed(store, datasets.load(store, "mine"), refresh=True, settings={"epochs": 1})
        file.unlink(missing_ok=True)
    assert query(store, "SELECT kind FROM changes WHERE kind != 'recheck'") == [("none",), ("none",)]
