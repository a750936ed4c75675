"""`predict` judges records and code by the run, whatever has become of its dataset and its plugin."""

import json

import polars as pl
import pytest

from rulloss.data.dataset import Request
from rulloss.fingerprint import digest
from rulloss.storage import datasets, studies
from rulloss.storage.sources.source import Reading, read_source
from tests.helpers import executed, fleet_table, printed, series_table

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
    store, tmp_path, capsys, table, column, first_release
):
    celsius, fahrenheit = tmp_path / "c.csv", tmp_path / "f.csv"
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
    assert set(output.err.split()) == {"loading", "thinking"}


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
