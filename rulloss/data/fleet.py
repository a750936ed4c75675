"""From the rows of C-MAPSS or of a user's fleet to a problem and its answers."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import polars as pl

from rulloss.data.columns import CMAPSS_INPUTS, as_records, categories_of, encoded
from rulloss.data.dataset import SECONDS_IN, Dataset
from rulloss.data.fleet_folds import (
    CMAPSS_CAP,
    FOLDS,
    Fleet,
    Options,
    fleet_problem,
    tested_units,
)
from rulloss.data.sequences import Answers, Prepared, positions_in
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.training.recipe import Recipe

STEPS_PER_UNIT = 200
FEWEST_STEPS, MOST_STEPS = 500, 3000
"""The optimiser steps that the default model gets on a very small fleet, and on a very large one."""


@dataclass(frozen=True)
class Layout:
    """How rows become steps."""

    inputs: dict[str, list[str]]
    """Each input column, with its categories if it is text."""
    rows_per_step: int
    time_per_unit: float
    """How much of the time column makes one unit of RUL."""


def steps_of(rows: pl.DataFrame, layout: Layout) -> tuple[Fleet, pl.DataFrame]:
    """The rows come by unit, then by time. The table gives each step's unit, time and row number within the unit."""
    lengths = rows["unit"].rle().struct.field("len").to_numpy().astype(np.int64)
    position, time = positions_in(lengths), rows["time"].to_numpy()
    first_row = np.arange(len(rows)) - position
    last_of_step = np.flatnonzero(((position + 1) % layout.rows_per_step == 0) | (np.diff(first_row, append=-1) != 0))
    step = np.searchsorted(last_of_step, np.arange(len(rows)))
    columns = [column for name, categories in layout.inputs.items() for column in encoded(name, categories)]
    # A column at a time, which keeps a large fleet's memory near that of the result.
    values = np.empty((len(last_of_step), len(columns)), np.float32, order="F")
    for index, column in enumerate(columns):
        own = rows.select(column).to_series()
        if own.has_nulls():
            own = own.to_frame().select(pl.first().forward_fill().over(rows["unit"])).to_series()
        if layout.rows_per_step > 1:
            own = pl.DataFrame({"value": own, "step": step}).group_by("step", maintain_order=True).mean()["value"]
        values[:, index] = own.to_numpy()
    age, rul = (time - time[first_row]) / layout.time_per_unit, rows["target"].to_numpy()
    fleet = Fleet(values, age[last_of_step], rul[last_of_step], -(-lengths // layout.rows_per_step))
    return fleet, rows.select("unit", "time", step=position + 1)[last_of_step]


def layout_of(dataset: Dataset, train: pl.DataFrame) -> Layout:
    if dataset.table == "cmapss":
        return Layout({name: [] for name in CMAPSS_INPUTS}, 1, 1.0)
    rows_per_step = max(1, round(float(np.median(train["unit"].value_counts()["count"])) / STEPS_PER_UNIT))
    return Layout(categories_of(train, dataset.shape.inputs), rows_per_step, SECONDS_IN[dataset.shape.time_unit])


def prepare_fleet(dataset: Dataset, features: str, holdout: float) -> Prepared:
    cmapss = dataset.table == "cmapss"
    rows = as_records(dataset)
    # Rows after a failure are never used, and censored test units have nothing to be scored against.
    train_rows = rows.filter(pl.col("target").fill_null(0) >= 0, split="train")
    test_rows = rows.filter(pl.col("target") >= 0, split="test")
    for split, part in (("train", train_rows), ("test", test_rows)):
        if cmapss and part["target"].count() == 0:
            raise UserError(
                f"{dataset.name} has no {split} split with its RUL. Add it with `rulloss ingest cmapss PATH`"
                + (", with the RUL file beside the test file." if split == "test" else ".")
            )
    layout = layout_of(dataset, train_rows)
    train, labels = steps_of(train_rows, layout)
    test = None
    if len(test_rows):
        test, labels = steps_of(test_rows, layout)
    failures = np.isfinite(train.rul[train.last]).sum() * (1 if test else 1 - 1 / FOLDS)
    if failures * (1 - holdout) < 2:
        raise UserError(f"{dataset.name} has too few failed training units for a holdout of {holdout:g}.")
    options = Options(CMAPSS_CAP if cmapss else dataset.shape.cap, features, holdout, cmapss)
    problem = fleet_problem(train, test, options, asdict(layout))

    scored = test or train
    parts = [np.ones(len(scored.lengths), bool)] if test else [tested_units(train, index) for index in range(FOLDS)]
    order = np.concatenate([np.flatnonzero(np.repeat(part, scored.lengths)) for part in parts])
    lengths = np.concatenate([scored.lengths[part] for part in parts])
    last, uncapped = np.cumsum(lengths) - 1, scored.rul[order]
    weight = np.isin(np.arange(len(order)), last) * 1.0 if cmapss else np.repeat(1 / lengths, lengths)
    names = labels["unit"].gather(order[last]).to_numpy()
    # A stored run also holds the units' names, and the columns that `predict` asks for.
    problem = replace(problem, key=digest(problem.key, names.tolist(), dataset.source.columns))
    by_fold = [problem.fold(index).test.baselines for index in range(problem.folds)]
    answers = Answers(
        kind="fleet",
        scale=problem.scale,
        cap=options.cap,
        names=names,
        unit=np.repeat(np.arange(len(lengths)), lengths),
        step=labels["step"].to_numpy()[order],
        truth=np.minimum(uncapped, options.cap),
        weight=weight,
        baselines={name: np.concatenate([each[name] for each in by_fold]) for name in by_fold[0]},
        uncapped=uncapped,
    )
    steps_per_epoch = np.ceil(len(train.lengths) * (1 if test else 1 - 1 / FOLDS) / Recipe.batch_size)
    epochs = np.clip(Recipe.epochs, FEWEST_STEPS / steps_per_epoch, MOST_STEPS / steps_per_epoch)
    own_unit = dataset.shape.time_unit or (f"units of {dataset.source.time[0]}" if dataset.source.time else "cycles")
    targets = np.minimum(train.rul[np.isfinite(train.rul)], options.cap)
    return Prepared(problem, answers, len(rows), own_unit, targets, {"epochs": max(3, int(np.ceil(epochs)))})
