"""From the rows of one series or many to a problem and its answers. Splits go by the target's time."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from numpy import ndarray

from rulloss.data.columns import categories_of
from rulloss.data.dataset import INPUT, Dataset
from rulloss.data.sequences import UNITS_PER_BATCH, Answers, Cells, Prepared, Preparing, Problem
from rulloss.data.series_folds import Origin, Period, SharedRows, blocks, floored, make_fold
from rulloss.data.series_grid import moments, on_grid, recent_changes, split_steps, with_values
from rulloss.data.series_inputs import SeriesLayout
from rulloss.data.series_origins import Labelled, origin_of, shared_rows
from rulloss.data.splitters import Items, Split, rolling_origins, splits_of
from rulloss.data.steps import DAY, WEEK, YEAR, Cadence
from rulloss.errors import UserError
from rulloss.fingerprint import digest
from rulloss.parameters import Settings

OPTIMISER_STEPS, FEWEST_EPOCHS, FEWEST_LABELS = 300, 3, 5
RECIPE: Settings = {"keep": "best"}
STRIDED_STEPS, LONGEST_STRIDE = 15_000, 4
"""The stride leaves the training period at least that many steps."""
LAGS, HARMONICS, GROWTH = 24, 4, 1.1
MANY_ROWS = 1_000_000
"""More get half the lags and harmonics, for the sake of memory."""
FROM_ANCHOR: Settings = {"start": 0.0, "ema": 0.98, "learning_rate": 0.012, "weight_decay": 0.4}
"""The default model starts at its anchor, and leaves it slowly."""
PARTS = ("training", "validation", "test")


@dataclass(frozen=True)
class _Laid:
    """A dataset on its grid."""

    dataset: Dataset
    grid: pl.DataFrame
    moment: ndarray
    items: Items
    """The moments."""
    lead: int

    @classmethod
    def of(cls, dataset: Dataset, preparing: Preparing) -> "_Laid":
        shape, step = dataset.shape, Cadence(dataset.shape.step, dataset.shape.every)
        rows = dataset.rows if dataset.conventions.periods else with_values(dataset.rows)
        grid = on_grid(rows.drop("split", strict=False), step)
        moment, time = moments(grid, step, aligned=shape.test_from is None), grid["time"].to_numpy()
        starts, count = dataset.conventions.periods or split_steps(moment, time, shape.test_from), moment.max() + 1
        part = np.array(["train", "validation", "test"])[np.searchsorted(starts, np.arange(count), "right")]
        times = np.full(count, np.nan)
        times[moment] = time
        labelled = np.bincount(moment, grid["target"].is_not_null().to_numpy()) > 0
        return cls(dataset, grid, moment, Items(times, part, labelled, preparing.folds), preparing.lead or shape.lead)

    @property
    def many(self) -> bool:
        return "unit" in self.grid

    def during(self, period: Period) -> pl.DataFrame:
        return self.grid.filter((self.moment >= period[0]) & (self.moment < period[1]))


def _refuse_disorder(splits: list[Split], splitter: str, name: str) -> None:
    """A fit that knew what came after its test period would look better than it is."""
    in_one_piece = all(len(part) and part[-1] - part[0] + 1 == len(part) for split in splits for part in split)
    orders = [*(np.concatenate(split) for split in splits), np.concatenate([split.test for split in splits])]
    if not in_one_piece or any((np.diff(order) <= 0).any() for order in orders):
        raise UserError(
            f"{name} is a series, so the splitter {splitter} must give each fit three unbroken periods in order of "
            "time: training, validation and test. The fits must be in order of time too."
        )


def _periods(laid: _Laid, splitter: str) -> list[list[Period]]:
    if splitter == "rolling_origins":
        splits = list(rolling_origins(laid.items))
    else:
        _refuse_disorder(splits := splits_of(splitter, laid.items, laid.dataset.name), splitter, laid.dataset.name)
    return [[(int(part[0]), int(part[-1]) + 1) if len(part) else (0, 0) for part in split] for split in splits]


def _grows(target: pl.Series, lead: int) -> bool:
    """Whether its usual change gets larger from each third of the period to the next."""
    changes = target.diff(lead).abs().drop_nulls().to_numpy()
    usual = [third.mean() for third in np.array_split(changes, 3)] if len(changes) >= 30 else [0, 0, 0]
    return bool(usual[2] > GROWTH * usual[1] > GROWTH**2 * usual[0] > 0)


def _layout(laid: _Laid, train: Period) -> SeriesLayout:
    shape, fixed, training = laid.dataset.shape, laid.dataset.conventions, laid.during(train)
    steps = train[1] - train[0]
    periods = [DAY, WEEK, *([YEAR] if steps * shape.step >= 2 * YEAR else [])]
    calendar = [float(period) for period in periods if shape.dated and fixed.calendar and period > 2 * shape.step]
    inputs = categories_of(training, tuple(name for name in shape.inputs if training[INPUT + name].count()))
    block = fixed.block or int(np.clip(steps // 100, np.clip(max(steps // 25, 2 * laid.lead), 4, 16), 256))
    layout = SeriesLayout(
        inputs, shape.step, laid.lead, list(shape.seasons), list(fixed.around), fixed.smoothing, calendar, block
    )
    if not fixed.anchored:
        return layout
    share = 2 if len(laid.grid) > MANY_ROWS else 1
    changing = training.group_by("unit").agg(pl.col(INPUT + n).n_unique() > 1 for n in inputs) if laid.many else None
    return replace(
        layout,
        every=shape.every,
        harmonics=HARMONICS // share,
        lags=int(np.clip(min(len(training) // 6, steps // 3), 1, LAGS // share)),
        level=not laid.many,
        known=[name for name in shape.known if name in inputs],
        sized=laid.many or _grows(training["target"], laid.lead),
        many=laid.many,
        constant=[name for name in inputs if changing is not None and not changing[INPUT + name].any()],
    )


def _fault(table: SharedRows, periods: list[Period], layout: SeriesLayout) -> str:
    """Why no fit can be made of them."""
    for name, period in zip(PARTS, periods, strict=True):
        if (
            not len(table.rows(period))
            or len(Labelled.of(table, period, layout, name == "training").rows) < FEWEST_LABELS
        ):
            steps = f"steps {period[0] + 1:,} to {period[1]:,}, with a lead of {layout.lead}"
            return f"has too few values in its {name} period ({steps}). Move the periods with ingest's --test-from"
    trained = table.target[table.rows(periods[0])]
    if np.nanmin(trained) == np.nanmax(trained):
        return "is constant over its training period, so there is nothing to learn"
    return ""


def _restored(table: SharedRows, origin: Origin, changes: ndarray) -> ndarray:
    """From a fit's outputs over its test period to its forecasts."""
    rows = table.rows(origin.test)
    anchor = np.nan_to_num(
        origin.anchor(table, rows, sizes := origin.sizes(table, rows)), nan=origin.preparation["mean"]
    )
    return floored(anchor + sizes * changes, origin.preparation["floor"], table.signed[rows])


def _by_series(table: SharedRows, rows: ndarray, values: ndarray) -> ndarray:
    """The mean of each series over those rows."""
    known, count = np.isfinite(values), table.series[-1] + 1
    sums, counts = (np.bincount(table.series[rows][known], weights, count) for weights in (values[known], None))
    return np.where(counts > 0, sums / counts.clip(1), np.nan)


def _simple(table: SharedRows, origin: Origin, layout: SeriesLayout, ridge: ndarray) -> dict[str, ndarray]:
    """Over the origin's test period: the baselines, and the error that `mase` is measured in."""
    train, test = table.rows(origin.train), table.rows(origin.test)
    last = np.nan_to_num(table.anchors["last"][test], nan=origin.preparation["mean"])
    means = _by_series(table, train, table.target[train])[table.series[test]]
    simple = {"constant": np.where(np.isnan(means), last, means), "persistence": last}
    if layout.seasons:
        seasonal = table.anchors[f"season {layout.seasons[-1 if layout.step < DAY else 0]}"][test]
        simple["recurrence"] = np.where(np.isnan(seasonal), last, seasonal)
    past = table.rows((origin.train[0], origin.test[0]))
    season = next((each for each in layout.seasons if each < len(past) / (table.series[-1] + 1) / 2), 1)
    errors = np.abs(table.target[past[season:]] - table.target[past[:-season]])
    errors[table.series[past[season:]] != table.series[past[:-season]]] = np.nan
    usual = _by_series(table, past[season:], errors)[table.series[test]]
    return simple | {"ridge": _restored(table, origin, ridge), "naive_error": np.where(usual > 0, usual, np.nan)}


def _answers(laid: _Laid, table: SharedRows, origins: list[Origin], simple: list[dict[str, ndarray]]) -> Answers:
    """A unit is a block of time with all the series in it, since their errors may move together."""
    block, by_origin = origins[-1].preparation["layout"]["block"], [table.rows(each.test) for each in origins]
    lengths = [blocks(each.test[1] - each.test[0], block) for each in origins]
    starts = np.concatenate([e.test[0] + np.cumsum(own) - own for e, own in zip(origins, lengths, strict=True)])
    tested = np.concatenate(by_origin)
    used, unit = np.unique(np.searchsorted(starts, table.moment[tested], "right") - 1, return_inverse=True)
    order = np.argsort(unit, kind="stable")
    rows, columns = tested[order], {name: np.concatenate([each[name] for each in simple])[order] for name in simple[0]}
    steps = laid.grid.select("^unit$", "place", "time").filter(pl.col("place") >= laid.lead)[rows]
    fit, ends = np.repeat(np.arange(len(origins)), list(map(len, lengths))), starts + np.concatenate(lengths) - 1
    seconds, truth = steps["time"].to_numpy(), table.target[rows]
    return Answers(
        scopes=("series", *laid.dataset.conventions.scopes),
        scale=origins[-1].scale,
        cap=None,
        names=np.arange(1, len(used) + 1).astype(str),
        unit=unit[order],
        step=steps["place"].to_numpy(),
        truth=truth,
        weight=np.isfinite(truth) * 1.0,
        naive_error=columns.pop("naive_error"),
        baselines=columns,
        timestamp=(seconds * 1e6).round().astype("datetime64[us]") if laid.dataset.shape.dated else None,
        neighbours=True,
        rows=rows + laid.lead,
        cells=Cells(np.arange(len(used)), fit[used], laid.items.part[ends[used]]),
        series=steps["unit"] if laid.many else None,
        changes=recent_changes(laid.grid, laid.lead)[(laid.grid["place"] >= laid.lead).to_numpy()][rows],
        lead=laid.lead,
        floor=origins[-1].preparation["floor"] if not (truth < 0).any() else None,
    )


def _constant_rmse(table: SharedRows, origin: Origin) -> float:
    """On validation, measured as a fit's error is there."""
    train, rows = table.rows(origin.train), table.rows(origin.validation)
    means = _by_series(table, train, table.target[train])[table.series[rows]]
    return float(np.sqrt(np.nanmean(np.square(table.changes(rows, means, origin.sizes(table, rows))))))


def _causal_defaults(steps: int, lead: int, epochs: int, anchored: bool) -> Settings:
    """The stride is no longer than the lead, since a short lead needs the latest steps. With lags it need not be."""
    stride = int(np.clip(min(steps // STRIDED_STEPS, LONGEST_STRIDE if anchored else lead), 1, LONGEST_STRIDE))
    return {"blocks": 2, "stride": stride, "epochs": round(epochs * (1 + (stride - 1) / 6))} | (
        FROM_ANCHOR if anchored else {}
    )


def _origins(laid: _Laid, splitter: str) -> tuple[SharedRows, list[Origin], list[dict[str, ndarray]]]:
    """An early origin that has too little, in a short series or at a gap, is left out."""
    periods = [each for each in _periods(laid, splitter) if each[0][1] > each[0][0]]
    if not periods or laid.grid["place"].max() < laid.lead:  # type: ignore[operator]
        raise UserError(
            f"{laid.dataset.name} has too few values in its training period, with a lead of {laid.lead} steps."
        )
    layouts = [_layout(laid, train) for train, _, _ in periods]
    table, keys = shared_rows(laid.grid, laid.moment, layouts)
    floor = None if (laid.during((0, periods[-1][2][0]))["target"] < 0).any() else 0.0
    origins, simple = [], []
    for own, layout in zip(periods, layouts, strict=True):
        if fault := _fault(table, own, layout):
            if own is periods[-1] or splitter != "rolling_origins":
                raise UserError(f"{laid.dataset.name} {fault}.")
            continue
        (origin, ridge), trained = origin_of(table, keys, own, layout), table.target[table.rows(own[0])]
        block = laid.dataset.conventions.block or int(np.clip(len(trained) // 100, 16, 256))
        more = {"floor": floor, "mean": float(np.nanmean(trained)), "training_block": block}
        origins.append(replace(origin, preparation=origin.preparation | more))
        simple.append(_simple(table, origins[-1], layout, ridge))
    return *_only_used(table, origins), simple


def _only_used(table: SharedRows, origins: list[Origin]) -> tuple[SharedRows, list[Origin]]:
    """The rest need not travel to the workers."""
    anchors = {"last", *(each.preparation["layout"]["anchor"] for each in origins)} & table.anchors.keys()
    used = sorted({column for each in origins for column in each.columns})
    return (
        replace(
            table,
            values=table.values.take(used, 1),
            zero=table.zero[used],
            relative=table.relative[used],
            anchors={name: table.anchors[name] for name in anchors},
        ),
        [replace(each, columns=list(map(used.index, each.columns))) for each in origins],
    )


def prepare_series(dataset: Dataset, preparing: Preparing) -> Prepared:
    laid, fixed = _Laid.of(dataset, preparing), dataset.conventions
    splitter = preparing.splitter or ("rolling_origins" if preparing.folds > 1 else "given")
    table, origins, simple = _origins(laid, splitter)
    last, cv, grid = origins[-1], _answers(laid, table, origins, simple), laid.grid
    described = [[each.train, each.validation, each.test, each.columns, each.preparation] for each in origins]
    names = grid["unit"].unique(maintain_order=True).to_list() if laid.many else []
    contents = table.values, table.zero, grid["time"].to_numpy(), grid["target"].to_numpy()
    key = digest(*contents, described, names, dataset.request.columns)
    trained = table.target[rows := table.rows(last.train)]
    units = sum(len(blocks(steps, last.preparation["training_block"])) for steps in table.lengths(rows))
    epochs = fixed.epochs or max(FEWEST_EPOCHS, int(np.ceil(OPTIMISER_STEPS / np.ceil(units / UNITS_PER_BATCH))))
    return Prepared(
        problem=Problem(key, last.scale, None, len(origins), partial(make_fold, table, origins), table.values.nbytes),
        answers=replace(_answers(laid, table, origins[-1:], simple[-1:]), cells=None),
        tested=lambda _: [table.rows(each.test) + laid.lead for each in origins],
        cv=(lambda _: cv) if len(origins) > 1 else None,
        rows=len(grid),
        n_inputs=len((last.preparation["mixing"] or [last.columns])[0]),
        target_unit=dataset.target_unit or f"units of {dataset.request.target or 'the target'}",
        training_targets=trained[np.isfinite(trained)],
        defaults=RECIPE | {"epochs": epochs},
        causal_defaults=_causal_defaults(len(trained), laid.lead, epochs, fixed.anchored),
        resolved={"lead": laid.lead, "splitter": splitter, "folds": len(origins)},
        series=None if laid.many else grid["target"].to_numpy(),
        constant_validation_rmse=float(np.mean([_constant_rmse(table, origin) for origin in origins])),
        restore=lambda fit, changes: _restored(table, origins[fit], changes),
    )
