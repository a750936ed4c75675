"""The registers of losses and models, built-in or a user's own."""

import inspect
import linecache
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial, wraps
from importlib import import_module
from typing import Any, Literal, TypeVar, cast, overload

from torch import Tensor, nn

from rulloss.errors import UserError, unknown
from rulloss.parameters import Settings, checked, parameters_of, parse_all, spell_all

LossFunction = TypeVar("LossFunction", bound=Callable[..., Tensor])
Factory = TypeVar("Factory", bound=Callable[..., nn.Module])
Elementwise = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Definition:
    name: str
    function: Callable[..., Any]
    source: str = field(repr=False)
    built_in: bool
    rul_only: bool

    @property
    def description(self) -> str:
        return " ".join((inspect.getdoc(self.function) or "").split("\n\n")[0].split())


@dataclass(frozen=True, eq=False)
class Model(Definition):
    stackable: bool
    features: Literal["history", "raw"]
    recipes: Mapping[str, Settings]


@dataclass(frozen=True)
class Loss:
    """A loss with the parameters that differ from its defaults."""

    definition: Definition
    given: Settings

    @property
    def label(self) -> str:
        return self.definition.name + (f":{spell_all(self.given)}" if self.given else "")

    def parameters(self, scale: float) -> Settings:
        """Every parameter, in the target's own unit."""
        known = parameters_of(self.definition.function).values()
        return {p.name: p.default * scale if p.is_length else p.default for p in known} | self.given

    def bound(self, scale: float, unit: float = 1.0) -> Elementwise:
        """The loss on a dataset of this scale, for predictions and targets that are counted in `unit`s.

        The trainer counts in the dataset's scale, so that clipping acts alike on a fleet timed in hours or in seconds.
        """
        function, values = self.definition.function, self.parameters(scale)
        if not self.definition.built_in:
            # A user's loss may hold thresholds of its own, so it sees the target's own unit.
            return lambda prediction, target: function(prediction * unit, target * unit, **values)
        known = parameters_of(function)
        return partial(
            function, **{name: float(v) / unit if known[name].is_length else v for name, v in values.items()}
        )


_LOSSES: dict[str, Definition] = {}
_MODELS: dict[str, Model] = {}


def _source(function: Callable[..., Any]) -> str:
    code = getattr(function.__init__ if inspect.isclass(function) else function, "__code__", None)
    return "".join(linecache.getlines(code.co_filename)) if code else ""


def _is_built_in(function: Callable[..., Any]) -> bool:
    """Not by `__module__`, which `functools.wraps` copies from a built-in loss to a user's."""
    home = getattr(function, "__globals__", {}).get("__name__", "")
    return home == "rulloss.losses" or home.startswith("rulloss.models.")


def _register(register: dict[str, Any], new: Definition, home: str) -> None:
    if not new.built_in:
        import_module(home)
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", new.name, re.ASCII):
            raise UserError(f"'{new.name}' can't be a name: use up to 64 letters, digits and underscores.")
        if new.name in register and register[new.name].built_in:
            raise UserError(f"'{new.name}' is built in. Give yours another name.")
    register[new.name] = new


@overload
def loss(function: LossFunction, /) -> LossFunction: ...
@overload
def loss(*, rul_only: bool = False) -> Callable[[LossFunction], LossFunction]: ...
def loss(function: Any = None, /, *, rul_only: bool = False) -> Any:
    """Register `function(prediction, target, *, parameter=default)`, which returns the loss per element."""
    if function is None:
        return partial(loss, rul_only=rul_only)

    @wraps(function)
    def shape_checked(prediction: Tensor, target: Tensor, **parameters: Any) -> Tensor:
        if prediction.shape != target.shape:
            raise ValueError(f"prediction {list(prediction.shape)} and target {list(target.shape)} differ in shape")
        return function(prediction, target, **parameters)

    new = Definition(function.__name__, shape_checked, _source(function), _is_built_in(function), rul_only)
    _register(_LOSSES, new, "rulloss.losses")
    return shape_checked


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
        built_in = _is_built_in(function)
        new = Model(function.__name__, function, _source(function), built_in, rul_only, stackable, features, named)
        _register(_MODELS, new, "rulloss.models")
        return function

    return cast("Factory", register(factory) if factory else register)


def losses() -> dict[str, Definition]:
    import_module("rulloss.losses")
    return _LOSSES


def models() -> dict[str, Model]:
    import_module("rulloss.models")
    return _MODELS


def find_loss(label: str) -> Loss:
    name, _, text = (part.strip() for part in label.partition(":"))
    if name not in losses():
        raise UserError(f"{unknown('loss', name, losses())} Your own needs @rulloss.loss and --plugin.")
    function = losses()[name].function
    known = parameters_of(function)
    given = checked(function, parse_all(text), f"the loss {name}")
    # A length stays even at its default, since the default is scaled to the dataset and a given one is not.
    return Loss(losses()[name], {k: v for k, v in given.items() if known[k].is_length or v != known[k].default})


def find_model(name: str) -> Model:
    if name not in models():
        raise unknown("model", name, models())
    return models()[name]
