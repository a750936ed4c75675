"""The keyword parameters of losses, models and recipes: their ranges, checks and spelling in labels."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from rulloss.errors import UserError, unknown

Value = bool | int | float | str
Settings = dict[str, Value]
N_OUTPUTS = "n_outputs"
_SUPPLIED = (N_OUTPUTS, "censored", "mask")
"""The trainer gives these, so they are no settings."""


@dataclass(frozen=True)
class Rule:
    wording: str
    holds: Callable[[float], bool]


_LENGTH = Rule("above 0 and finite", lambda value: 0 < value < math.inf)
_LEVEL = Rule("a number", lambda _: True)

Length = Annotated[float, _LENGTH]
"""In the target's own unit. Its default is written in C-MAPSS cycles and scaled to each dataset."""
Level = Annotated[float, _LEVEL]
"""A value of the target, in its own unit."""
Positive = Annotated[float, Rule("above 0 and finite", lambda value: 0 < value < math.inf)]
Limit = Annotated[float, Rule("above 0, or inf for no limit", lambda value: value > 0)]
NonNegative = Annotated[float, Rule("0 or more, and finite", lambda value: 0 <= value < math.inf)]
Share = Annotated[float, Rule("at least 0 and below 1", lambda value: 0 <= value < 1)]
Fraction = Annotated[float, Rule("between 0 and 1", lambda value: 0 < value < 1)]
Count = Annotated[int, Rule("from 1 to 100000", lambda value: 1 <= value <= 100_000)]


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    annotation: Any

    @property
    def is_length(self) -> bool:
        return any(extra is _LENGTH or extra is _LEVEL for extra in get_args(self.annotation))

    def accept(self, value: Value, owner: str) -> Value:
        """The value in the parameter's own type, so that 5 and 5.0 make one run."""

        def refuse(need: str) -> UserError:
            return UserError(f"'{self.name}' of {owner} must be {need}, not {spell(value)}.")

        kind, *rules = get_args(self.annotation) if get_origin(self.annotation) is Annotated else [self.annotation]
        if get_origin(kind) is Literal:
            if value not in get_args(kind):
                raise refuse("one of " + ", ".join(map(str, get_args(kind))))
            return type(self.default)(value)
        if kind not in (bool, int, float, str):
            # Without an annotation, a default of 5 does not say that 5.5 is wrong.
            kind = float if (type(self.default), type(value)) == (int, float) else type(self.default)
        if kind is bool and not isinstance(value, bool):
            raise refuse("true or false")
        if kind in (int, float):
            if isinstance(value, bool | str) or math.isnan(value):
                raise refuse("a number")
            if kind is int and not float(value).is_integer():
                raise refuse("a whole number")
            for rule in rules:
                if isinstance(rule, Rule) and not rule.holds(value):
                    raise refuse(rule.wording)
            return kind(value)
        return value


@cache
def parameters_of(function: Callable[..., Any]) -> dict[str, Parameter]:
    found = inspect.signature(function, eval_str=True).parameters.values()
    return {
        p.name: Parameter(p.name, p.default, p.annotation)
        for p in found
        if p.default is not p.empty and p.name not in _SUPPLIED
    }


def checked(function: Callable[..., Any], given: Mapping[str, Value], owner: str) -> Settings:
    known = parameters_of(function)
    for name in given.keys() - known.keys():
        raise unknown(f"parameter of {owner}", name, known)
    return {name: known[name].accept(given[name], owner) for name in known if name in given}


def spell(value: Value) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def spell_all(settings: Mapping[str, Value]) -> str:
    return ",".join(f"{name}={spell(value)}" for name, value in settings.items())


def parse(text: str) -> Value:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return {"true": True, "false": False}.get(text.lower(), text)


def parse_all(text: str) -> Settings:
    settings: Settings = {}
    for pair in filter(None, (part.strip() for part in text.split(","))):
        name, equals, value = pair.partition("=")
        if not equals:
            raise UserError(f"'{pair}' has no value. Write it as name=value, for example huber:delta=5.")
        name, given = name.strip(), parse(value.strip())
        if spell(settings.setdefault(name, given)) != spell(given):
            both = f"{spell(settings[name])}, {spell(given)}"
            raise UserError(
                f"'{name}' is given twice ({both}). Give one value. To compare both, name a loss twice, or for a "
                f"setting write {name} = [{both}] under [settings] in a study file."
            )
    return settings


def split_labels(text: str) -> list[str]:
    """`mse,soft_asymmetric:alpha=1,beta=2` is two losses: a bare name=value goes with the label before it."""
    labels: list[str] = []
    for part in filter(None, (part.strip() for part in text.split(","))):
        if labels and ":" in labels[-1] and "=" in part and ":" not in part:
            labels[-1] += f",{part}"
        else:
            labels.append(part)
    return labels


def split_commas(values: Iterable[str]) -> tuple[str, ...]:
    """An option may be repeated, or hold several values with commas between them."""
    return tuple(part.strip() for value in values for part in value.split(",") if part.strip())
