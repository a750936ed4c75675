"""Fleets whose units are few, or repaired, and studies that sweep the cap."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import rulloss
from rulloss.data.fleet_folds import median_life
from rulloss.errors import UserError
from rulloss.scoring.metrics import METRICS
from rulloss.storage import datasets, reports, studies
from tests.helpers import analysed, executed, plan_of, repaired_tables, result_of, results_of, small_fleet

AUTO = {"sensors": "auto"}


def ingested(store, table, **options):
    rulloss.ingest("fleet", table, name="f", unit="pump", time="hour", store=store.root, **options)
    return datasets.load(store, "f")


def alike_lives(seed=0):
    """Lives hardly differ, and each unit has readings of its own that say nothing of them."""
    random = np.random.default_rng(seed)
    return pl.concat(
        pl.DataFrame(random.normal(size=4) + random.normal(0, 0.1, (life, 4)).cumsum(0)).with_columns(
            pump=pl.lit(f"P{unit}"), hour=np.arange(life)
        )
        for unit, life in enumerate(random.integers(98, 103, 10))
    )


def rmse(planned, prediction):
    return METRICS["rmse"].function(planned.group.prepared.answers, prediction).value


def test_where_sensors_mislead_every_loss_falls_back_on_age_and_predicts_so_again(store):
    dataset = ingested(store, table := alike_lives())
    [misled] = plan_of(dataset).runs
    by_age = rmse(misled, misled.group.prepared.answers.baselines["age"])
    study_id = executed(store, dataset, losses=["mse", "mae"], settings=AUTO).study_id
    results = studies.results(store, study_id)
    assert max(by_age, results["rmse"].max()) < 0.9 * rmse(misled, result_of(misled).prediction)
    assert results["fits_sensors"].n_unique() == 1
    assert " of 5 fits fall back on age" in str(reports.write(store, reports.load_findings(store, study_id)).advice)
    steps = rulloss.load(results["run_id"][0], store=store.root).predict(table.filter(pump="P0"), every_step=True)
    assert steps["prediction"].to_numpy() == pytest.approx(dataset.rows.filter(unit="P0")["target"].clip(0, 60), abs=4)


def test_a_fits_choice_and_weights_owe_nothing_to_the_units_that_it_is_scored_on(store):
    [planned] = plan_of(dataset := ingested(store, alike_lives(1)), settings=AUTO | {"epochs": 5}).runs
    held = pl.col("unit").is_in(planned.group.prepared.answers.names[:2].tolist())
    changed = dataset.rows.with_columns(
        pl.when(held).then(pl.col("^target|input.*$") * 3).otherwise("^target|input.*$")
    )
    [other] = plan_of(replace(dataset, rows=changed), settings=AUTO | {"epochs": 5}).runs
    one, two = result_of(planned), result_of(other)
    assert one.preparations[0] == two.preparations[0]
    assert one.preparations[1] != two.preparations[1]
    for name, weights in one.fits[0].weights.items():
        assert weights.numpy() == pytest.approx(two.fits[0].weights[name].numpy(), abs=1e-4)


def test_where_sensors_plainly_help_no_pilot_is_trained(store):
    rows, log = repaired_tables()
    problem = plan_of(ingested(store, rows, events=log), settings=AUTO).runs[0].group.prepared.problem
    asked = []
    folds = problem.folds_of(0, lambda trials, *_: asked.extend(trials) or [])
    assert (asked, {fold.preparation["sensors"] for fold in folds}) == ([], {"history"})


@pytest.mark.parametrize("sensors", ["level", "damped", "near_age", "none"])
def test_each_way_of_reading_the_sensors_predicts_again_what_it_stored(store, sensors):
    fleet = small_fleet()
    study_id = executed(store, fleet, settings={"sensors": sensors, "epochs": 20}).study_id
    new = fleet.rows.filter(split="test").rename(lambda name: name.removeprefix("input:"))
    again = rulloss.load(studies.results(store, study_id)["run_id"][0], store=store.root).predict(new, every_step=True)
    stored = rulloss.sql("FROM predictions", store=store.root)
    assert again["prediction"].to_numpy() == pytest.approx(stored["prediction"].to_numpy(), abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_no_machine_is_on_both_sides_of_a_fold_and_each_counts_once(store, seed):
    rows, log = repaired_tables()
    # Each life is known by its machine's number in the thousands of a reading, as it is before standardising.
    rows = rows.with_columns(mark=pl.col("pump").rle_id() * 1000 + pl.col("shake"))
    plan = plan_of(ingested(store, rows, events=log), settings={"holdout": 0.25, "model": "lstm"})
    prepared = plan.runs[0].group.prepared
    for index in range(5):
        fold = prepared.problem.fold(index, seed)
        mean, sd = (fold.preparation["scaler"][name][0][1] for name in ("mean", "sd"))
        parts = [set(np.rint((e.inputs[:, 1] * sd + mean) / 1000)) for e in (fold.train, fold.validation, fold.test)]
        assert sorted(each for part in parts for each in part) == list(range(10))
        assert len(fold.test.lengths) == 2 * 4
    answers = prepared.answers
    assert (len(answers.names), len(answers.life_starts), answers.weight.sum()) == (10, 30, pytest.approx(30))
    assert len(METRICS["rmse"].function(prepared.cv(seed), prepared.cv(seed).truth + 1).units) == 10


def test_each_life_of_a_machine_has_its_own_horizon(store):
    rows, log = repaired_tables()
    answers = plan_of(ingested(store, rows, events=log, cap=30)).runs[0].group.prepared.answers
    prediction = np.where(answers.truth == 10, 0, answers.truth)
    assert METRICS["prognostic_horizon"].function(answers, prediction).value == 9


def test_a_life_that_enters_the_record_late_is_at_risk_only_from_then():
    # At 2, one of three fails; at 3, one of two. The last two come later, and would else raise the median to 5.
    entry, ends = np.array([0, 0, 0, 3.5, 3.5]), np.array([2.0, 3, 5, 6, 7])
    assert median_life(entry, ends, np.zeros(5)) == 3


def test_caps_can_be_swept_but_are_never_compared():
    rows = analysed(small_fleet(), losses=["mse", "huber"], seeds="0-1", settings={"cap": [60, 125], "epochs": 2})
    assert {(row["variant"], row["cap"]) for row in rows["results"]} == {("cap=60", 60), ("cap=125", 125)}
    assert {row["factor"] for row in rows["comparisons"]} == {"loss"}
    assert {row["loss_parameters"] for row in rows["results"] if row["loss"] == "huber"} == {'{"delta": 10.0}'}
    [low] = plan_of(small_fleet(), settings={"cap": 60, "epochs": 2}).runs
    assert low.group.prepared.answers.truth.max() == 60 >= results_of([low])[0].prediction.max()


def test_a_model_of_raw_windows_cannot_fall_back():
    with pytest.raises(UserError, match="reads the sensors as they are"):
        plan_of(small_fleet(), settings={"model": "cnn", "sensors": "none"})


def test_a_study_of_several_datasets_sets_them_side_by_side(store):
    datasets.save(store, replace(small_fleet(seed=1), name="other"))
    settings = {"model": ["cnn", "transformer"], "epochs": 1}
    study_id = executed(
        store, small_fleet(8), datasets=["fleet", "other"], metrics=["rmse"], settings=settings
    ).study_id
    [table] = reports.write(store, reports.load_findings(store, study_id)).sections[0].tables
    expected = studies.results(store, study_id).pivot("dataset", index="variant", values="rmse").sort("variant")
    assert table.rows == [
        {"Variant": variant, "Loss": "mse", "fleet RMSE": f"{one:.2f}", "other RMSE": f"{other:.2f}"}
        for variant, one, other in expected.select("variant", "fleet", "other").rows()
    ]
