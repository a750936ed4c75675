"""From the rows of a fleet to a problem and its answers, and to predictions."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rulloss.data.columns import categories_of, encoded
from rulloss.data.dataset import SECONDS_IN, Dataset
from rulloss.data.fleet_answers import FleetAnswers
from rulloss.data.fleet_folds import Fleet, FleetOptions, Scaler, fit_scaler, fleet_problem, inputs_of
from rulloss.data.fleet_recipe import causal_defaults, usual_epochs, usual_stride
from rulloss.data.sequences import Apply, Prepared, Preparing, positions_in
from rulloss.data.splitters import FOLDS, Deals, Items, splits_of, with_holdout
from rulloss.errors import UserError
from rulloss.fingerprint import digest

STEPS_PER_UNIT = 200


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


def _deals(dataset: Dataset, items: Items, splitter: str, holdout: float) -> Deals:
    splits = [with_holdout(split, items, holdout) for split in splits_of(splitter, items, dataset.name)]
    if any(items.labelled[split.train].sum() < 2 for split in splits):
        cause = f"a holdout of {holdout:g}" if holdout else f"the splitter {splitter}"
        raise UserError(f"{dataset.name} has too few failed training units for {cause}.")
    units = items.of("train")
    alike = (units[items.labelled[units]], units[~items.labelled[units]]) if splitter == "unit_folds" else ()
    return Deals([split._replace(test=split.test[items.labelled[split.test]]) for split in splits], alike)


def _folds(items: Items, preparing: Preparing) -> int:
    """Each needs a failed unit. Without test units, or when told to deal folds, one fit is no choice."""
    failed = int(items.labelled[items.of("train")].sum())
    if len(items.of("test")) and preparing.splitter != "unit_folds":
        return min(preparing.folds, failed) if failed >= FOLDS else 1
    return min(preparing.folds, max(failed, FOLDS)) if preparing.folds > 1 else FOLDS


def prepare_fleet(dataset: Dataset, preparing: Preparing) -> Prepared:
    fixed, request, cap = dataset.conventions, dataset.request, dataset.shape.cap
    fleet, items, steps, layout = _units(dataset)
    items = replace(items, folds=_folds(items, preparing))
    splitter = preparing.splitter or ("unit_folds" if items.folds > 1 else "given")
    deals = _deals(dataset, items, splitter, preparing.holdout)
    stride = preparing.stride or usual_stride(fleet.lengths[items.of("train")])
    options = FleetOptions(cap, preparing.features, fixed.life, fixed.setting_ranges, stride)
    problem = fleet_problem(fleet, deals, options, asdict(layout))
    # The answers need no sensors, and copying those for each fold would take seconds on a large fleet.
    marks = FleetAnswers(replace(fleet, values=np.empty((len(steps), 0))), items, steps, deals, cap, fixed)
    answers = marks.test()
    # A stored run also holds the units' names, which steps are scored, and the columns that `predict` asks for.
    problem = replace(problem, key=digest(problem.key, items.names.tolist(), steps, answers.weight, request.columns))
    training_ruls = fleet.rul[np.repeat(items.part == "train", fleet.lengths)]
    scaler = fit_scaler(fleet.take(deals.splits[0].train), options)
    units = float(np.mean([len(split.train) + len(split.validation) for split in deals.splits]))
    return Prepared(
        problem=problem,
        answers=answers,
        tested=marks.tested,
        cv=marks.cv if problem.folds > 1 else None,
        rows=len(dataset.rows),
        n_inputs=scaler.n_inputs,
        target_unit=dataset.target_unit or (f"units of {request.time[0]}" if request.time else "cycles"),
        training_targets=np.minimum(training_ruls[np.isfinite(training_ruls)], cap),
        defaults={"epochs": fixed.epochs or usual_epochs(units)},
        causal_defaults=causal_defaults(units, stride),
        resolved={"splitter": splitter, "folds": problem.folds},
    )


def predict_fleet(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """The mean of the folds' predictions, at each unit's last step or at every one."""
    units, steps = steps_of(rows, FleetLayout(**preparations[0]["layout"]))
    by_fold = [
        apply(fold, inputs_of(units, Scaler(**preparation["scaler"])), units.lengths, every_step)
        for fold, preparation in enumerate(preparations)
    ]
    return (steps if every_step else steps[units.last]).with_columns(prediction=np.mean(by_fold, 0))
