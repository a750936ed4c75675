"""`predict` judges records and code by the run, whatever has become of its dataset and its plugin."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rulloss
from rulloss.data.dataset import Conventions, Request
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.storage import datasets, studies
from rulloss.storage.sources.source import SOURCES, Reading, read_source
from tests.helpers import FLEET, SERIES, executed, fleet_table, printed, query, series_table

MODEL = """import torch, rulloss, bend
print("loading")

@rulloss.model
class Mine(torch.nn.Linear):
    def __init__(self, n_inputs):
        super().__init__(n_inputs, 1)

    def forward(self, inputs):
        print("thinking")
        return bend.bent(super().forward(inputs)[..., 0])
"""


def ingested(store, table, file):
    table.write_csv(file)
    named = (
        {"unit": "pump", "time": ("hour",), "rul": "rul"} if "pump" in table else {"time": ("when",), "target": "load"}
    )
    [dataset] = read_source(
        Request("fleet" if "pump" in table else "series", str(file), "mine", **named), Reading(store)
    )
    datasets.save(store, dataset)
    return dataset


def stored_run(store, dataset, **study):
    study_id = executed(store, dataset, **{"settings": {"epochs": 30}} | study).study_id
    return studies.results(store, study_id)["run_id"][0]


def as_the_first_release_stored_it(store, run_id, **more):
    stored = json.loads((store.run(run_id) / "run.json").read_text())
    about = {name: value for name, value in stored.items() if name not in ("seen", "witness")}
    (store.run(run_id) / "run.json").write_text(json.dumps(about | more))


@pytest.mark.parametrize("first_release", [False, True])
@pytest.mark.parametrize(
    ("table", "column"), [(fleet_table(), "heat"), (series_table(), "load"), (series_table(), "wind")]
)
def test_after_a_reingest_in_fahrenheit_the_old_run_still_wants_celsius(
    store, tmp_path, capsys, monkeypatch, table, column, first_release
):
    celsius, fahrenheit = tmp_path / "c.csv", tmp_path / "f.csv"
    if first_release:
        # Its series had no anchor.
        unanchored = Conventions(anchored=False)
        monkeypatch.setattr(SOURCES["series"], "for_study", lambda stored, _: replace(stored, conventions=unanchored))
    run_id = stored_run(store, ingested(store, table, celsius))
    if first_release:
        as_the_first_release_stored_it(store, run_id)
    before = printed(capsys, store, "predict", run_id, celsius).out
    ingested(store, table.with_columns(pl.col(column) * 1.8 + 32), fahrenheit)
    assert printed(capsys, store, "predict", run_id, celsius).out == before
    assert f"'{column}' is typically" in printed(capsys, store, "predict", run_id, fahrenheit, status=2).err


@pytest.fixture
def own_model(store, tmp_path, capsys):
    """A run of a model that prints, and a function that predicts with it."""
    (plugin := tmp_path / "mine.py").write_text(MODEL)
    (tmp_path / "bend.py").write_text("def bent(x): return x")
    dataset = ingested(store, fleet_table(), tmp_path / "pumps.csv")
    run_id = stored_run(store, dataset, plugins=[plugin], settings={"model": "Mine", "epochs": 30})

    def predict(status=0):
        return printed(capsys, store, "predict", run_id, tmp_path / "pumps.csv", "--plugin", plugin, status=status)

    return run_id, predict


def test_what_a_plugin_prints_stays_out_of_the_csv(own_model):
    output = own_model[1]()
    assert pl.read_csv(output.out.encode())["unit"].to_list() == [f"P-{n:02}" for n in range(12)]
    assert set(output.err.partition("A 90% interval needs")[0].split()) == {"loading", "thinking"}


def test_a_model_may_be_edited_only_in_ways_that_leave_its_outputs_alone(own_model, tmp_path):
    _, predict = own_model
    before = predict().out
    (tmp_path / "mine.py").write_text(MODEL + "\nUNRELATED = 1\n")
    assert predict().out == before
    (tmp_path / "bend.py").write_text("def bent(x): return x.tanh()")
    assert "as it was when trained" in predict(status=2).err


def test_a_users_model_stored_by_the_first_release_still_predicts(store, own_model, tmp_path):
    run_id, predict = own_model
    before = predict().out
    # It hashed each statement as Python prints it.
    statements = [
        "import torch, rulloss, bend",
        "print('loading')",
        MODEL[MODEL.index("@") :].strip().replace('"', "'"),
    ]
    as_the_first_release_stored_it(
        store, run_id, model_code=digest([*statements[:2], statements[2].replace(":\n", ":\n\n", 1)])
    )
    assert predict().out == before
    (tmp_path / "mine.py").write_text(MODEL.replace("[..., 0]", "[..., 0] / 2"))
    assert "as it was when trained" in predict(status=2).err


def test_a_column_in_a_thousand_times_larger_unit_is_refused(store, tmp_path, capsys):
    run_id = stored_run(store, ingested(store, fleet_table(), tmp_path / "w.csv"))
    fleet_table().with_columns(pl.col("shake") / 1000).write_csv(tmp_path / "kw.csv")
    assert "'shake' is typically" in printed(capsys, store, "predict", run_id, tmp_path / "kw.csv", status=2).err


def trained_on(store, read, table, options, **more):
    return rulloss.load(stored_run(store, read(table, options, **more)), store=store.root)


def dated(frequency, count):
    stamps = pd.date_range("1990-01-01", periods=count, freq=frequency)
    return series_table(count).with_columns(when=pl.Series(stamps.to_numpy())).drop("wind")


@pytest.mark.parametrize(("frequency", "count"), [("MS", 300), ("ME", 302), ("QS", 240), ("B", 1000)])
def test_forecasts_and_stored_predictions_have_the_calendars_stamps(store, read, frequency, count):
    whole = dated(frequency, count + 2)
    model = trained_on(store, read, whole[:count], SERIES, lead=2)
    assert model.predict(whole[:count])["time"].to_list() == whole["when"][count:].to_list()
    stored = [row[0] for row in query(store, "SELECT timestamp FROM cv_predictions ORDER BY step")]
    assert stored == whole["when"][count - len(stored) : count].to_list()


def test_a_model_of_business_days_gives_one_forecast_whichever_day_its_file_starts_on(store, read):
    table = dated("B", 1400).with_columns(pl.col("load") + 9 * pl.col("when").dt.weekday())
    model = trained_on(store, read, table, SERIES, season=5)
    assert model.predict(table[3:])["prediction"][0] == pytest.approx(model.predict(table)["prediction"][0], abs=1e-3)
    saturday = table.tail(1).with_columns(pl.col("when") + pl.duration(days=1))
    with pytest.raises(UserError, match="are only Mon Tue Wed Thu Fri"):
        model.predict(pl.concat([table, saturday]))


def test_a_target_near_a_billion_trains_and_predicts_as_one_near_0(store, read):
    tables = [series_table().with_columns(pl.col("load") + offset) for offset in (0, 1e9)]
    near, far = (trained_on(store, read, table, SERIES).predict(table) for table in tables)
    [(rmse,), (far_rmse,)] = query(store, "SELECT rmse FROM results ORDER BY study_id")
    assert far_rmse == pytest.approx(rmse, rel=0.01)
    for column in ("prediction", "low", "high"):
        assert (far[column] - 1e9).to_list() == pytest.approx(near[column].to_list(), abs=0.1)


def test_counts_are_never_forecast_below_0_and_the_training_file_is_long_enough(store, read):
    counts = np.random.default_rng(0).poisson(3 * (np.arange(700) % 7 == 0))
    table = dated("D", 700).with_columns(load=counts)
    forecasts = trained_on(store, read, table, SERIES).predict(table, every_step=True)
    assert (forecasts["prediction"].min(), forecasts["low"].min()) == (0, 0)
    assert query(store, "SELECT min(prediction) FROM cv_predictions") == [(0,)]
    signed = table.with_columns(pl.col("load") - 1.5)
    assert trained_on(store, read, signed, SERIES).predict(signed, every_step=True)["prediction"].min() < -1


def test_new_records_lose_their_fills_and_follow_the_ingests_where(store, read):
    model = trained_on(store, read, fleet_table(), FLEET, where="site=north")
    new = fleet_table(seed=1).filter(pl.col("hour") < 30)

    def with_last_heat(value):
        return model.predict(new.with_columns(heat=pl.when(hour=29).then(value).otherwise("heat")))

    assert with_last_heat(-999).equals(with_last_heat(None))
    assert not with_last_heat(70).equals(with_last_heat(None))
    assert [len(model.predict(*each)) for each in ([new], [new.drop("site")])] == [6, 12]
    assert model.predict(new, where={"site": "south"})["unit"][0] == "P-01"
