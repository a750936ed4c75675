"""From a study and its datasets to the list of runs. Every mistake in a study is found here, before any training."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import TypeVar

import numpy as np

from rulloss.data.columns import content_of
from rulloss.data.dataset import Dataset
from rulloss.data.guard import Seen, seen_in
from rulloss.data.kinds import kind_of
from rulloss.data.sequences import LIVES, Prepared, Preparing
from rulloss.definitions import Definition
from rulloss.errors import UserError
from rulloss.fingerprint import definition_digest, digest
from rulloss.losses.loss import Loss, find_loss
from rulloss.parameters import Settings
from rulloss.plugins.identity import identity
from rulloss.plugins.loading import load_plugins
from rulloss.plugins.loss_checks import check_loss
from rulloss.plugins.model_checks import check_model
from rulloss.records import OfVariant
from rulloss.scoring.calibration import fewest_observations
from rulloss.scoring.costs import find_metric
from rulloss.scoring.inference import FEWEST_SEEDS
from rulloss.scoring.metrics import RUN_STATISTICS, Metric
from rulloss.study.definition import MAX_RUNS, Part, Study
from rulloss.study.pools import pools_of
from rulloss.study.variants import (
    Variant,
    choices_of,
    count_variants,
    data_defaults,
    model_settings,
    preparing_of,
    recipe_of,
    variants,
)
from rulloss.training.recipe import Recipe, RunSpec

Placed = TypeVar("Placed", bound=OfVariant)
TAIL = 0.05


@dataclass(frozen=True, eq=False)
class Group:
    """The runs of one dataset and variant: they differ in nothing but loss and seed."""

    dataset: str
    variant: Variant
    prepared: Prepared
    model_settings: Settings
    model_behaviour: str
    """A hash of what a user's model computed when it was tried out."""
    recipe: Recipe
    settings: Settings
    """Every setting, as it was resolved."""
    windowed: bool = False

    def placed(self, rows: Iterable[Placed]) -> list[Placed]:
        return [replace(row, dataset=self.dataset, variant=self.variant.name) for row in rows]


@dataclass(frozen=True)
class Planned:
    group: Group
    run: RunSpec
    run_id: str
    codes: tuple[str, str]
    """Hashes of what its model and its loss compute."""

    @classmethod
    def of(cls, group: Group, run: RunSpec, device: str, codes: tuple[str, str]) -> "Planned":
        return cls(group, run, run.id(group.prepared.problem, device, *codes), codes)

    @property
    def title(self) -> str:
        variant = "" if self.group.variant.name == "default" else f" [{self.group.variant.name}]"
        return f"{self.group.dataset}{variant} {self.run.loss.label} seed {self.run.seed}"


@dataclass(frozen=True)
class UsedDataset:
    dataset: Dataset
    """Without its rows, which are no longer needed and may be large."""
    content: str
    seen: Seen


@dataclass(frozen=True)
class Plan:
    study: Study
    datasets: Mapping[str, UsedDataset]
    device: str
    runs: list[Planned]
    metrics: list[Metric]
    """Those that get verdicts."""
    baseline: str
    notes: list[str] = field(default_factory=list)
    pools: Mapping[str, list[str]] = field(default_factory=dict)
    open_ended: list[Planned] = field(default_factory=list)
    """A run of each loss and group whose seeds are auto."""

    def with_seeds(self, count: int) -> "Plan":
        """The new runs come last."""
        present = {(each.group, each.run.loss.label, each.run.seed) for each in self.runs}
        further = [
            Planned.of(each.group, replace(each.run, seed=seed), self.device, each.codes)
            for each in self.open_ended
            for seed in range(count)
            if (each.group, each.run.loss.label, seed) not in present
        ]
        return replace(self, runs=self.runs + further)


def check_study(study: Study) -> None:
    """All that can be checked without the data."""
    load_plugins(study.plugins)
    sizes = (
        len(part.datasets or study.datasets) * len(part.losses or study.losses) * len(study.seeds_of(part))
        * count_variants(study, part)
        for part in study.parts
    )  # fmt: skip
    if (count := sum(sizes)) > MAX_RUNS:
        raise UserError(f"This study has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it into several.")
    for part in study.parts:
        for variant in variants(study, part):
            if variant.cell and (both := variant.labels.keys() & variant.cell.labels.keys()):
                raise UserError(f"A stress map varies {min(both)} itself, so the study can't sweep it too.")
    _baseline(study)
    for name in study.metrics:
        find_metric(name)
    for claim in study.claims:
        if claim.metric not in RUN_STATISTICS:
            find_metric(claim.metric)
        for label in filter(None, (claim.loss, claim.against, *claim.order)):
            find_loss(label)


def _baseline(study: Study) -> str:
    labels = [find_loss(label).label for part in study.parts for label in part.losses or study.losses]
    if study.baseline and find_loss(study.baseline).label not in labels:
        raise UserError(f"The baseline {study.baseline} is not among the study's losses. Add it to them.")
    return find_loss(study.baseline).label if study.baseline else "mse" if "mse" in labels else labels[0]


def _code_of(definition: Definition) -> str:
    if definition.built_in:
        return definition_digest(definition.text, definition.name)
    readers = [getattr(definition, name, None) for name in ("point", "quantile")]
    return identity(
        [definition.function, *readers] if any(each is not None for each in readers) else definition.function
    )


def _check_outputs(group: Group, run: RunSpec) -> str:
    if not run.model.takes_outputs:
        raise UserError(
            f"{run.loss.label} needs {run.loss.outputs} outputs for each step, and the model {run.model.name} gives "
            "one. Let it take n_outputs=1, give its last layer that many, and end with .squeeze(-1)."
        )
    return check_model(run.model, run.model_settings, group.prepared.n_inputs, run.loss.outputs)[1]


def _with_ids(runs: list[tuple[Group, RunSpec]], device: str) -> list[Planned]:
    losses = {(group, run.loss.label): run.loss for group, run in runs if not run.loss.definition.built_in}
    behaviour = {
        (group, label): check_loss(loss, group.prepared.problem.scale, group.prepared.training_targets)
        for (group, label), loss in losses.items()
    }
    widths = {(group, run.loss.outputs): run for group, run in runs if run.loss.outputs > 1}
    wider = {key: _check_outputs(key[0], run) for key, run in widths.items()}
    # After every trial, since one may change the values that a user's code holds, and workers get them as they are now.
    code_of, planned = cache(_code_of), []
    for group, run in runs:
        model = digest(code_of(run.model), wider.get((group, run.loss.outputs), group.model_behaviour))
        loss = digest(code_of(run.loss.definition), behaviour.get((group, run.loss.label)))
        planned.append(Planned.of(group, run, device, (model, loss)))
    return planned


def _with_tails(loss: Loss, prepared: Prepared) -> Loss:
    """Without a threshold, tail_weighted would be mse."""
    if loss.definition.name == "tail_weighted" and prepared.answers.series is not None:
        raise UserError(
            "Many series each train on a scale of their own, so tail_weighted's thresholds would mean nothing."
        )
    if loss.definition.name != "tail_weighted" or {"above", "below"} & loss.given.keys():
        return loss
    below, above = np.quantile(prepared.training_targets, [TAIL, 1 - TAIL], method="nearest").tolist()
    return replace(loss, given={"above": above, "below": below} | loss.given)


class _Grid:
    """A study's runs, gathered part by part."""

    def __init__(self, study: Study, datasets: Mapping[str, Dataset]) -> None:
        self.study, self.datasets = study, datasets
        self.prepared: dict[tuple[str, Preparing], Prepared] = {}
        self.groups: dict[tuple[str, str], Group] = {}
        self.runs: dict[tuple[Group, str, int], RunSpec] = {}
        self.open_ended: set[tuple[Group, str, int]] = set()
        self.left_out: dict[str, dict[str, None]] = defaultdict(dict)

    def new_group(self, name: str, variant: Variant) -> Group:
        choices, kind = choices_of(variant), kind_of(self.datasets[name])
        how = kind.without_idle(preparing_of(variant))
        if (name, how) not in self.prepared:
            self.prepared[name, how] = kind.prepare(self.datasets[name], how)
        prepared = self.prepared[name, how]
        defaults = data_defaults(variant, prepared)
        own = model_settings(variant, defaults)
        module, behaviour = check_model(variant.model, own, prepared.n_inputs)
        recipe = recipe_of(variant, defaults, windowed := bool(getattr(module, "window", None)))
        settings = (
            asdict(choices) | {"holdout": how.holdout, "lead": how.lead} | prepared.resolved | asdict(recipe) | own
        )
        return Group(name, variant, prepared, own, behaviour, recipe, settings, windowed)

    def group(self, name: str, variant: Variant) -> Group:
        if (name, variant.name) not in self.groups:
            self.groups[name, variant.name] = self.new_group(name, variant)
        if self.groups[name, variant.name].variant != variant:
            raise UserError(f"Two parts give {name} the variant {variant.name} with different settings.")
        return self.groups[name, variant.name]

    def add(self, part: Part, name: str) -> None:
        kind = kind_of(self.datasets[name])
        for variant in variants(self.study, part, kind.idle_settings):
            if variant.model.rul_only and not kind.has_rul:
                self.left_out[name][variant.model.name] = None
                continue
            group = self.group(name, variant)
            for loss in map(find_loss, part.losses or self.study.losses):
                if loss.definition.rul_only and not kind.has_rul:
                    self.left_out[name][loss.label] = None
                    continue
                if loss.definition.per_unit and group.windowed:
                    raise UserError(
                        f"{loss.label} is a loss on whole units, and {variant.model.name} trains on single windows. "
                        "Use a model that predicts every step, such as causal."
                    )
                loss = _with_tails(loss, group.prepared)
                if self.study.is_auto(part):
                    self.open_ended.add((group, loss.label, 0))
                for seed in self.study.seeds_of(part):
                    self.runs[group, loss.label, seed] = RunSpec(
                        variant.model, group.model_settings, group.recipe, loss, seed
                    )

    def notes(self) -> list[str]:
        notes = [
            f"{name} is a {self.datasets[name].kind}, so these, made for RUL, are left out: {', '.join(out)}."
            for name, out in self.left_out.items()
        ]
        for (name, how), prepared in self.prepared.items():
            if not how.splitter and prepared.problem.folds < how.folds:
                notes.append(f"{name} has enough data for {prepared.problem.folds} of the {how.folds} fits of a run.")
        for (group, label, _), run in self.runs.items():
            if group.prepared.answers.series is not None and not run.loss.definition.built_in and run.loss.outputs == 1:
                notes.append(f"{label} sees each series of {group.dataset} rescaled to the size of the median one.")
        if any(metric.calibrated for metric in map(find_metric, self.study.metrics)):
            fleets = [each for each in self.groups.values() if not each.prepared.answers.neighbours]
            units, needed = (
                {each.dataset: len(each.prepared.answers.names) for each in fleets},
                fewest_observations(0.9),
            )
            notes += [
                f"{name} has {count} units to calibrate on, and a 90% interval needs {needed}. It may hold less."
                for name, count in units.items()
                if count < needed
            ]
        if costs := [metric for metric in map(find_metric, self.study.metrics) if metric.scope == LIVES]:
            notes += [
                f"{costs[0].name} needs whole lives of units that are held out, so it is left out on {group.dataset} "
                "where a run has one fit. Add --set folds=5."
                for group in self.groups.values()
                if group.prepared.problem.cap and not group.prepared.lives and not group.variant.stressed
            ]
        if min(len(set(self.study.seeds_of(part))) for part in self.study.parts) < FEWEST_SEEDS:
            notes.append(f"A verdict needs at least {FEWEST_SEEDS} seeds, such as --seeds 0-4.")
        return list(dict.fromkeys(notes))


def _judged_metrics(study: Study, groups: Iterable[Group], more: Iterable[str]) -> list[Metric]:
    metrics = list({metric.name: metric for metric in map(find_metric, (*study.metrics, *more))}.values())
    if study.metrics == Study.model_fields["metrics"].default and any(
        g.prepared.answers.series is not None for g in groups
    ):
        # The others are decided by the largest of many series.
        metrics.append(find_metric("mase"))
    for group in groups:
        if not any(each.applies_to(group.prepared.answers) and each.better != "neither" for each in metrics):
            raise UserError(
                f"None of the study's metrics gives verdicts on {group.dataset}. Add one that does, such as rmse."
                + " A cost rate needs a fleet, and --set folds=5." * any(each.scope == LIVES for each in metrics)
            )
    return metrics


def make_plan(study: Study, datasets: Mapping[str, Dataset], device: str, more_metrics: Iterable[str] = ()) -> Plan:
    """For a study that has passed `check_study`."""
    grid = _Grid(study, datasets)
    for part in study.parts:
        for name in part.datasets or study.datasets:
            grid.add(part, name)
    if not grid.runs:
        raise UserError(f"{grid.notes()[0]} Nothing is left to train.")
    metrics = _judged_metrics(study, grid.groups.values(), more_metrics)
    used = {
        name: UsedDataset(replace(each, rows=each.rows.clear()), content_of(each.rows), seen_in(each))
        for name, each in datasets.items()
    }
    runs = _with_ids([(group, run) for (group, _, _), run in grid.runs.items()], device)
    open_ended = [each for each in runs if (each.group, each.run.loss.label, each.run.seed) in grid.open_ended]
    pools = pools_of(study, datasets)
    return Plan(study, used, device, runs, metrics, _baseline(study), grid.notes(), pools, open_ended)
