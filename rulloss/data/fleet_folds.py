"""A fleet's inputs, folds and simple baselines. It needs only NumPy, since workers make each fold as they need it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import Fold, Problem, Sequences, positions_in, starts_of
from rulloss.data.splitters import Deals, Split
from rulloss.fingerprint import digest

CAP_IN_CYCLES = 125.0
"""C-MAPSS's cap. Another fleet's cap counts as that many cycles, which gives its scale."""
BASELINE_STEPS, MAX_REGIMES, MAX_SDS, MAX_BASELINE_SDS = 30, 12, 12.0, 4.0
ROWS_AT_ONCE = 2048
AGE_AT_LIFE = 3
"""The input for age at the end of a usual life. It then varies about as much as the standardised ones."""


def median_life(entry: ndarray, age: ndarray, rul: ndarray) -> float:
    """Kaplan–Meier's, or the longest life seen while more than half are still alive. Each life gives its age at its
    first and last step, and its RUL there. One that enters the record late is at risk only from then on."""
    failed, ends = np.isfinite(rul), age + np.nan_to_num(rul)
    order = np.lexsort((~failed, ends))
    to_come = len(ends) - np.searchsorted(np.sort(entry), ends[order], "right")
    surviving = np.cumprod(1 - failed[order] / (np.arange(len(ends), 0, -1) - to_come))
    return float(ends[order][min(np.count_nonzero(surviving > 0.5 + 1e-9), len(ends) - 1)])


@dataclass(frozen=True)
class Fleet:
    """Lives laid end to end, by unit and in order of time. A unit that is never repaired has one."""

    values: ndarray
    """[steps, columns]"""
    age: ndarray
    rul: ndarray
    """Uncapped, and NaN in a life that has not ended."""
    lengths: ndarray
    """Of each life."""
    lives: ndarray
    """How many each unit has."""

    @property
    def first(self) -> ndarray:
        return starts_of(self.lengths)

    @property
    def last(self) -> ndarray:
        return np.cumsum(self.lengths) - 1

    @property
    def unit_lengths(self) -> ndarray:
        return np.add.reduceat(self.lengths, starts_of(self.lives))

    @property
    def has_failed(self) -> ndarray:
        """For each unit."""
        return np.logical_or.reduceat(np.isfinite(self.rul[self.last]), starts_of(self.lives))

    def lives_of(self, units: ndarray) -> ndarray:
        return _parts_of(self.lives, units)

    def rows_of(self, units: ndarray) -> ndarray:
        return _parts_of(self.lengths, self.lives_of(units))

    def take(self, units: ndarray) -> "Fleet":
        """`units` are indices, in order."""
        if len(units) == len(self.lives):
            return self
        rows, lengths = self.rows_of(units), self.lengths[self.lives_of(units)]
        return Fleet(self.values[rows], self.age[rows], self.rul[rows], lengths, self.lives[units])

    @classmethod
    def joined(cls, parts: list["Fleet"]) -> "Fleet":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def median_life(self) -> float:
        return median_life(self.age[self.first], self.age[self.last], self.rul[self.last])


def _parts_of(sizes: ndarray, chosen: ndarray) -> ndarray:
    """The places of their parts, when wholes of these sizes lie end to end."""
    return np.repeat(starts_of(sizes)[chosen], sizes[chosen]) + positions_in(sizes[chosen])


@dataclass(frozen=True)
class FleetOptions:
    cap: float
    features: str = "history"
    life: float = 0.0
    setting_ranges: tuple[float, ...] = ()
    """These two as in `Conventions`."""
    stride: int = 1
    sensors: str = "history"
    """One of `RELIANCES`."""
    scale: float = 1.0
    """That of the dataset's own cap, so that another cap leaves the NASA score and the losses' lengths as they are."""


@dataclass(frozen=True)
class Reliance:
    """How far a model relies on its sensors."""

    features: str
    decay: float = 1.0
    """Its weight decay, over that of the recipe."""
    on_age: bool = False
    """It predicts the difference from what age alone would."""


RELIANCES = {
    "history": Reliance("history"),
    "level": Reliance("level"),
    "damped": Reliance("level", decay=4),
    "near_age": Reliance("history", decay=4, on_age=True),
    "none": Reliance("age", on_age=True),
}


@dataclass(frozen=True)
class Scaler:
    regime_column: int
    regimes: list[float]
    """Each regime's value in that column."""
    mean: list[list[float]]
    """[regime, column]"""
    sd: list[list[float]]
    columns: list[int]
    life: float
    """What age is divided by."""
    features: str
    """raw, or history; or that with the level in place of the drift, or with nothing but age."""
    smoothing: int = 1
    """The steps that each input is the mean of."""
    baseline_mean: list[float] = field(default_factory=list)
    baseline_sd: list[float] = field(default_factory=list)
    """With the level, baselines are on a scale of their own: units start far more alike than they end."""

    @property
    def n_inputs(self) -> int:
        return len(self.columns) if self.features == "raw" else 2 * len(self.columns) + 1


def _regime_of(values: ndarray, regimes: list[float]) -> ndarray:
    return np.searchsorted(np.convolve(regimes, [0.5, 0.5], "full")[1:-1], values)


def find_regimes(fleet: Fleet) -> tuple[int, list[float]]:
    """The column that switches to and fro between a few levels and so explains most of the others, if there is one."""
    sample = np.nan_to_num(fleet.values[:50_000].astype(np.float64))
    sample_sd = sample.std(0)
    standard = (sample - sample.mean(0))[:, sample_sd > 0] / sample_sd[sample_sd > 0]
    units = np.count_nonzero(starts_of(fleet.lengths) < len(sample))
    best: tuple[float, int, list[float]] = (0.25, 0, [0.0])
    for column, values in enumerate(sample.T):
        ordered, span = np.sort(values), np.ptp(values)
        levels = np.split(ordered, np.flatnonzero(np.diff(ordered) > 0.02 * span) + 1)
        if not 2 <= len(levels) <= MAX_REGIMES or any(len(v) < 30 or v.std() > 0.05 * span for v in levels):
            continue
        regimes = [float(level.mean()) for level in levels]
        regime = _regime_of(values, regimes)
        # Wear moves a coarse sensor through its levels too, but one way; and noise explains nothing of a sudden jump.
        switched = np.flatnonzero(np.diff(regime))
        if len(switched) < 3 * units:
            continue
        means = np.stack([standard[regime == index].mean(0) for index in range(len(regimes))])
        jumps = [np.square(np.diff(v, axis=0)[switched]).mean(0) for v in (standard, standard - means[regime])]
        explained = (1 - jumps[1] / np.maximum(jumps[0], 1e-12)).clip(0).sum() - 1
        share = explained / max(standard.shape[1] - 1, 1)
        if share > best[0] + 1e-3:
            best = (share, column, regimes)
    return best[1:]


def fit_scaler(fleet: Fleet, options: FleetOptions) -> Scaler:
    settings = len(options.setting_ranges)
    column, regimes = (0, np.unique(fleet.values[:, 0].round()).tolist()) if settings else find_regimes(fleet)
    regime = _regime_of(fleet.values[:, column], regimes)
    mean, sd = np.zeros((2, len(regimes), fleet.values.shape[1]))
    for index in range(len(regimes)):
        rows = np.flatnonzero(regime == index)
        for each, values in enumerate(fleet.values.T):
            known = values[rows].astype(np.float64)
            known = known[np.isfinite(known)]
            if known.size and np.ptp(known):
                mean[index, each], sd[index, each] = known.mean(), known.std()
    # Within a regime the settings are mere noise, which standardising would blow up to the size of a signal.
    mean[:, :settings], sd[:, :settings] = 0, options.setting_ranges
    first = 0 if options.features == "raw" else settings
    columns = [each for each in range(first, sd.shape[1]) if sd[:, each].any()]
    life = (options.life or fleet.median_life()) / AGE_AT_LIFE
    scaler = Scaler(column, regimes, mean.tolist(), sd.tolist(), columns, life, options.features, options.stride)
    if options.features != "level":
        return scaler
    baselines = inputs_of(fleet, replace(scaler, features="history"))[fleet.last, len(columns) : -1].astype(np.float64)
    return replace(scaler, baseline_mean=baselines.mean(0).tolist(), baseline_sd=baselines.std(0).clip(0.01).tolist())


def inputs_of(fleet: Fleet, scaler: Scaler) -> ndarray:
    """Each column's drift from its baseline, that baseline, and age. The baseline is the mean of the first steps."""
    count, history = len(scaler.columns), scaler.features == "history"
    # What is not read stays 0, so that fits which differ in that can train in one pack.
    inputs = np.zeros((len(fleet.age), scaler.n_inputs), np.float32)
    if scaler.features != "raw":
        inputs[:, -1] = fleet.age / scaler.life
    if scaler.features == "age":
        return inputs
    mean, sd = np.array(scaler.mean)[:, scaler.columns], np.array(scaler.sd)[:, scaler.columns]
    spread, starts = np.where(sd > 0, sd, np.inf), starts_of(fleet.lengths)
    # A few units at a time, which stay in the cache and keep a large fleet's memory near that of the result.
    for units in np.split(np.arange(len(starts)), np.flatnonzero(np.diff(starts // ROWS_AT_ONCE)) + 1):
        lengths = fleet.lengths[units]
        rows = slice(starts[units[0]], starts[units[0]] + lengths.sum())
        regime, position = _regime_of(fleet.values[rows, scaler.regime_column], scaler.regimes), positions_in(lengths)
        standard = (fleet.values[rows, scaler.columns] - mean[regime]) / spread[regime]
        standard = np.where(np.isnan(standard), 0, standard).clip(-MAX_SDS, MAX_SDS)
        if history:
            inputs[rows, count:-1] = baseline = _baselines(standard, lengths, position)
            standard -= baseline
        elif scaler.features == "level":
            baseline = (_baselines(standard, lengths, position) - scaler.baseline_mean) / scaler.baseline_sd
            inputs[rows, count:-1] = baseline.clip(-MAX_BASELINE_SDS, MAX_BASELINE_SDS)
        inputs[rows, :count] = _smoothed(standard.astype(np.float32), position, scaler.smoothing)
    return inputs


def _baselines(values: ndarray, lengths: ndarray, position: ndarray) -> ndarray:
    early = np.minimum(starts_of(lengths)[:, None] + np.arange(BASELINE_STEPS), len(values) - 1)
    so_far = values[early].cumsum(1) / np.arange(1, BASELINE_STEPS + 1)[:, None]
    return so_far[np.repeat(np.arange(len(lengths)), lengths), np.minimum(position, BASELINE_STEPS - 1)]


def _smoothed(values: ndarray, position: ndarray, steps: int) -> ndarray:
    """The mean of the last steps. Before a unit's start, its first step stands in."""
    rows = np.arange(len(values))
    return sum((values.take(rows - np.minimum(back, position), 0) for back in range(1, steps)), values) / steps


def _labels(fleet: Fleet, cap: float) -> tuple[ndarray, ndarray]:
    """The capped RUL where it is known, which includes steps a cap or more before a last record; and the time to it."""
    at_least = np.where(np.isnan(fleet.rul), np.repeat(fleet.age[fleet.last], fleet.lengths) - fleet.age, np.nan)
    return np.where(at_least >= cap * (1 - 1e-9), cap, np.minimum(fleet.rul, cap)), at_least


def _by_age(train: Fleet, cap: float) -> tuple[ndarray, ndarray]:
    """At each of a grid of ages, the mean capped RUL of the training lives that were on record then."""
    left, last_age = train.rul[train.last], train.age[train.last]
    lives = last_age + np.nan_to_num(left)
    ages = np.linspace(0, lives.max(), 513)
    remaining = lives - ages[:, None]
    # A first step that is the mean of several rows is no late entry.
    entered = ages[:, None] >= train.age[train.first] - lives.max() / 100
    known = np.where(np.isnan(left), remaining >= cap, remaining >= 0) & entered
    seen = known.any(1) | entered.all(1)
    return ages[seen], (np.where(known, remaining.clip(0, cap), 0).sum(1) / np.maximum(known.sum(1), 1))[seen]


def simple_baselines(train: Fleet, cap: float) -> Callable[[Fleet], dict[str, ndarray]]:
    constant, by_age = np.nanmean(_labels(train, cap)[0]), _by_age(train, cap)
    return lambda fleet: {"constant": np.full(len(fleet.age), constant), "age": np.interp(fleet.age, *by_age)}


def anchor_of(fleet: Fleet, preparation: dict[str, Any]) -> ndarray | None:
    return np.interp(fleet.age, *preparation["by_age"]) if "by_age" in preparation else None


@dataclass(frozen=True)
class FleetFolds:
    """All that a worker makes a fleet's folds from."""

    fleet: Fleet
    deals: Deals
    options: FleetOptions
    layout: dict[str, Any]

    @classmethod
    def unanswered(cls, fleet: Fleet, deals: Deals, options: FleetOptions, layout: dict[str, Any]) -> "FleetFolds":
        """A unit that no fit learns from goes to the workers without its answers."""
        learnt = np.concatenate([*deals.alike, *(part for split in deals.splits for part in split[:2])])
        is_learnt = np.repeat(np.isin(np.arange(len(fleet.lives)), learnt), fleet.unit_lengths)
        return cls(replace(fleet, rul=np.where(is_learnt, fleet.rul, np.nan)), deals, options, layout)

    def age_alone(self, split: Split) -> ndarray:
        train, test = self.fleet.take(split.train), self.fleet.take(split.test)
        return simple_baselines(train, self.options.cap)(test)["age"]

    def of(self, split: Split, sensors: str) -> Fold:
        (train, held, test), cap, reliance = map(self.fleet.take, split), self.options.cap, RELIANCES[sensors]
        options = self.options if self.options.features == "raw" else replace(self.options, features=reliance.features)
        scaler, baselines = fit_scaler(train, options), simple_baselines(train, cap)
        steady = (len(scaler.columns), 2 * len(scaler.columns)) if options.features in ("history", "level") else (0, 0)
        preparation = {"layout": self.layout, "scaler": asdict(scaler), "sensors": sensors}
        if reliance.on_age:
            preparation["by_age"] = [each.tolist() for each in _by_age(train, cap)]

        def sequences(part: Fleet) -> Sequences:
            (target, at_least), anchor = _labels(part, cap), anchor_of(part, preparation)
            return Sequences(inputs_of(part, scaler), target, part.lengths, baselines(part), at_least, steady, anchor)

        unknown, anchor = np.full(len(test.age), np.nan), anchor_of(test, preparation)
        tested = Sequences(inputs_of(test, scaler), unknown, test.lengths, anchor=anchor)
        validation = sequences(held) if len(held.age) else None
        return Fold(sequences(train), validation, tested, preparation, options.scale, reliance.decay, cap)

    def make(self, index: int, deal: int) -> Fold:
        return self.of(self.deals.of(deal)[index], self.options.sensors)

    def problem(self) -> Problem:
        splits, alike, options = self.deals.splits, self.deals.alike, self.options
        parts = (part for split in splits for part in split)
        key = digest(*vars(self.fleet).values(), *parts, *alike, asdict(options), self.layout)
        size = 2 * self.fleet.values.nbytes
        return Problem(key, options.scale, options.cap, len(splits), self.make, size, bool(alike), options.stride)
