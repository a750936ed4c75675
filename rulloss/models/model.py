"""A model as the rest of rulloss sees it, and the register of them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from torch import nn
from torch.nn import functional

from rulloss.definitions import Definition, enter, facts_of, register_of
from rulloss.errors import unknown
from rulloss.parameters import N_OUTPUTS, Settings

Factory = TypeVar("Factory", bound=Callable[..., nn.Module])


@dataclass(frozen=True, eq=False)
class Model(Definition):
    rul_only: bool
    stackable: bool
    features: Literal["history", "raw"]
    recipes: Mapping[str, Settings]

    @property
    def takes_outputs(self) -> bool:
        return N_OUTPUTS in inspect.signature(self.function).parameters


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
    For losses of several outputs it takes `n_outputs=1`, and gives those on a further axis if there are more.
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


def with_outputs(settings: Settings, outputs: int) -> Settings:
    return settings | {N_OUTPUTS: outputs} if outputs > 1 else settings


def exit_layer(width: int, n_outputs: int) -> nn.Linear:
    """Further outputs start at 0 and draw nothing, so that every loss has the same initial weights."""
    layer = nn.Linear(width, 1)
    layer.weight = nn.Parameter(functional.pad(layer.weight.detach(), (0, 0, 0, n_outputs - 1)))
    layer.bias, layer.out_features = nn.Parameter(functional.pad(layer.bias.detach(), (0, n_outputs - 1))), n_outputs
    return layer


def find_model(name: str) -> Model:
    if name not in MODELS:
        raise unknown("model", name, MODELS)
    return MODELS[name]
