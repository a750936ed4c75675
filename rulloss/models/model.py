"""A model as the rest of rulloss sees it, and the register of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from torch import nn

from rulloss.definitions import Definition, enter, facts_of, register_of
from rulloss.errors import unknown
from rulloss.parameters import Settings

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])


@dataclass(frozen=True, eq=False)
class Model(Definition):
    rul_only: bool
    stackable: bool
    features: Literal["history", "raw"]
    recipes: Mapping[str, Settings]


MODELS: dict[str, Model] = register_of("model")


def model(
    factory: Factory | None = None,
    /,
    *,
    stackable: bool = False,
    features: Literal["history", "raw"] = "history",
    recipes: Mapping[str, Settings] | None = None,
    rul_only: bool = False,
) -> Factory:
    """Register `factory(n_inputs, *, setting=default)`, a function or an `nn.Module` class.

    Its module maps [batch, steps, inputs] to standardised targets [batch, steps], or to [batch] if it has a `window`.
    `stackable` says that it runs under `torch.func.vmap` and draws no random numbers. `features="raw"` leaves out a
    fleet's baselines and age. `recipes` names sets of settings; the one called "default" applies unless told otherwise.
    """

    def register(function: Any) -> Any:
        named = {"default": {}, **(recipes or {})}
        enter(
            MODELS,
            Model(**facts_of(function), rul_only=rul_only, stackable=stackable, features=features, recipes=named),
        )
        return function

    return cast("Factory", register(factory) if factory else register)


def find_model(name: str) -> Model:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
