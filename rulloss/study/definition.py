"""A study as it is written in TOML."""

import json
import math
import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from rulloss.errors import UserError, unknown
from rulloss.parameters import Value, spell, split_labels

MAX_RUNS, MAX_NAME = 20_000, 200
AUTO, FIRST_SEEDS, MOST_SEEDS = "auto", 5, 100
STUDIES = Path(__file__).parents[1] / "studies"
CORE_LOSSES = ["mse", "mae", "linear_weighted", "exponential_weighted", "huber", "nasa_score", "soft_asymmetric"]


def parse_seeds(given: object) -> object:
    if not isinstance(given, str | int):
        return given
    seeds: list[int] = []
    for part in str(given).split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise UserError(f"'{given}' is not a list of seeds. Write a range such as 0-9, or 42,123,456, or auto.")
        span = range(int(match[1]), int(match[2] or match[1]) + 1)
        if len(seeds) + len(span) > MAX_RUNS:
            raise UserError(f"'{given}' is more seeds than the {MAX_RUNS:,} runs that a study may have.")
        seeds += span
    return seeds


Names = Annotated[
    list[str], BeforeValidator(lambda v: split_labels(v) if isinstance(v, str) else v), Field(min_length=1)
]
_Listed = Annotated[list[Annotated[int, Field(ge=0, lt=2**31)]], BeforeValidator(parse_seeds), Field(min_length=1)]
_LISTED: TypeAdapter[list[int]] = TypeAdapter(_Listed)
Seeds = Annotated[
    list[int] | Literal["auto"],
    BeforeValidator(lambda given: AUTO if str(given).strip().lower() == AUTO else _LISTED.validate_python(given)),
]
Minutes = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Sweeps = dict[
    str, Annotated[list[Value], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)]
]


class Toml(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
        return given


class Stress(Toml):
    rate_factors: list[Annotated[float, Field(gt=0, allow_inf_nan=False)]] = [1, 3, 10, 30]
    outliers: list[Annotated[float, Field(gt=0, lt=1)]] = [0.02, 0.05, 0.1]
    epoch_share: Annotated[float, Field(gt=0, le=1)] = 0.4


class Claim(Toml):
    id: str
    statement: str
    measure: Literal["contrast", "breaks", "ranking", "skewness", "equal_masses", "outlier_rise", "broken_share"] = (
        "contrast"
    )
    datasets: list[str] = []
    model: str = ""
    loss: str = ""
    against: str = ""
    change: dict[str, Value] = Field({}, max_length=1)
    reverse: bool = False
    metric: str = "rmse"
    direction: Literal["lower", "higher"] = "lower"
    percent: list[Annotated[float, Field(gt=0)]] = Field([], max_length=2)
    order: list[str] = []
    grades: list[Literal["excellent", "good", "poor"]] = []
    unbroken: bool = False

    @model_validator(mode="after")
    def _complete(self) -> Self:
        needs = {
            "ranking": (
                "an order of two or more losses",
                len(self.order) > 1 and len(self.grades) in (0, len(self.order)),
            ),
            "breaks": ("a loss", self.loss),
            "contrast": ("loss and against, or a change", self.change or (self.loss and self.against)),
            "outlier_rise": ("loss and against", self.loss and self.against),
            "broken_share": ("loss and against", self.loss and self.against),
        }
        need, met = needs.get(self.measure, ("", True))
        if not met:
            raise UserError(f"The claim {self.id} needs {need}.")
        return self


class Part(Toml):
    """A grid of its own. What it leaves out comes from the study."""

    datasets: Names | None = None
    losses: Names | None = None
    seeds: Seeds | None = None
    settings: Sweeps = {}
    stress: Stress | None = None


class Study(Toml):
    name: Annotated[str, Field(min_length=1, max_length=MAX_NAME)]
    description: str = ""
    datasets: Names = ["FD001"]
    losses: Names = CORE_LOSSES
    seeds: Seeds = list(range(5))
    baseline: str = ""
    metrics: Names = ["rmse", "mae", "nasa_score"]
    margin: Annotated[float, Field(gt=0, lt=1)] = 0.02
    minutes: Minutes = 10
    pools: dict[str, Names] = {}
    settings: Sweeps = {}
    stress: Stress | None = None
    parts: Annotated[list[Part], Field(min_length=1)] = [Part()]
    plugins: list[Path] = []
    claims: list[Claim] = []
    own_datasets: bool = False
    refresh: bool = False

    _options: dict[str, Any] = PrivateAttr({})
    _may_simulate: bool = PrivateAttr(False)
    _called_as: list[str] = PrivateAttr([])

    @model_validator(mode="after")
    def _distinct_claims(self) -> Self:
        for claim_id, count in Counter(claim.id for claim in self.claims).items():
            if count > 1:
                raise UserError(f"{count} claims have the id {claim_id}. Give each its own.")
        return self

    @property
    def options(self) -> dict[str, Any]:
        """What overrode the study as it is written. Only executions with the same are compared with each other."""
        return self._options

    @property
    def may_simulate(self) -> bool:
        """Only `quick` itself goes on with simulated data when the real can't be had."""
        return self._may_simulate

    @property
    def called_as(self) -> list[str]:
        """The words of its command, but for `options`. There are none in Python."""
        return self._called_as

    def is_auto(self, part: Part) -> bool:
        return (part.seeds or self.seeds) == AUTO

    def seeds_of(self, part: Part) -> list[int]:
        """With auto, the first."""
        seeds = part.seeds or self.seeds
        return list(range(FIRST_SEEDS)) if isinstance(seeds, str) else seeds

    def as_json(self) -> str:
        return json.dumps(json.loads(self.model_dump_json()) | {"options": self.options})

    @property
    def dataset_names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.datasets or self.datasets))

    def on_datasets(self, names: list[str]) -> Self:
        """Each part keeps its datasets that are named. New ones go to the parts that name none, or to the first."""
        new = [name for name in names if name not in self.dataset_names]
        takers = [part for part in self.parts if part.datasets is None] or self.parts[:1]
        parts = []
        for part in self.parts:
            own = [*(part.datasets or self.datasets), *(new if any(part is taker for taker in takers) else ())]
            if kept := [name for name in names if name in own]:
                parts.append(part.model_copy(update={"datasets": kept}))
        return self.model_copy(update={"parts": parts, "datasets": names, "own_datasets": False})

    def with_stand_ins(self, stand_ins: dict[str, str]) -> Self:
        def swapped(part: Part) -> Part:
            return part.model_copy(update={"datasets": [stand_ins.get(n, n) for n in part.datasets or self.datasets]})

        return self.model_copy(update={"parts": [swapped(part) for part in self.parts]})

    def overridden(self, options: "Overrides") -> Self:
        """What is given there holds for every part."""
        given = {"datasets": options.datasets, "losses": options.losses, "seeds": options.seeds}
        flags = _validated(Part, {key: value for key, value in given.items() if value}, "The options")
        study = self.on_datasets(flags.datasets) if flags.datasets else self
        lists, fixed = flags.model_dump(include={"losses", "seeds"}, exclude_none=True), options.settings
        parts = [
            part.model_copy(update=lists | {"settings": {k: v for k, v in part.settings.items() if k not in fixed}})
            for part in study.parts
        ]
        changed = {
            "name": options.name.strip() or study.name,
            "parts": parts,
            "settings": study.settings | fixed,
            "metrics": split_labels(options.metrics) or study.metrics,
            "plugins": [*options.plugins, *study.plugins],
        }
        study = study.model_copy(update=lists | changed | ({"minutes": options.minutes} if options.minutes else {}))
        if options.minutes is not None and not (0 < options.minutes < math.inf and any(map(study.is_auto, parts))):
            raise UserError("--minutes is the time that --seeds auto may take. Give both, and a time above 0.")
        spelled = ",".join(f"{name}={spell(value)}" for name, values in fixed.items() for value in values)
        study._options = {k: v for k, v in (given | {"metrics": options.metrics, "settings": spelled}).items() if v}
        study._options |= {"minutes": f"{options.minutes:g}"} if options.minutes else {}
        return study


@dataclass(frozen=True)
class Overrides:
    """A command's, a form's or a call's options. The lists are text, with commas."""

    name: str = ""
    datasets: str = ""
    losses: str = ""
    seeds: str = ""
    metrics: str = ""
    settings: dict[str, list[Value]] = field(default_factory=dict)
    plugins: list[Path] = field(default_factory=list)
    minutes: float | None = None
    flags: list[str] | None = None
    """What a command would need beyond these, such as its store. None in Python."""


class Claims(Toml):
    claims: list[Claim]


T = TypeVar("T", bound=Toml)


def _validated(table: type[T], given: dict[str, Any], where: str) -> T:
    try:
        return table.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(each + 1) if isinstance(each, int) else each for each in first["loc"][:3])
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        raise UserError(f"{where}{f', at {place}' if place else ''}: {cause}.") from None


def _read(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"{file} is not valid TOML in UTF-8: {error}.") from None


def built_in_studies() -> list[str]:
    return sorted(file.stem for file in STUDIES.glob("*.toml"))


def load_study(name: str) -> Study:
    """A built-in study by its name, or a TOML file by its path."""
    file = STUDIES / f"{name}.toml" if name in built_in_studies() else Path(name)
    if not file.is_file():
        if file.suffix:
            raise UserError(f"There is no file {name}.")
        hint = f"For a file, write {name}.toml; for a dataset, --datasets {name}."
        raise UserError(f"{unknown('study', name, built_in_studies())} {hint}")
    study = _validated(Study, {"name": file.stem} | _read(file), str(name))
    return study.model_copy(update={"plugins": [(file.parent / plugin).resolve() for plugin in study.plugins]})


def ordered_study(base: str | Mapping[str, Any], options: Overrides) -> Study:
    """A study under its options. `quick` on chosen datasets is named for them, and so is a dict without a name."""
    if len(options.name) > MAX_NAME:
        raise UserError(f"A study's name has at most {MAX_NAME} characters.")
    study = load_study(base) if isinstance(base, str) else _validated(Study, {"name": "unnamed", **base}, "The study")
    study, ad_hoc = study.overridden(options), base == "quick" and bool(options.datasets)
    if ad_hoc:
        study = study.model_copy(update={"description": ""})
    if not options.name.strip() and (ad_hoc or (not isinstance(base, str) and "name" not in base)):
        study = study.model_copy(update={"name": ", ".join(dict.fromkeys(study.datasets))[:MAX_NAME]})
    if options.flags is not None:
        named = ["--name", study.name] if options.name.strip() else []
        study._called_as = ["rulloss", "run", *([] if ad_hoc else [str(base)]), *named, *options.flags]
    study._may_simulate = base == "quick" and not ad_hoc
    return study


def published_claims() -> list[Claim]:
    files = sorted((STUDIES.parent / "claims").glob("*.toml"))
    return [claim for file in files for claim in _validated(Claims, _read(file), file.name).claims]
