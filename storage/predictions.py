"""`rulloss predict`: from a stored run and a new file to a table of predictions."""

from pathlib import Path
from typing import Any

import polars as pl

from rulloss import registry
from rulloss.errors import UserError
from rulloss.prediction import Trained, predict_fleet, predict_series, with_interval
from storage import datasets, parquet, runs
from storage.readers.new_records import read_new_records, refuse_unlike
from storage.store import Store


def predict(
    store: Store, run_id: str, file: Path, level: float, every_step: bool, options: dict[str, Any]
) -> pl.DataFrame:
    """For a fleet, each unit's RUL at its last record. For a series, the steps after its last row."""
    run_id = runs.find(store, run_id)
    about = runs.about(store, run_id)
    if about["status"] != "ok":
        raise UserError(
            f"The run {run_id} {about['status']}, so its predictions mean nothing. Choose one whose status is ok."
        )
    model = registry.models().get(about["model"])
    if model is None or (not model.built_in and model.code != about["model_code"]):
        raise UserError(
            f"This run needs the model {about['model']} as it was when trained. Pass that file with --plugin."
        )
    trained = Trained(
        model,
        about["model_settings"],
        about["seed"],
        about["scale"],
        about["cap"],
        about["preparations"],
        runs.weights(store, run_id),
    )
    dataset, layout = datasets.described(about["dataset"], pl.DataFrame()), about["preparations"][0]["layout"]
    rows = read_new_records(file, dataset, layout["inputs"], options)
    if dataset.table != "omni" and (known := datasets.load(store, dataset.name)) and known.kind == dataset.kind:
        refuse_unlike(rows, known, file)
    if dataset.kind == "fleet":
        steps = predict_fleet(trained, rows)
        steps = steps if every_step else steps.unique("unit", keep="last", maintain_order=True)
    else:
        steps = predict_series(trained, rows)
        steps = steps if every_step else steps.tail(layout["lead"])
    if dataset.shape.dated or dataset.table == "omni":
        steps = steps.with_columns(datasets.TIME_AS_TIMESTAMP)
    held_out = parquet.read(store.run(run_id) / "predictions.parquet").filter("scored")
    return with_interval(steps, held_out, level, trained.cap).with_columns(
        pl.col("prediction", "low", "high").round_sig_figs(7)
    )
