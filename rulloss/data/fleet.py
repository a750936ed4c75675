"""From the rows of a fleet to a problem and its answers, and to predictions."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rulloss.data.columns import categories_of, encoded, with_predictions
from rulloss.data.dataset import SECONDS_IN, Dataset
from rulloss.data.fleet_answers import FleetAnswers
from rulloss.data.fleet_fallback import with_fallback
from rulloss.data.fleet_folds import (
    CAP_IN_CYCLES,
    Fleet,
    FleetFolds,
    FleetOptions,
    Scaler,
    anchor_of,
    fit_scaler,
    inputs_of,
)
from rulloss.data.fleet_recipe import causal_defaults, usual_epochs, usual_stride
from rulloss.data.sequences import AUTO, Apply, Prepared, Preparing, positions_in, starts_of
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


def life_columns(rows: pl.DataFrame) -> list[str]:
    """Those that name a life within a split."""
    return ["unit", "life"] if "life" in rows else ["unit"]


def last_of_life(rows: pl.DataFrame) -> pl.Expr:
    return pl.any_horizontal(pl.col(life_columns(rows)).ne_missing(pl.col(life_columns(rows)).shift(-1)))


def _run_lengths(column: pl.Series) -> np.ndarray:
    return column.rle().struct.field("len").to_numpy().astype(np.int64)


def steps_of(rows: pl.DataFrame, layout: FleetLayout) -> tuple[Fleet, pl.DataFrame]:
    """The rows come by unit, then by time. The table gives each step's unit, time and row number within the unit."""
    ends = rows.select(last_of_life(rows)).to_series().arg_true()
    lengths = np.diff(ends.to_numpy().astype(np.int64), prepend=-1)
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
            own = own.to_frame().select(pl.first().forward_fill().over(pl.Series(first_row))).to_series()
        if layout.rows_per_step > 1:
            own = pl.DataFrame({"value": own, "step": step}).group_by("step", maintain_order=True).mean()["value"]
        values[:, index] = own.to_numpy()
    age = rows["age"].to_numpy() if "age" in rows else (time - time[first_row]) / layout.time_per_unit
    rul, lives = rows["target"].to_numpy()[last_of_step], _run_lengths(rows["unit"].gather(ends))
    fleet = Fleet(values, age[last_of_step], rul, -(-lengths // layout.rows_per_step), lives)
    number = positions_in(np.add.reduceat(lengths, starts_of(lives))) + 1
    return fleet, rows.select("unit", "time", pl.Series("step", number), "^life$", "^failed$")[last_of_step]


def _layout(dataset: Dataset, train: pl.DataFrame) -> FleetLayout:
    usual_rows = float(np.median(train.group_by(life_columns(train)).len()["len"]))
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
    part = np.repeat(list(parts), [len(units.lives) for units, _ in parts.values()])
    items = Items(labels["unit"].gather(starts_of(fleet.unit_lengths)).to_numpy(), part, fleet.has_failed)
    return fleet, items, labels["step"].to_numpy(), layout


def _deals(dataset: Dataset, items: Items, splitter: str, holdout: float) -> Deals:
    splits = [with_holdout(split, items, holdout) for split in splits_of(splitter, items, dataset.name)]
    if any(items.labelled[split.train].sum() < 2 for split in splits):
        cause = f"a holdout of {holdout:g}" if holdout else f"the splitter {splitter}"
        raise UserError(f"{dataset.name} has too few failed training units for {cause}.")
    units = items.of("train")
    alike = (units[items.labelled[units]], units[~items.labelled[units]]) if splitter == "unit_folds" else ()
    return Deals(splits, alike)


def _folds(items: Items, preparing: Preparing) -> int:
    """Each needs a failed unit. Without test units, or when told to deal folds, one fit is no choice."""
    failed = int(items.labelled[items.of("train")].sum())
    if len(items.of("test")) and preparing.splitter != "unit_folds":
        return min(preparing.folds, failed) if failed >= FOLDS else 1
    return min(preparing.folds, max(failed, FOLDS)) if preparing.folds > 1 else FOLDS


def prepare_fleet(dataset: Dataset, preparing: Preparing) -> Prepared:
    fixed, request, cap = dataset.conventions, dataset.request, preparing.cap or dataset.shape.cap
    fleet, items, steps, layout = _units(dataset)
    training_ruls = fleet.rul[np.repeat(items.part == "train", fleet.unit_lengths)]
    if not np.nanmin(training_ruls) < cap:
        raise UserError(f"With a cap of {cap:g}, the target of {dataset.name} is constant. Give a higher one.")
    items = replace(items, folds=_folds(items, preparing))
    splitter = preparing.splitter or ("unit_folds" if items.folds > 1 else "given")
    deals = _deals(dataset, items, splitter, preparing.holdout)
    stride = preparing.stride or usual_stride(fleet.lengths[fleet.lives_of(items.of("train"))])
    scale = dataset.shape.cap / CAP_IN_CYCLES
    sensors = "history" if preparing.sensors == AUTO else preparing.sensors
    options = FleetOptions(cap, preparing.features, fixed.life, fixed.setting_ranges, stride, sensors, scale)
    folds = FleetFolds.unanswered(fleet, deals, options, asdict(layout))
    units = float(np.mean([fleet.lives[np.concatenate(split[:2])].sum() for split in deals.splits]))
    problem, defaults = folds.problem(), causal_defaults(units, stride)
    if preparing.sensors == AUTO and not fixed.sensors_help:
        problem = with_fallback(problem, folds, defaults)
    # The answers need no sensors, and copying those for each fold would take seconds on a large fleet.
    bare = replace(fleet, values=np.empty((len(steps), 0)))
    marks = FleetAnswers(bare, items, steps, deals, cap, scale, fixed, late_entry=bool(request.age))
    answers = marks.test()
    # A stored run also holds the units' names, which steps are scored, and the columns that `predict` asks for.
    stored = items.names.tolist(), steps, answers.weight, answers.uncapped, request.columns, request.failed
    problem = replace(problem, key=digest(problem.key, *stored, dataset.shape.time_per_age, dataset.shape.logged))
    scaler = fit_scaler(fleet.take(deals.splits[0].train), options)
    return Prepared(
        problem=problem,
        answers=answers,
        tested=marks.tested,
        cv=marks.cv if problem.folds > 1 else None,
        lives=marks.lives if marks.has_whole_lives else None,
        rows=len(dataset.rows),
        n_inputs=scaler.n_inputs,
        target_unit=dataset.target_unit or (f"units of {request.time[0]}" if request.time else "cycles"),
        training_targets=np.minimum(training_ruls[np.isfinite(training_ruls)], cap),
        defaults={"epochs": fixed.epochs or usual_epochs(units)},
        causal_defaults=defaults,
        resolved={
            "splitter": splitter,
            "folds": problem.folds,
            "sensors": AUTO if problem.choose else sensors,
            "cap": cap,
        },
    )


def predict_fleet(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """The mean of the folds' predictions, at each unit's last step or at every one."""
    units, steps = steps_of(rows, FleetLayout(**preparations[0]["layout"]))
    by_fold = [
        apply(fold, inputs_of(units, Scaler(**own["scaler"])), units.lengths, every_step, anchor_of(units, own))
        for fold, own in enumerate(preparations)
    ]
    predicted = with_predictions(steps if every_step else steps[units.last], np.mean(by_fold, 0))
    return predicted if every_step else predicted[np.cumsum(units.lives) - 1]
