"""From the rows of a series to a problem and its answers, and to forecasts. Splits go by the target's time."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data import series_inputs
from rulloss.data.columns import categories_of
from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.sequences import UNITS_PER_BATCH, Answers, Apply, Cells, Prepared, Preparing, Problem
from rulloss.data.series_folds import Origin, SharedInputs, blocks, fit_scaler, make_fold, standardised
from rulloss.data.series_inputs import SeriesLayout, expressions, on_grid
from rulloss.data.splitters import Items, Split, rolling_origins, splits_of
from rulloss.data.steps import DAY, WEEK, YEAR, Cadence
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.parameters import Settings

SD_IN_CYCLES, OPTIMISER_STEPS = 41, 300
FEWEST_LABELS = 10
RECIPE: Settings = {"keep": "best"}
STRIDED_STEPS, LONGEST_STRIDE = 15_000, 4
"""The stride leaves the training period at least that many steps."""
ROWS_AT_ONCE = 8192
FARTHEST_LEVEL = 1000
"""In standard deviations. Single precision would blur a target that lies further from 0, so that is moved to there."""


@dataclass(frozen=True)
class _Forecasts:
    """What the simple baselines give for one origin's test period."""

    rows: ndarray
    baselines: dict[str, ndarray]


def _items(dataset: Dataset, grid: pl.DataFrame, folds: int) -> Items:
    starts = dataset.conventions.periods or series_inputs.split_steps(len(grid))
    part = np.array(["train", "validation", "test"])[np.searchsorted(starts, np.arange(len(grid)), "right")]
    return Items(grid["time"].to_numpy(), part, grid["target"].is_not_null().to_numpy(), folds)


def _refuse_disorder(splits: list[Split], splitter: str, name: str) -> None:
    """A fit that knew what came after its test period would look better than it is."""
    in_one_piece = all(len(part) and part[-1] - part[0] + 1 == len(part) for split in splits for part in split)
    orders = [*(np.concatenate(split) for split in splits), np.concatenate([split.test for split in splits])]
    if not in_one_piece or any((np.diff(order) <= 0).any() for order in orders):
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
        inputs, shape.step, lead, list(shape.seasons), list(fixed.around), fixed.smoothing, calendar, block, shape.every
    )


def _ridge(inputs: ndarray, target: ndarray, train: slice, validation: slice) -> ndarray:
    """Its penalty is the best on the validation period."""
    known = train.start + np.flatnonzero(np.isfinite(target[train]))
    mean, parts = target[known].mean(), np.array_split(known, -(-len(known) // ROWS_AT_ONCE))
    centre = np.sum([inputs[rows].sum(0, dtype=np.float64) for rows in parts], 0) / len(known)
    gram, moment = np.zeros((len(centre), len(centre))), np.zeros(len(centre))
    for rows in parts:
        x = inputs[rows] - centre
        gram += x.T @ x
        moment += x.T @ (target[rows] - mean)
    penalties = len(known) * np.logspace(-5, 1, 7)
    weights = np.stack([np.linalg.solve(gram + penalty * np.eye(len(gram)), moment) for penalty in penalties], 1)
    errors = (inputs[validation] - centre) @ weights + mean - target[validation, None]
    best = weights[:, np.nanmean(np.square(errors), 0).argmin()]
    return np.einsum("ij,j", inputs, best) - centre @ best + mean


def _naive(grid: pl.DataFrame, layout: SeriesLayout, mean: float) -> dict[str, ndarray]:
    known, lead = grid["target"].forward_fill(), layout.lead
    baselines = {"constant": np.full(len(grid) - lead, mean), "persistence": known.fill_null(mean).to_numpy()[:-lead]}
    if layout.seasons:
        back = series_inputs.seasons_back(layout.seasons[-1 if layout.step < DAY else 0], lead)
        baselines["recurrence"] = known.shift(back).fill_null(mean).to_numpy()[:-lead]
    return baselines


def _periods(split: Split, lead: int) -> list[slice]:
    """Row t holds what is known at step t, and the target of step t + lead."""
    return [slice(max(0, int(part[0]) - lead), max(0, int(part[-1]) + 1 - lead)) for part in split]


def _fault(split: Split, target: ndarray, lead: int) -> str:
    """Why no fit can be made of it."""
    periods = _periods(split, lead) if all(map(len, split)) else [slice(0)] * len(split)
    for period, part in zip(("training", "validation", "test"), periods, strict=True):
        if np.isfinite(target[part]).sum() < FEWEST_LABELS:
            return f"has too few values in its {period} period, with a lead of {lead} steps"
    if np.nanmin(target[periods[0]]) == np.nanmax(target[periods[0]]):
        return "is constant over its training period, so there is nothing to learn"
    return ""


def _splits(dataset: Dataset, grid: pl.DataFrame, splitter: str, folds: int, lead: int) -> list[Split]:
    """An early origin that has too little, in a short series or at a gap, is left out."""
    items, target = _items(dataset, grid, folds), grid["target"].to_numpy()[lead:]
    if splitter == "rolling_origins":
        *early, last = rolling_origins(items)
        splits = [*(split for split in early if not _fault(split, target, lead)), last]
    else:
        _refuse_disorder(splits := splits_of(splitter, items, dataset.name), splitter, dataset.name)
    for split in splits:
        if fault := _fault(split, target, lead):
            raise UserError(f"{dataset.name} {fault}.")
    return splits


def _offset(known: ndarray) -> float:
    reach = FARTHEST_LEVEL * known.std()
    return float(known.mean() - np.clip(known.mean(), -reach, reach))


def _origins(
    dataset: Dataset, grid: pl.DataFrame, splits: list[Split], lead: int
) -> tuple[SharedInputs, list[Origin], list[_Forecasts]]:
    """Each takes its inputs, scaler, scale and ridge penalty from its own past."""
    layouts = [_layout(dataset, grid.slice(int(split.train[0]), len(split.train)), lead) for split in splits]
    named = {name: column for layout in layouts for name, column in expressions(layout).items()}
    raw, target = grid.select(**named).to_numpy()[:-lead], grid["target"].to_numpy()[lead:]
    table, origins, forecasts = SharedInputs.of(raw, target), [], []
    floor = None if (grid["target"][: splits[-1].test[0]] < 0).any() else 0.0
    for split, layout in zip(splits, layouts, strict=True):
        train, validation, test = _periods(split, lead)
        columns, known = list(map(list(named).index, expressions(layout))), target[train][np.isfinite(target[train])]
        scaler = fit_scaler([raw[train, column] for column in columns])
        baselines = _naive(grid, layout, known.mean())
        ridge = _ridge(table.inputs(slice(test.stop), columns, scaler), target, train, validation)
        baselines["ridge"], scale = np.clip(ridge, floor, None), float(known.std()) / SD_IN_CYCLES
        preparation = {"layout": asdict(layout), "scaler": scaler, "offset": _offset(known), "floor": floor}
        trained = {name: values[train] for name, values in baselines.items()}
        origins.append(Origin(train, validation, test, columns, preparation, scale, trained))
        tested = {name: values[test].copy() for name, values in baselines.items()}
        forecasts.append(_Forecasts(np.arange(test.start, test.stop) + lead, tested))
    return table, origins, forecasts


def _answers(dataset: Dataset, grid: pl.DataFrame, forecasts: list[_Forecasts], last: Origin) -> Answers:
    steps = np.concatenate([each.rows for each in forecasts])
    by_origin = [blocks(len(each.rows), last.preparation["layout"]["block"]) for each in forecasts]
    lengths, fit = np.concatenate(by_origin), np.repeat(np.arange(len(forecasts)), list(map(len, by_origin)))
    truth, seconds = grid["target"].to_numpy()[steps], grid["time"].to_numpy()[steps]
    split = _items(dataset, grid, 1).part[steps[np.cumsum(lengths) - 1]]
    return Answers(
        scopes=("series", *dataset.conventions.scopes),
        scale=last.scale,
        cap=None,
        names=np.arange(1, len(lengths) + 1).astype(str),
        unit=np.repeat(np.arange(len(lengths)), lengths),
        step=steps,
        truth=truth,
        weight=np.isfinite(truth) * 1.0,
        baselines={name: np.concatenate([e.baselines[name] for e in forecasts]) for name in forecasts[0].baselines},
        timestamp=(seconds * 1e6).round().astype("datetime64[us]") if dataset.shape.dated else None,
        neighbours=True,
        rows=steps,
        cells=Cells(np.arange(len(lengths)), fit, split),
    )


def _constant_rmse(target: ndarray, origin: Origin) -> float:
    return float(np.sqrt(np.nanmean(np.square(target[origin.validation] - origin.baselines["constant"][0]))))


def _causal_defaults(steps: int, lead: int, epochs: int) -> Settings:
    """The stride is no longer than the lead, since a short lead needs the latest steps."""
    stride = int(np.clip(min(steps // STRIDED_STEPS, lead), 1, LONGEST_STRIDE))
    return {"blocks": 2, "stride": stride, "epochs": round(epochs * (1 + (stride - 1) / 6))}


def _restored(prediction: ndarray, preparation: dict[str, Any]) -> ndarray:
    """From a fit's output to a forecast."""
    return (prediction + preparation["offset"]).clip(preparation["floor"])


def prepare_series(dataset: Dataset, preparing: Preparing) -> Prepared:
    grid = on_grid(dataset.rows, Cadence(dataset.shape.step, dataset.shape.every))
    lead = preparing.lead or dataset.shape.lead
    splitter = preparing.splitter or ("rolling_origins" if preparing.folds > 1 else "given")
    splits = _splits(dataset, grid, splitter, preparing.folds, lead)
    table, origins, forecasts = _origins(dataset, grid, splits, lead)
    last, values, cv = origins[-1], grid["target"].to_numpy(), _answers(dataset, grid, forecasts, origins[-1])
    described = [[each.train, each.validation, each.test, each.columns, each.preparation] for each in origins]
    key = digest(table.values, table.zero, described, grid["time"].to_numpy(), values, dataset.request.columns)
    trained = table.target[last.train]
    steps_per_epoch = np.ceil(len(blocks(len(trained), last.preparation["layout"]["block"])) / UNITS_PER_BATCH)
    epochs = dataset.conventions.epochs or int(np.ceil(OPTIMISER_STEPS / steps_per_epoch))
    return Prepared(
        problem=Problem(key, last.scale, None, len(origins), partial(make_fold, table, origins), table.values.nbytes),
        answers=replace(_answers(dataset, grid, forecasts[-1:], last), cells=None),
        tested=lambda _: [each.rows for each in forecasts],
        cv=(lambda _: cv) if len(origins) > 1 else None,
        rows=len(grid),
        n_inputs=len(last.columns),
        target_unit=dataset.conventions.target_unit or f"units of {dataset.request.target or 'the target'}",
        training_targets=trained[np.isfinite(trained)],
        defaults=RECIPE | {"epochs": epochs},
        causal_defaults=_causal_defaults(len(trained), lead, epochs),
        resolved={"lead": lead, "splitter": splitter, "folds": len(origins)},
        series=values,
        restore=lambda fit, prediction: _restored(prediction, origins[fit].preparation),
        constant_validation_rmse=float(np.mean([_constant_rmse(table.target, origin) for origin in origins])),
    )


def predict_series(
    rows: pl.DataFrame, preparations: list[dict[str, Any]], apply: Apply, every_step: bool
) -> pl.DataFrame:
    """The steps after the last row, or a forecast from every step, by the latest fit. Each has the time it is for."""
    layout = SeriesLayout(**preparations[-1]["layout"])
    grid = on_grid(rows, step := Cadence(layout.step, layout.every))
    scaler = preparations[-1]["scaler"]
    if len(grid) < (needed := series_inputs.history_needed(layout, np.greater(scaler["high"], scaler["low"]))):
        raise UserError(
            f"This model looks {needed:,} steps back, and the file spans {len(grid):,}. Give it a longer history."
        )
    inputs = standardised(series_inputs.raw_inputs(grid, layout), scaler)
    prediction = apply(len(preparations) - 1, inputs, np.array([len(inputs)]), True)
    times = step.stamps(rows["time"].to_numpy(), layout.lead)[layout.lead :]
    steps = pl.DataFrame({"time": times, "prediction": _restored(prediction, preparations[-1])})
    return steps if every_step else steps.tail(layout.lead)
