"""From a study and its datasets to the list of runs. Every mistake in a study is found here, before any training."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache

from numpy import ndarray
from torch import from_numpy

from rulloss.data.dataset import Dataset
from rulloss.data.fleet import prepare_fleet
from rulloss.data.guard import Seen, seen_in
from rulloss.data.sequences import Answers, Prepared
from rulloss.data.series import prepare_series
from rulloss.definitions import Definition
from rulloss.errors import UserError, unknown
from rulloss.evaluation.trials import RUN_STATISTICS
from rulloss.fingerprint import definition_digest, digest
from rulloss.losses.loss import LOSSES, find_loss
from rulloss.parameters import Settings
from rulloss.plugins.checks import check_loss, check_model
from rulloss.plugins.identity import identity
from rulloss.plugins.loading import load_plugins
from rulloss.scoring.inference import FEWEST_SEEDS
from rulloss.scoring.metrics import METRICS, Metric, Score, mean
from rulloss.study.definition import MAX_RUNS, Study
from rulloss.study.variants import Variant, choices_of, count_variants, model_settings, recipe_of, variants
from rulloss.training.recipe import Recipe, Run


@dataclass(frozen=True, eq=False)
class Group:
    """The runs of one dataset and variant: they differ in nothing but loss and seed."""

    dataset: str
    variant: Variant
    prepared: Prepared
    n_inputs: int
    model_settings: Settings
    model_behaviour: str
    """A hash of what a user's model computed when it was tried out."""
    recipe: Recipe
    settings: Settings
    """Every setting, as it was resolved."""

    @property
    def keys(self) -> dict[str, str]:
        return {"dataset": self.dataset, "variant": self.variant.name}


@dataclass(frozen=True)
class Planned:
    group: Group
    run: Run
    run_id: str

    @property
    def title(self) -> str:
        variant = "" if self.group.variant.name == "default" else f" [{self.group.variant.name}]"
        return f"{self.group.dataset}{variant} {self.run.loss.label} seed {self.run.seed}"


@dataclass(frozen=True)
class Plan:
    study: Study
    datasets: Mapping[str, Dataset]
    """Without their rows, which are no longer needed and may be large."""
    seen: Mapping[str, Seen]
    device: str
    runs: list[Planned]
    metrics: list[Metric]
    """Those that get verdicts."""
    baseline: str
    notes: list[str] = field(default_factory=list)


def find_metric(name: str) -> Metric:
    """A metric by its name, or any loss by its label."""
    if name in METRICS:
        return METRICS[name]
    if name.partition(":")[0] not in LOSSES:
        raise unknown("metric", name, dict.fromkeys([*METRICS, *LOSSES]))
    loss = find_loss(name)

    def cost(answers: Answers, prediction: ndarray) -> Score:
        return mean(
            answers, loss.bound(answers.scale)(from_numpy(prediction), from_numpy(answers.truth.copy())).numpy()
        )

    scope = "fleet" if loss.definition.rul_only else "any"
    return Metric(loss.label, cost, f"{loss.label} cost", loss.definition.description, "lower", scope, False)  # type: ignore[arg-type]


def check_study(study: Study) -> None:
    """All that can be checked without the data."""
    load_plugins(study.plugins)
    sizes = (
        len(part.datasets or study.datasets) * len(part.losses or study.losses) * len(part.seeds or study.seeds)
        * count_variants(study, part)
        for part in study.parts
    )  # fmt: skip
    if (count := sum(sizes)) > MAX_RUNS:
        raise UserError(f"This study has {count:,} runs, and the limit is {MAX_RUNS:,}. Split it into several.")
    for part in study.parts:
        for variant in variants(study, part, None):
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
    return identity(definition.function)


def _with_ids(runs: list[tuple[Group, Run]], device: str) -> list[Planned]:
    losses = {(group, run.loss.label): run.loss for group, run in runs if not run.loss.definition.built_in}
    behaviour = {
        (group, label): check_loss(loss, group.prepared.problem.scale, group.prepared.training_targets)
        for (group, label), loss in losses.items()
    }
    # After every trial, since one may change the values that a user's code holds, and workers get them as they are now.
    code_of, planned = cache(_code_of), []
    for group, run in runs:
        model = digest(code_of(run.model), group.model_behaviour)
        loss = digest(code_of(run.loss.definition), behaviour.get((group, run.loss.label)))
        planned.append(Planned(group, run, run.id(group.prepared.problem, device, model, loss)))
    return planned


def make_plan(study: Study, datasets: Mapping[str, Dataset], device: str) -> Plan:
    """For a study that has passed `check_study`."""

    @cache
    def prepare(name: str, features: str, holdout: float, lead: int) -> tuple[Prepared, int]:
        dataset = datasets[name]
        own = (
            prepare_fleet(dataset, features, holdout)
            if dataset.kind == "fleet"
            else prepare_series(dataset, name, lead)
        )
        return own, own.problem.fold(0).test.inputs.shape[1]

    def group_of(name: str, variant: Variant) -> Group:
        choices, fleet = choices_of(variant), datasets[name].kind == "fleet"
        options = (variant.model.features, choices.holdout, 0) if fleet else ("", 0, choices.lead)
        prepared, n_inputs = prepare(name, *options)
        own = model_settings(variant, prepared.defaults)
        module, behaviour = check_model(variant.model, own, n_inputs)
        recipe = recipe_of(variant, prepared.defaults, bool(getattr(module, "window", None)))
        lead = 0 if fleet else prepared.problem.fold(0).preparation["layout"]["lead"]
        settings = asdict(choices) | {"holdout": options[1], "lead": lead} | asdict(recipe) | own
        return Group(name, variant, prepared, n_inputs, own, behaviour, recipe, settings)

    groups: dict[tuple[str, str], Group] = {}
    runs: dict[tuple[Group, str, int], Run] = {}
    left_out: dict[str, dict[str, None]] = {}
    for part in study.parts:
        for name in part.datasets or study.datasets:
            kind = datasets[name].kind
            for variant in variants(study, part, kind):
                if variant.model.rul_only and kind == "series":
                    left_out.setdefault(name, {})[variant.model.name] = None
                    continue
                if (name, variant.name) not in groups:
                    groups[name, variant.name] = group_of(name, variant)
                group = groups[name, variant.name]
                if group.variant != variant:
                    raise UserError(f"Two parts give {name} the variant {variant.name} with different settings.")
                for loss in map(find_loss, part.losses or study.losses):
                    if loss.definition.rul_only and kind == "series":
                        left_out.setdefault(name, {})[loss.label] = None
                        continue
                    for seed in part.seeds or study.seeds:
                        runs[group, loss.label, seed] = Run(
                            variant.model, group.model_settings, group.recipe, loss, seed
                        )

    notes = [
        f"{name} is a series, so these, made for RUL, are left out: {', '.join(out)}." for name, out in left_out.items()
    ]
    if not runs:
        raise UserError(f"{notes[0]} Nothing is left to train.")
    if min(len(set(part.seeds or study.seeds)) for part in study.parts) < FEWEST_SEEDS:
        notes.append(f"A verdict needs at least {FEWEST_SEEDS} seeds, such as --seeds 0-4.")
    metrics = list({metric.name: metric for metric in map(find_metric, study.metrics)}.values())
    for group in groups.values():
        if not any(each.applies_to(group.prepared.answers) and each.better != "neither" for each in metrics):
            raise UserError(
                f"None of the study's metrics gives verdicts on {group.dataset}. Add one that does, such as rmse."
            )
    described = {name: replace(dataset, rows=dataset.rows.clear()) for name, dataset in datasets.items()}
    seen = {name: seen_in(dataset) for name, dataset in datasets.items()}
    planned = _with_ids([(group, run) for (group, _, _), run in runs.items()], device)
    return Plan(study, described, seen, device, planned, metrics, _baseline(study), notes)
