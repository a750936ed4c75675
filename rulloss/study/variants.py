"""From a study's settings to its variants, and from a variant to a model and a recipe."""

import math
from collections.abc import Container, Iterator
from dataclasses import asdict, dataclass
from itertools import product
from typing import Annotated, Any, Literal

from rulloss.data.sequences import AUTO, Prepared, Preparing
from rulloss.data.splitters import FOLDS, find_splitter
from rulloss.errors import UserError, unknown
from rulloss.models.model import Model, find_model
from rulloss.parameters import NonNegative, Rule, Settings, Share, checked, parameters_of, spell_all
from rulloss.study.definition import Part, Stress, Study
from rulloss.training.recipe import Recipe, Zeroable

NO_AIDS: Settings = {"ema": 0.0, "warmup": 0.0, "schedule": "constant", "clip": math.inf, "weight_decay": 0.0}
HOLDOUT, WINDOWS_PER_BATCH = 0.2, 256
FoldCount = Annotated[int, Rule("from 1 to 20, or 0 for the default", lambda value: 0 <= value <= 20)]


@dataclass(frozen=True)
class Choices:
    """The settings that belong neither to the recipe nor to the model."""

    model: str = "causal"
    recipe: str = "default"
    aids: bool = True
    lead: Zeroable = 0
    holdout: Share = 0.0
    splitter: str = ""
    folds: FoldCount = 0
    sensors: Literal["auto", "history", "level", "damped", "near_age", "none"] = "auto"
    cap: NonNegative = 0.0


@dataclass(frozen=True)
class Cell:
    """A place on the stress map."""

    kind: Literal["none", "rate", "outliers"]
    epoch_share: float
    rate_factor: float = 1.0
    clipped: bool = True
    outliers: float = 0.0
    sides: int = 1

    @property
    def labels(self) -> Settings:
        if self.kind == "outliers":
            return {"outliers": self.outliers, "outlier_sides": self.sides}
        if self.kind == "rate":
            return {"rate_factor": self.rate_factor, **({} if self.clipped else {"clip": math.inf})}
        return {"stress": "none"}


@dataclass(frozen=True)
class Variant:
    given: Settings
    labels: Settings
    """Those of the given settings that tell it from the study's other variants."""
    cell: Cell | None

    @property
    def name(self) -> str:
        return spell_all(self.labels | (self.cell.labels if self.cell else {})) or "default"

    @property
    def base(self) -> str:
        """The variant that a stress map stresses."""
        return spell_all(self.labels) or "default"

    @property
    def stressed(self) -> bool:
        return self.cell is not None and self.cell.kind != "none"

    @property
    def model(self) -> Model:
        return find_model(str(self.given.get("model", Choices.model)))


def _cells(stress: Stress) -> list[Cell]:
    share = stress.epoch_share
    rates = product((True, False), stress.rate_factors)
    return [
        Cell("none", share),
        *(Cell("rate", share, float(factor), clipped) for clipped, factor in rates if factor != 1 or not clipped),
        *(Cell("outliers", share, outliers=each, sides=sides) for sides in (1, 2) for each in stress.outliers),
    ]


def count_variants(study: Study, part: Part) -> int:
    stress = part.stress or study.stress
    return math.prod(map(len, (study.settings | part.settings).values())) * (len(_cells(stress)) if stress else 1)


def variants(study: Study, part: Part, idle: Container[str] = ()) -> Iterator[Variant]:
    """The `idle` settings mean nothing to the dataset, and make no variants."""
    sweeps = {name: values for name, values in (study.settings | part.settings).items() if name not in idle}
    stress = part.stress or study.stress
    for values in product(*sweeps.values()):
        given = _checked(dict(zip(sweeps, values, strict=True)))
        labels = {name: given[name] for name in sweeps if len(sweeps[name]) > 1 or name in part.settings}
        for cell in _cells(stress) if stress else [None]:
            yield Variant(given, labels, cell)


def _only(function: object, settings: Settings) -> Settings:
    return {name: value for name, value in settings.items() if name in parameters_of(function)}


def _checked(given: Settings) -> Settings:
    model = find_model(str(given.get("model", Choices.model)))
    owners = (model.function, Recipe, Choices)
    known = [name for owner in owners for name in parameters_of(owner)]
    for name in given.keys() - known:
        raise unknown("setting", name, known)
    if "splitter" in given:
        find_splitter(str(given["splitter"]))
    if given.get("recipe", "default") not in model.recipes:
        raise unknown(f"recipe of {model.name}", str(given["recipe"]), model.recipes)
    return {k: v for owner in owners for k, v in checked(owner, _only(owner, given), "the settings").items()}


def _stated(variant: Variant) -> Settings:
    """The model's named recipe, under what the study gives."""
    named = variant.model.recipes[str(variant.given.get("recipe", "default"))]
    return (
        _checked({"model": variant.model.name, **named})
        | ({} if variant.given.get("aids", True) else NO_AIDS)
        | variant.given
    )


def choices_of(variant: Variant) -> Choices:
    stated = _stated(variant)
    if stated.get("tune", 1) != 1 or stated.get("keep") == "best" or stated.get("schedule") == "plateau":
        stated["holdout"] = stated.get("holdout") or HOLDOUT
    return Choices(**_only(Choices, stated))  # type: ignore[arg-type]


def preparing_of(variant: Variant) -> Preparing:
    """Only the default model is cheap enough for folds, and has a stride and pilots, without being asked."""
    choices, causal = choices_of(variant), variant.model.name == Choices.model
    stride = int(_stated(variant).get("stride", 0 if causal else 1))
    folds = choices.folds or (FOLDS if causal and not variant.cell else 1)
    features, sensors = variant.model.features, "history" if choices.sensors == AUTO and not causal else choices.sensors
    if features == "raw" and sensors != "history":
        raise UserError(f"{variant.model.name} reads the sensors as they are, so it can't have sensors={sensors}.")
    return Preparing(features, choices.holdout, choices.lead, choices.splitter, folds, stride, sensors, choices.cap)


def data_defaults(variant: Variant, prepared: Prepared) -> Settings:
    return prepared.defaults | (prepared.causal_defaults if variant.model.name == Choices.model else {})


def model_settings(variant: Variant, data_defaults: Settings) -> Settings:
    """Every setting of the model."""
    function = variant.model.function
    own = {name: parameter.default for name, parameter in parameters_of(function).items()}
    return own | _only(function, data_defaults | _stated(variant))


def recipe_of(variant: Variant, data_defaults: Settings, windowed: bool) -> Recipe:
    defaults = data_defaults | ({"batch_size": WINDOWS_PER_BATCH, "epochs": 10} if windowed else {})
    settings: dict[str, Any] = asdict(Recipe()) | _only(Recipe, defaults | _stated(variant))
    if cell := variant.cell:
        if "epochs" not in variant.given:
            settings["epochs"] = math.ceil(settings["epochs"] * cell.epoch_share)
        settings["learning_rate"] *= cell.rate_factor
        settings |= _only(Recipe, cell.labels)
    return Recipe(**settings)
