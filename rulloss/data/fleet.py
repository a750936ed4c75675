"""From the rows of a fleet to a problem and its answers, and to predictions."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rulloss.data.columns import categories_of, encoded
from rulloss.data.dataset import SECONDS_IN, Dataset
from rulloss.data.fleet_folds import Fleet, FleetOptions, Scaler, fleet_problem, inputs_of, simple_baselines
from rulloss.data.sequences import UNITS_PER_BATCH, USUAL_EPOCHS, Answers, Apply, Prepared, Preparing, positions_in
from rulloss.data.splitters import Items, Split, splits_of, with_holdout
from rulloss.errors import UserError
from rulloss.fingerprint import digest

STEPS_PER_UNIT = 200
FEWEST_STEPS, MOST_STEPS = 500, 3000
"""The optimiser steps that the default model gets on a very small fleet, and on a very large one."""


@dataclass(frozen=True)
class FleetLayout:
    """How rows become steps."""

    inputs: dict[str, list[str]]
    """Each input column, with its categories if it is text."""
    rows_per_step: int
    time_per_unit: float
    """How much of the time column makes one unit of RUL."""


def steps_of(rows: pl.DataFrame, layout: FleetLayout) -> tuple[Fleet, pl.DataFrame]:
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


def _layout(dataset: Dataset, train: pl.DataFrame) -> FleetLayout:
    usual_rows = float(np.median(train["unit"].value_counts()["count"]))
    rows_per_step = dataset.conventions.rows_per_step or max(1, round(usual_rows / STEPS_PER_UNIT))
    return FleetLayout(categories_of(train, dataset.shape.inputs), rows_per_step, SECONDS_IN[dataset.shape.time_unit])


def _units(dataset: Dataset) -> tuple[Fleet, Items, np.ndarray, FleetLayout]:
    """The training units and then any test units, with each step's row number within its unit."""
    # Rows after a failure are never used, and censored test units have nothing to be scored against.
    train = dataset.rows.filter(pl.col("target").fill_null(0) >= 0, split="train")
    test, layout = dataset.rows.filter(pl.col("target") >= 0, split="test"), _layout(dataset, train)
    parts = {part: steps_of(rows, layout) for part, rows in (("train", train), ("test", test)) if len(rows)}
    fleet = Fleet.joined([units for units, _ in parts.values()]) if len(test) else parts["train"][0]
    labels = pl.concat(table for _, table in parts.values())
    part = np.repeat(list(parts), [len(units.lengths) for units, _ in parts.values()])
    items = Items(labels["unit"].gather(fleet.last).to_numpy(), part, np.isfinite(fleet.rul[fleet.last]))
    return fleet, items, labels["step"].to_numpy(), layout


def _splits(dataset: Dataset, items: Items, splitter: str, holdout: float) -> list[Split]:
    splits = [with_holdout(split, items, holdout) for split in splits_of(splitter, items, dataset.name)]
    if any(items.labelled[split.train].sum() < 2 for split in splits):
        cause = f"a holdout of {holdout:g}" if holdout else f"the splitter {splitter}"
        raise UserError(f"{dataset.name} has too few failed training units for {cause}.")
    return [split._replace(test=split.test[items.labelled[split.test]]) for split in splits]


def _answers(
    dataset: Dataset, fleet: Fleet, items: Items, steps: np.ndarray, splits: list[Split], scale: float
) -> Answers:
    cap, units = dataset.shape.cap, np.concatenate([split.test for split in splits])
    lengths = fleet.lengths[units]
    position = positions_in(lengths)
    order = np.repeat(fleet.last[units] + 1 - lengths, lengths) + position
    at_last_step = np.repeat((items.part[units] == "test") & dataset.conventions.last_step_only, lengths)
    is_last = position == np.repeat(lengths - 1, lengths)
    # The baselines need no sensors, and copying those for each fold would take seconds on a large fleet.
    bare = replace(fleet, values=fleet.values[:, :0])
    by_fold = [simple_baselines(bare.take(split.train), cap)(bare.take(split.test)) for split in splits]
    return Answers(
        scopes=("fleet", *dataset.conventions.scopes),
        scale=scale,
        cap=cap,
        names=items.names[units],
        unit=np.repeat(np.arange(len(lengths)), lengths),
        step=steps[order],
        truth=np.minimum(fleet.rul[order], cap),
        weight=np.where(at_last_step, is_last, np.repeat(1 / lengths, lengths)),
        baselines={name: np.concatenate([each[name] for each in by_fold]) for name in by_fold[0]},
        uncapped=fleet.rul[order],
    )


def _epochs(splits: list[Split]) -> int:
    units = np.mean([len(split.train) + len(split.validation) for split in splits])
    steps_per_epoch = np.ceil(units / UNITS_PER_BATCH)
    return max(3, int(np.ceil(np.clip(USUAL_EPOCHS, FEWEST_STEPS / steps_per_epoch, MOST_STEPS / steps_per_epoch))))


def prepare_fleet(dataset: Dataset, preparing: Preparing) -> Prepared:
    fixed, request, cap = dataset.conventions, dataset.request, dataset.shape.cap
    fleet, items, steps, layout = _units(dataset)
    splitter = preparing.splitter or ("given" if len(items.of("test")) else "unit_folds")
    splits = _splits(dataset, items, splitter, preparing.holdout)
    options = FleetOptions(cap, preparing.features, fixed.life, fixed.setting_ranges)
    problem = fleet_problem(fleet, splits, options, asdict(layout))
    answers = _answers(dataset, fleet, items, steps, splits, problem.scale)
    # A stored run also holds the units' names, which steps are scored, and the columns that `predict` asks for.
    problem = replace(problem, key=digest(problem.key, answers.names.tolist(), answers.weight, request.columns))
    training_ruls = fleet.rul[np.repeat(items.part == "train", fleet.lengths)]
    named_unit = fixed.target_unit or dataset.shape.time_unit
    return Prepared(
        problem=problem,
        answers=answers,
        rows=len(dataset.rows),
        n_inputs=problem.fold(0).test.inputs.shape[1],
        target_unit=named_unit or (f"units of {request.time[0]}" if request.time else "cycles"),
        training_targets=np.minimum(training_ruls[np.isfinite(training_ruls)], cap),
        defaults={"epochs": fixed.epochs or _epochs(splits)},
        resolved={"splitter": splitter},
    )


def predict_fleet(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """The mean of the folds' predictions, at each unit's last step or at every one."""
    units, steps = steps_of(rows, FleetLayout(**preparations[0]["layout"]))
    by_fold = [
        apply(fold, inputs_of(units, Scaler(**preparation["scaler"])), units.lengths)
        for fold, preparation in enumerate(preparations)
    ]
    steps = steps.with_columns(prediction=np.mean(by_fold, 0))
    return steps if every_step else steps[units.last]
