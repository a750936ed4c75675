"""From the rows of OMNI or of a user's series to a problem and its answers. Splits go by the target's time."""

from dataclasses import asdict, dataclass
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data import series_inputs
from rulloss.data.columns import categories_of, omni_as_records
from rulloss.data.dataset import Dataset
from rulloss.data.sequences import Answers, Fold, Prepared, Problem, Sequences
from rulloss.data.series_inputs import DAY, WEEK, YEAR, Layout, blocks, on_grid
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.parameters import Settings
from rulloss.training.recipe import Recipe

OMNI_START, OMNI_VALIDATION = datetime(2011, 1, 1), datetime(2018, 1, 1)
OMNI_TEST, OMNI_END = datetime(2019, 7, 1), datetime(2021, 8, 31, 23)
HOUR, ROTATION = timedelta(hours=1), 648
SD_IN_CYCLES, OPTIMISER_STEPS = 41, 300
FEWEST_LABELS = 10
RECIPE: Settings = {"blocks": 2, "keep": "best"}


@dataclass(frozen=True)
class _Split:
    grid: pl.DataFrame
    layout: Layout
    validation: int
    """The first target step of that period."""
    test: int


def _omni(dataset: Dataset, name: str, lead: int) -> _Split:
    rows = dataset.rows.filter(pl.col("time") >= OMNI_START)
    validation, test, end = OMNI_VALIDATION, OMNI_TEST, OMNI_END
    if name == "omni-latest":
        end = max([*rows.drop_nulls("speed")["time"].tail(1), OMNI_END])
        test = end - timedelta(days=730) + HOUR
        validation = test - (OMNI_TEST - OMNI_VALIDATION)
    rows = rows.filter(pl.col("time") <= end)
    hours = pl.DataFrame({"time": pl.datetime_range(OMNI_START, end, "1h", eager=True)}).join(
        rows, on="time", how="left"
    )
    years = hours.group_by(pl.col("time").dt.year()).agg(share=pl.col("speed").count() / pl.len())
    absent = set(years.filter(pl.col("share") < 0.5)["time"]) - ({end.year} if end > OMNI_END else set())
    if rows.is_empty() or rows["time"][0] > OMNI_START or rows["time"][-1] < end:
        absent = absent or {OMNI_START.year if rows["time"][0] > OMNI_START else end.year}
    if absent:
        raise UserError(
            f"{name} needs hourly speeds from {OMNI_START:%Y-%m-%d} to {end:%Y-%m-%d}, but those stored do not cover "
            f"{', '.join(map(str, sorted(absent)))}. Add them with `rulloss ingest omni [PATH]`."
        )
    inputs: dict[str, list[str]] = {"field": [], "temperature": [], "density": []}
    layout = Layout(inputs, 3600, lead or 24, [ROTATION], [-48, -24, 0, 24, 48], 24, [], ROTATION)
    grid = on_grid(omni_as_records(rows), 3600)
    return _Split(grid, layout, (validation - OMNI_START) // HOUR, (test - OMNI_START) // HOUR)


def _own(dataset: Dataset, lead: int) -> _Split:
    shape = dataset.shape
    grid = on_grid(dataset.rows, shape.step)
    validation, test = series_inputs.split_steps(len(grid))
    periods = [DAY, WEEK, *([YEAR] if validation * shape.step >= 2 * YEAR else [])] if shape.dated else []
    calendar = [float(period) for period in periods if period > 2 * shape.step]
    inputs, block = categories_of(grid[:validation], shape.inputs), int(np.clip(validation // 100, 16, 256))
    inputs = {name: levels for name, levels in inputs.items() if grid[:validation][f"input:{name}"].count()}
    layout = Layout(inputs, shape.step, lead or shape.lead, list(shape.seasons), [0], 1, calendar, block)
    return _Split(grid, layout, validation, test)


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


def prepare_series(dataset: Dataset, name: str, lead: int) -> Prepared:
    omni = dataset.table == "omni"
    split = _omni(dataset, name, lead) if omni else _own(dataset, lead)
    grid, layout, lead = split.grid, split.layout, split.layout.lead
    target = grid["target"].to_numpy()[lead:]
    bounds = [0, max(0, split.validation - lead), max(0, split.test - lead), len(target)]
    train, validation, test = (slice(*bounds[index : index + 2]) for index in range(3))
    for period, part in (("training", train), ("validation", validation), ("test", test)):
        if np.isfinite(target[part]).sum() < FEWEST_LABELS:
            raise UserError(f"With a lead of {lead} steps, {name} has too few values in its {period} period.")
    training_targets = target[train][np.isfinite(target[train])]
    if not np.ptp(training_targets):
        raise UserError(f"The target of {name} is constant over its training period, so there is nothing to learn.")

    raw = series_inputs.raw_inputs(grid, layout)[:-lead]
    scaler = series_inputs.fit_scaler(raw[train])
    inputs, mean = series_inputs.standardised(raw, scaler), training_targets.mean()
    known = grid["target"].forward_fill()
    baselines = {"constant": np.full(len(target), mean), "persistence": known.fill_null(mean).to_numpy()[:-lead]}
    if layout.seasons:
        back = series_inputs.seasons_back(layout.seasons[-1 if layout.step < DAY else 0], lead)
        baselines["recurrence"] = known.shift(back).fill_null(mean).to_numpy()[:-lead]
    baselines["ridge"] = _ridge(inputs, target, train, validation)

    def sequences(part: slice, labels: ndarray) -> Sequences:
        own = {label: values[part] for label, values in baselines.items()}
        steps = part.stop - part.start
        # Only training needs batches. Elsewhere the model reads one unbroken history, as it will in service.
        return Sequences(
            inputs[part], labels[part], blocks(steps, layout.block) if part is train else np.array([steps]), own
        )

    tested, test_blocks = sequences(test, np.full(len(target), np.nan)), blocks(test.stop - test.start, layout.block)
    preparation = {"layout": asdict(layout), "scaler": scaler}
    fold = Fold(sequences(train, target), sequences(validation, target), tested, preparation)
    key = digest(
        raw, grid["time"].to_numpy(), grid["target"].to_numpy(), bounds, asdict(layout), dataset.source.columns
    )
    scale = float(training_targets.std()) / SD_IN_CYCLES
    seconds = grid["time"].to_numpy()[lead:][test]
    answers = Answers(
        kind="series",
        scale=scale,
        cap=None,
        names=np.arange(1, len(test_blocks) + 1).astype(str),
        unit=np.repeat(np.arange(len(test_blocks)), test_blocks),
        step=np.arange(test.start, test.stop) + lead,
        truth=target[test],
        weight=np.isfinite(target[test]) * 1.0,
        baselines=tested.baselines,
        timestamp=(seconds * 1e6).round().astype("datetime64[us]") if omni or dataset.shape.dated else None,
        solar_wind=omni,
    )
    epochs = 15 if omni else int(np.ceil(OPTIMISER_STEPS / np.ceil(len(fold.train.lengths) / Recipe.batch_size)))
    unit = "km/s" if omni else f"units of {dataset.source.target or 'the target'}"
    problem = Problem(key, "series", scale, None, 1, [fold].__getitem__)
    constant = float(np.sqrt(np.nanmean(np.square(target[validation] - mean))))
    defaults = RECIPE | {"epochs": epochs}
    return Prepared(problem, answers, len(grid), unit, training_targets, defaults, grid["target"].to_numpy(), constant)
