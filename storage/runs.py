"""Runs in the store: one folder each, which arrives whole by a rename and never changes."""

import errno
import json
from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
import safetensors.torch
from torch import Tensor

from rulloss.errors import UserError
from rulloss.evaluation.results import Record
from rulloss.storage import parquet, repair
from rulloss.storage.datasets import describe
from rulloss.storage.store import Damaged, Store
from rulloss.study.plan import Plan, Planned
from rulloss.training.runs import Outcome


def record_of(outcome: Outcome) -> Record:
    fits = outcome.fits
    return Record(
        status=outcome.status.value,
        seconds=outcome.seconds,
        fold_statuses=[fit.status.value for fit in fits],
        learning_rates=[fit.learning_rate for fit in fits],
        losses_over_constant=[fit.loss_over_constant for fit in fits],
        epochs=[fit.epochs for fit in fits],
        prediction=np.concatenate([fit.prediction for fit in fits]),
    )


def save(store: Store, plan: Plan, planned: Planned, outcome: Outcome) -> None:
    record, run, answers = record_of(outcome), planned.run, planned.group.prepared.answers
    about = {name: value for name, value in vars(record).items() if name not in ("epochs", "prediction")} | {
        "dataset": describe(plan.datasets[planned.group.dataset]),
        "seen": asdict(plan.seen[planned.group.dataset]),
        "model": run.model.name,
        "n_inputs": outcome.n_inputs,
        "witness": outcome.witness,
        "model_settings": run.model_settings,
        "recipe": asdict(run.recipe),
        "loss": run.loss.label,
        "seed": run.seed,
        "scale": answers.scale,
        "cap": answers.cap,
        "preparations": outcome.preparations,
    }
    by_fold = [
        pl.DataFrame(epochs).with_row_index("epoch", 1).with_columns(fold=fold)
        for fold, epochs in enumerate(record.epochs)
    ]
    steps = {
        "unit": pl.Series(answers.names, dtype=pl.String).gather(answers.unit),
        "step": answers.step,
        "truth": answers.truth,
    }
    steps |= {"prediction": record.prediction, "scored": answers.weight > 0}
    steps |= {} if answers.timestamp is None else {"timestamp": answers.timestamp}
    tables = {"epochs": pl.concat(by_fold), "predictions": pl.DataFrame(steps)}
    if outcome.candidates:
        tables["tuning"] = pl.DataFrame([asdict(each) for each in outcome.candidates])
    weights = {f"{fold}/{name}": value for fold, fit in enumerate(outcome.fits) for name, value in fit.weights.items()}
    try:
        with store.writing(store.run(planned.run_id)) as folder:
            for name, table in tables.items():
                parquet.write(
                    folder / f"{name}.parquet", parquet.frame(name, table.with_columns(run_id=pl.lit(planned.run_id)))
                )
            (folder / "weights.safetensors").write_bytes(safetensors.torch.save(weights))
            (folder / "run.json").write_text(json.dumps(about))
    except OSError as error:
        # The same run is there already: another study got there first, or it was trained again on purpose.
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def exists(store: Store, run_id: str) -> bool:
    return store.run(run_id).is_dir()


def about(store: Store, run_id: str) -> dict[str, Any]:
    return json.loads((store.run(run_id) / "run.json").read_text())


def load(store: Store, run_id: str) -> Record:
    if damaged := repair.damage_in_run(store, run_id):
        raise Damaged(damaged)
    fields = {name: value for name, value in about(store, run_id).items() if name in Record.__annotations__}
    table = parquet.read(store.run(run_id) / "epochs.parquet").drop("run_id", "epoch")
    if table["validation_loss"].count() == 0:
        table = table.drop("^validation_.*$")
    epochs = [{c.name: c.to_numpy() for c in part} for part in table.partition_by("fold", include_key=False)]
    prediction = parquet.read(store.run(run_id) / "predictions.parquet")["prediction"]
    return Record(**fields, epochs=epochs, prediction=prediction.to_numpy(writable=True))


def find(store: Store, start: str) -> str:
    """A run by its id, or by as much of it as tells it from the others."""
    found = [run_id for run_id in store.run_ids() if run_id.startswith(start)]
    if len(found) != 1:
        raise UserError(
            f"{len(found) or 'No'} stored runs have the id '{start}'. Find one with: "
            'rulloss sql "SELECT run_id, dataset, loss, seed FROM results"'
        )
    return found[0]


def weights(store: Store, run_id: str) -> list[dict[str, Tensor]]:
    """By fold."""
    folds: dict[int, dict[str, Tensor]] = {}
    for key, value in safetensors.torch.load((store.run(run_id) / "weights.safetensors").read_bytes()).items():
        fold, _, name = key.partition("/")
        folds.setdefault(int(fold), {})[name] = value
    return [folds[fold] for fold in sorted(folds)]
