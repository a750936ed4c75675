"""A source, a splitter and a loss can be added from outside, each in one file."""

from dataclasses import replace

import polars as pl
import pytest

import rulloss
from rulloss.data import simulation
from rulloss.engine.gathering import gather
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Study
from tests.helpers import executed, fleet_table, plan_of, small_fleet

FILES = {
    "my_source.py": '''
import pathlib, polars, rulloss

@rulloss.source("fleet", unit="pump", time="hour", rul="rul", exclude="site")
def plant():
    """Our pumps."""
    return polars.read_parquet(pathlib.Path(__file__).with_name("database.parquet"))
''',
    "my_splitter.py": """
import numpy, rulloss

@rulloss.splitter
def by_site(items):
    north = numpy.array([int(name[-1]) % 2 == 0 for name in items.names])
    yield north, [], ~north
    yield ~north, [], north
""",
    "my_loss.py": """
import rulloss

@rulloss.loss
def quartic(prediction, target):
    return (prediction - target) ** 4
""",
}


def test_all_three_run_in_one_study(store, tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    fleet_table().write_parquet(tmp_path / "database.parquet")
    study = rulloss.run(
        datasets="plant",
        losses="mse,quartic",
        splitter="by_site",
        seeds=0,
        epochs=30,
        plugin=[tmp_path / name for name in FILES],
        store=store.root,
        workers=1,
    )
    assert study.results.select("dataset", "loss", "splitter", "status").sort("loss").rows() == [
        ("plant", "mse", "by_site", "ok"),
        ("plant", "quartic", "by_site", "ok"),
    ]
    assert rulloss.sql("SELECT max(fold) FROM epochs", store=store.root).item() == 1
    model = rulloss.load("plant", store=store.root)
    scored = rulloss.sql(f"SELECT unit FROM predictions WHERE run_id = '{model.run_id}'", store=store.root)
    assert [int(name[-2:]) for name in scored["unit"].unique(maintain_order=True)] == [
        *range(1, 12, 2),
        *range(0, 12, 2),
    ]
    assert len(model.predict(fleet_table(units=3, seed=1))) == 3


def test_a_source_is_read_for_each_study_but_a_night_vets_it_and_it_replaces_no_ingest(store):
    tables = [fleet_table(units=10)]

    @rulloss.source("fleet", unit="pump", time="hour", rul="rul")
    def plant():
        return tables[0]

    def units(refresh):
        gathered = gather(Study(name="s", datasets=["plant"], refresh=refresh), store, Places(), False)
        for staged in gathered.staged:
            staged.store()
        return gathered.datasets["plant"].rows["unit"].n_unique(), "".join(gathered.warnings)[:33]

    assert units(refresh=False) == (10, "")
    tables[0] = fleet_table(units=7)
    assert units(refresh=True) == (10, "The source of plant is doubtful, ")
    assert units(refresh=False) == (7, "")
    tables.clear()
    assert units(refresh=False) == (7, "The source of plant could not be ")

    rulloss.ingest("fleet", fleet_table(), name="ingested", unit="pump", time="hour", rul="rul", store=store.root)
    plant.__name__ = "ingested"
    rulloss.source("fleet", unit="pump", time="hour", rul="rul")(plant)
    with pytest.raises(rulloss.UserError, match="already the name of an ingested dataset"):
        gather(Study(name="s", datasets=["ingested"]), store, Places(), False)


def rolling(items):
    for start in (1000, 1300, 1600):
        yield range(start - 200), range(start - 200, start), range(start, start + 300)


def test_rolling_origins_each_learn_from_their_own_past_and_the_last_one_predicts(store):
    """Promise 1."""
    rulloss.splitter(rolling)
    series, settings = simulation.series("wind", 0, hours=2000), {"splitter": "rolling", "epochs": 3}
    later = pl.int_range(pl.len()) >= 1300
    changed = series.rows.with_columns(target=pl.when(later).then(2 * pl.col("target")).otherwise("target"))
    stored = []
    for rows in (changed, series.rows):
        study_id = executed(store, replace(series, rows=rows), settings=settings).study_id
        run_id = rulloss.sql(f"SELECT run_id FROM results WHERE study_id = '{study_id}'", store=store.root).item()
        stored.append(rulloss.sql(f"FROM cv_predictions WHERE run_id = '{run_id}' ORDER BY step", store=store.root))
    assert stored[0]["step"].to_list() == list(range(1000, 1900))
    # The first forecast that may know of step 1300 is the one made there, for 24 steps later.
    assert stored[0].filter(pl.col("prediction") != stored[1]["prediction"])["step"][0] == 1324
    new = series.rows.rename({"input:density": "density"}).with_columns(pl.from_epoch("time"))
    forecast = rulloss.load(run_id, store=store.root).predict(new, every_step=True)
    last = stored[1][-250:].join(forecast, left_on="timestamp", right_on="time")
    assert last["prediction_right"].to_numpy() == pytest.approx(last["prediction"].to_numpy(), abs=1e-3)


@pytest.mark.parametrize(
    ("splits", "message"),
    [
        ([(range(8), [], range(7, 12))], "in two parts of a fit"),
        ([(range(4), [], range(4, 9)), (range(4), [], range(8, 12))], "one unit or step in two fits"),
        ([(range(8, 20), [], range(8))], "test set, which must decide nothing"),
        ([(range(8), range(16, 18), range(8, 12))], "test set, which must decide nothing"),
        ([(range(8), [], [])], "nothing to be scored on"),
        ([([0], [], [1])], "too few failed training units"),
        ([(range(8), [], [99])], "IndexError"),
        ([(range(8), range(8, 12))], "must yield training, validation and test"),
        ([([1] * 8 + [0] * 24, [], range(8, 12))], "mask of 0 and 1"),
        ([], "nothing to train on"),
    ],
)
def test_a_splitter_that_would_mislead_is_refused(splits, message):
    @rulloss.splitter
    def mine(items):
        return splits

    with pytest.raises(rulloss.UserError, match=message):
        plan_of(small_fleet(), settings={"splitter": "mine"})


@pytest.mark.parametrize(
    "splits",
    [
        [(range(500, 1000), range(1000, 1200), range(100, 400))],
        [(range(0, 1000, 2), range(1000, 1200), range(1200, 1400))],
        [(range(1000), [], range(1200, 1400))],
    ],
)
def test_a_series_is_never_tested_on_its_past(splits):
    @rulloss.splitter
    def mine(items):
        return splits

    with pytest.raises(rulloss.UserError, match="three unbroken periods in order of time"):
        plan_of(simulation.series("wind", 0, hours=2000), settings={"splitter": "mine"})


def test_variants_of_different_splitters_are_not_compared(store):
    executed(store, small_fleet(), seeds="0-2", settings={"splitter": ["given", "unit_folds"], "epochs": 1})
    assert rulloss.sql("SELECT (FROM summary SELECT count(*)), count(*) FROM comparisons", store=store.root).row(0) == (
        2,
        0,
    )
