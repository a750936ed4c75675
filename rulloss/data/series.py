"""From the rows of a series to a problem and its answers, and to forecasts. Splits go by the target's time."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data import series_inputs
from rulloss.data.columns import categories_of
from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.sequences import UNITS_PER_BATCH, Answers, Apply, Fold, Prepared, Preparing, Problem, Sequences
from rulloss.data.series_inputs import DAY, WEEK, YEAR, SeriesLayout, blocks, on_grid
from rulloss.data.splitters import Items, Split, splits_of
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.parameters import Settings

SD_IN_CYCLES, OPTIMISER_STEPS = 41, 300
FEWEST_LABELS = 10
RECIPE: Settings = {"blocks": 2, "keep": "best"}


@dataclass(frozen=True)
class _Origin:
    """One fit's fold, with what scoring it needs."""

    fold: Fold
    tested: ndarray
    """The places on the grid of its test targets."""
    block: int
    key: str


def _items(dataset: Dataset, grid: pl.DataFrame) -> Items:
    starts = dataset.conventions.periods or series_inputs.split_steps(len(grid))
    part = np.array(["train", "validation", "test"])[np.searchsorted(starts, np.arange(len(grid)), "right")]
    return Items(grid["time"].to_numpy(), part, grid["target"].is_not_null().to_numpy())


def _refuse_disorder(splits: list[Split], splitter: str, name: str) -> None:
    """A fit that knew what came after its test period would look better than it is."""
    in_one_piece = all(len(part) and part[-1] - part[0] + 1 == len(part) for split in splits for part in split)
    orders = [*(np.concatenate(split) for split in splits), np.concatenate([split.test for split in splits])]
    if not in_one_piece or any((np.diff(order) < 0).any() for order in orders):
        raise UserError(
            f"{name} is a series, so the splitter {splitter} must give each fit three unbroken periods in order of "
            "time: training, validation and test. The fits must be in order of time too."
        )


def _layout(dataset: Dataset, training: pl.DataFrame, lead: int) -> SeriesLayout:
    shape, fixed = dataset.shape, dataset.conventions
    periods = [DAY, WEEK, *([YEAR] if len(training) * shape.step >= 2 * YEAR else [])]
    calendar = [float(period) for period in periods if shape.dated and fixed.calendar and period > 2 * shape.step]
    inputs = categories_of(training, tuple(name for name in shape.inputs if training[INPUT + name].count()))
    block = fixed.block or int(np.clip(len(training) // 100, 16, 256))
    return SeriesLayout(
        inputs, shape.step, lead, list(shape.seasons), list(fixed.around), fixed.smoothing, calendar, block
    )


def _ridge(inputs: ndarray, target: ndarray, train: slice, validation: slice) -> ndarray:
    """Its penalty is the best on the validation period."""
    known = np.isfinite(target[train])
    x, y = inputs[train][known].astype(np.float64), target[train][known]
    centre = x.mean(0)
    gram, moment = (x - centre).T @ (x - centre), (x - centre).T @ (y - y.mean())
    penalties = len(y) * np.logspace(-5, 1, 7)
    weights = np.stack([np.linalg.solve(gram + penalty * np.eye(len(gram)), moment) for penalty in penalties], 1)
    fits = inputs @ weights - centre @ weights + y.mean()
    return fits[:, np.nanmean(np.square(fits[validation] - target[validation, None]), 0).argmin()]


def _naive(grid: pl.DataFrame, layout: SeriesLayout, mean: float) -> dict[str, ndarray]:
    known, lead = grid["target"].forward_fill(), layout.lead
    baselines = {"constant": np.full(len(grid) - lead, mean), "persistence": known.fill_null(mean).to_numpy()[:-lead]}
    if layout.seasons:
        back = series_inputs.seasons_back(layout.seasons[-1 if layout.step < DAY else 0], lead)
        baselines["recurrence"] = known.shift(back).fill_null(mean).to_numpy()[:-lead]
    return baselines


def _refuse_too_little(target: ndarray, periods: list[slice], name: str, lead: int) -> None:
    for period, part in zip(("training", "validation", "test"), periods, strict=True):
        if np.isfinite(target[part]).sum() < FEWEST_LABELS:
            raise UserError(f"With a lead of {lead} steps, {name} has too few values in its {period} period.")
    if np.nanmin(target[periods[0]]) == np.nanmax(target[periods[0]]):
        raise UserError(f"The target of {name} is constant over its training period, so there is nothing to learn.")


def _origin(dataset: Dataset, grid: pl.DataFrame, split: Split, lead: int) -> _Origin:
    """Row t holds what is known at step t, and the target of step t + lead."""
    target = grid["target"].to_numpy()[lead:]
    train, validation, test = periods = [slice(max(0, int(p[0]) - lead), max(0, int(p[-1]) + 1 - lead)) for p in split]
    _refuse_too_little(target, periods, dataset.name, lead)
    layout = _layout(dataset, grid.slice(int(split.train[0]), len(split.train)), lead)
    raw = series_inputs.raw_inputs(grid, layout)[:-lead]
    scaler = series_inputs.fit_scaler(raw[train])
    inputs = series_inputs.standardised(raw, scaler)
    baselines = _naive(grid, layout, target[train][np.isfinite(target[train])].mean())
    baselines["ridge"] = _ridge(inputs, target, train, validation)

    def sequences(part: slice, labels: ndarray) -> Sequences:
        own, steps = {label: values[part] for label, values in baselines.items()}, part.stop - part.start
        # Only training needs batches. Elsewhere the model reads one unbroken history, as it will in service.
        lengths = blocks(steps, layout.block) if part is train else np.array([steps])
        return Sequences(inputs[part], labels[part], lengths, own)

    tested, preparation = sequences(test, np.full(len(target), np.nan)), {"layout": asdict(layout), "scaler": scaler}
    fold = Fold(sequences(train, target), sequences(validation, target), tested, preparation)
    key = digest(raw, [[part.start, part.stop] for part in periods], asdict(layout))
    return _Origin(fold, np.arange(test.start, test.stop) + lead, layout.block, key)


def _answers(dataset: Dataset, grid: pl.DataFrame, origins: list[_Origin], scale: float) -> Answers:
    steps = np.concatenate([origin.tested for origin in origins])
    lengths = np.concatenate([blocks(len(origin.tested), origin.block) for origin in origins])
    truth, seconds = grid["target"].to_numpy()[steps], grid["time"].to_numpy()[steps]
    by_origin = [origin.fold.test.baselines for origin in origins]
    return Answers(
        scopes=("series", *dataset.conventions.scopes),
        scale=scale,
        cap=None,
        names=np.arange(1, len(lengths) + 1).astype(str),
        unit=np.repeat(np.arange(len(lengths)), lengths),
        step=steps,
        truth=truth,
        weight=np.isfinite(truth) * 1.0,
        baselines={name: np.concatenate([each[name] for each in by_origin]) for name in by_origin[0]},
        timestamp=(seconds * 1e6).round().astype("datetime64[us]") if dataset.shape.dated else None,
        neighbours=True,
    )


def _constant_rmse(validation: Sequences | None) -> float:
    assert validation is not None
    return float(np.sqrt(np.nanmean(np.square(validation.target - validation.baselines["constant"]))))


def prepare_series(dataset: Dataset, preparing: Preparing) -> Prepared:
    grid = on_grid(dataset.rows, dataset.shape.step)
    lead, splitter = preparing.lead or dataset.shape.lead, preparing.splitter or "given"
    splits = splits_of(splitter, _items(dataset, grid), dataset.name)
    _refuse_disorder(splits, splitter, dataset.name)
    origins = [_origin(dataset, grid, split, lead) for split in splits]
    folds = [origin.fold for origin in origins]
    # From the earliest fit, so that no fit learns of its future through them.
    targets = folds[0].train.target[np.isfinite(folds[0].train.target)]
    scale = float(targets.std()) / SD_IN_CYCLES
    values = grid["target"].to_numpy()
    key = digest([origin.key for origin in origins], grid["time"].to_numpy(), values, dataset.request.columns)
    steps_per_epoch = np.ceil(len(folds[-1].train.lengths) / UNITS_PER_BATCH)
    return Prepared(
        problem=Problem(key, scale, None, len(folds), folds.__getitem__),
        answers=_answers(dataset, grid, origins, scale),
        rows=len(grid),
        n_inputs=folds[0].train.inputs.shape[1],
        target_unit=dataset.conventions.target_unit or f"units of {dataset.request.target or 'the target'}",
        training_targets=targets,
        defaults=RECIPE | {"epochs": dataset.conventions.epochs or int(np.ceil(OPTIMISER_STEPS / steps_per_epoch))},
        resolved={"lead": lead, "splitter": splitter},
        series=values,
        constant_validation_rmse=float(np.mean([_constant_rmse(fold.validation) for fold in folds])),
    )


def predict_series(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """The steps after the last row, or a forecast from every step, by the latest fit. Each has the time it is for."""
    layout = SeriesLayout(**preparations[-1]["layout"])
    grid = on_grid(rows, layout.step)
    if len(grid) < (needed := layout.lead + 2 * max(layout.seasons, default=0)):
        raise UserError(
            f"This model looks {needed:,} steps back, and the file spans {len(grid):,}. Give it a longer history."
        )
    inputs = series_inputs.standardised(series_inputs.raw_inputs(grid, layout), preparations[-1]["scaler"])
    prediction = apply(len(preparations) - 1, inputs, np.array([len(inputs)]))
    steps = pl.DataFrame({"time": grid["time"] + layout.lead * layout.step, "prediction": prediction})
    return steps if every_step else steps.tail(layout.lead)
