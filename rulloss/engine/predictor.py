"""`rulloss predict`: from a stored run and a new file to a table of predictions."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rulloss.data import guard
from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.guard import Seen
from rulloss.errors import UserError
from rulloss.models.model import MODELS
from rulloss.scoring.intervals import Trained, predict_fleet, predict_series, with_interval
from rulloss.storage import datasets, first_release, parquet, repair, runs
from rulloss.storage.readers.new_records import read_new_records
from rulloss.storage.store import Damaged, Store
from rulloss.training.applying import witness_of

_WITNESS_TOLERANCE = 1e-3
"""In standard deviations of the target. Another machine rounds otherwise."""


def _is_as_trained(trained: Trained, about: dict[str, Any]) -> bool:
    model = trained.model
    if model.built_in:
        return True
    if "witness" not in about:
        return first_release.model_code(model.text, model.name) == about["model_code"]
    try:
        now = witness_of(
            model, trained.settings, trained.seed, trained.weights[0], (len(about["witness"]), about["n_inputs"])
        )
    except Exception:
        # The weights no longer fit it.
        return False
    return np.allclose(now, about["witness"], rtol=_WITNESS_TOLERANCE, atol=_WITNESS_TOLERANCE, equal_nan=True)


def _trained(store: Store, run_id: str, about: dict[str, Any]) -> Trained:
    if about["status"] != "ok":
        raise UserError(
            f"The run {run_id} {about['status']}, so its predictions mean nothing. Choose one whose status is ok."
        )
    if model := MODELS.get(about["model"]):
        stored = (about[name] for name in ("model_settings", "seed", "scale", "cap", "preparations"))
        trained = Trained(model, *stored, weights=runs.weights(store, run_id))  # type: ignore[misc]
        if _is_as_trained(trained, about):
            return trained
    raise UserError(f"This run needs the model {about['model']} as it was when trained. Pass that file with --plugin.")


def _seen(store: Store, about: dict[str, Any], dataset: Dataset) -> Seen:
    if "seen" in about:
        return Seen(**about["seen"])
    if dataset.table == "omni":
        return Seen()
    now = datasets.load_if_whole(store, dataset.name)
    if now and (now.checksum, now.source) == (dataset.checksum, dataset.source):
        return guard.seen_in(now)
    preparation = about["preparations"][0]
    ranges = first_release.ranges_of(preparation, dataset)
    categories = {INPUT + name: values for name, values in preparation["layout"]["inputs"].items() if values}
    return Seen(ranges, categories, [*ranges, *categories])


def predict(
    store: Store, run_id: str, file: Path, level: float, every_step: bool, options: dict[str, Any]
) -> pl.DataFrame:
    """For a fleet, each unit's RUL at its last record. For a series, the steps after its last row."""
    run_id = runs.find(store, run_id)
    if damaged := repair.damage_in_run(store, run_id):
        raise Damaged(damaged)
    about = runs.about(store, run_id)
    trained = _trained(store, run_id, about)
    dataset, layout = datasets.described(about["dataset"], pl.DataFrame()), about["preparations"][0]["layout"]
    rows = read_new_records(file, dataset, layout["inputs"], options)
    guard.refuse_unlike(rows, _seen(store, about, dataset), dataset, str(file))
    if dataset.kind == "fleet":
        if (
            dataset.shape.dated
            and (now := datasets.load_if_whole(store, dataset.name))
            and now.kind == "fleet"
            and now.shape.dated
        ):
            guard.refuse_cut_lives(rows, now, str(file))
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
