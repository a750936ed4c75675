"""A loss as the rest of rulloss sees it, and the register of them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, wraps
from typing import Any, Literal, TypeVar, get_args, overload

import torch
from torch import Tensor, nn

from rulloss.definitions import Definition, enter, facts_of, register_of
from rulloss.errors import UserError, unknown
from rulloss.parameters import Settings, checked, parameters_of, parse_all, spell_all

LossFunction = TypeVar("LossFunction", bound=Callable[..., Any])
Elementwise = Callable[[Tensor, Tensor], Tensor]
Scaling = Literal["standard", "positive", "range"]
MOST_OUTPUTS = 256


@dataclass(frozen=True, eq=False)
class LossDefinition(Definition):
    """Its fields are the options of `loss`."""

    rul_only: bool
    per_unit: bool = False
    outputs: int | str = 1
    point: Callable[..., Tensor] | int | None = None
    quantile: Callable[..., Tensor] | None = None
    scaling: Scaling = "standard"

    @property
    def is_module(self) -> bool:
        return inspect.isclass(self.function)

    @cached_property
    def takes_censored(self) -> bool:
        return "censored" in inspect.signature(getattr(self.function, "forward", self.function)).parameters


LOSSES: dict[str, LossDefinition] = register_of("loss")


class Made:
    """A loss with a value for each parameter, and for a class an instance of its own."""

    def __init__(self, definition: LossDefinition, values: Settings, factor: float | None = None) -> None:
        """Any `factor` turns the predictions and targets that it is called with into those that the loss takes."""
        self.definition, self._values, self._factor = definition, values, factor
        self.module: nn.Module | None = definition.function(**values) if definition.is_module else None
        self._function = self.module if self.module is not None else partial(definition.function, **values)
        self.point, self.quantile = self._reader("point"), self._reader("quantile")

    def _reader(self, name: str) -> Callable[..., Tensor] | None:
        if isinstance(given := getattr(self.definition, name), int):
            return lambda prediction: prediction[..., given]
        if given is None:
            return getattr(self.module, name, None)
        return partial(given, **{k: v for k, v in self._values.items() if k in inspect.signature(given).parameters})

    def __call__(
        self, prediction: Tensor, target: Tensor, mask: Tensor | None = None, censored: Tensor | None = None
    ) -> Tensor:
        if self._factor is not None:
            prediction, target = prediction * self._factor, target * self._factor
        masks = [mask] if self.definition.per_unit else []
        if not self.definition.takes_censored:
            return self._function(prediction, target, *masks)
        censored = torch.zeros_like(target, dtype=torch.bool) if censored is None else censored
        return self._function(prediction, target, *masks, censored=censored)

    def elementwise(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Each step as a unit of its own, and in the precision of its arguments."""
        if self.module is not None:
            self.module.to(target.device, target.dtype).eval()
        if not self.definition.per_unit:
            return self(prediction, target)
        column = target.reshape(-1, 1)
        own = prediction.reshape(*column.shape, *prediction.shape[target.dim() :])
        return self(own, column, torch.ones_like(column, dtype=torch.bool)).reshape(target.shape)


@dataclass(frozen=True)
class Loss:
    """A loss with the parameters that differ from its defaults."""

    definition: LossDefinition
    given: Settings

    @property
    def label(self) -> str:
        return self.definition.name + (f":{spell_all(self.given)}" if self.given else "")

    @property
    def outputs(self) -> int:
        """For each step."""
        stated = self.definition.outputs
        return int(self.parameters(1.0)[stated]) if isinstance(stated, str) else stated

    @property
    def form(self) -> tuple[object, ...]:
        """Losses of one form can share a pack."""
        own = self.definition
        return self.outputs, own.per_unit, own.scaling, own.takes_censored

    def parameters(self, scale: float) -> Settings:
        """Every parameter, in the target's own unit."""
        known = parameters_of(self.definition.function).values()
        return {p.name: p.default * scale if p.is_length else p.default for p in known} | self.given

    def made(self, scale: float, unit: float = 1.0) -> Made:
        """The loss on a dataset of this scale, for predictions and targets that are counted in `unit`s.

        The trainer counts in the dataset's scale, so that clipping acts alike on a fleet timed in hours or in seconds.
        """
        values, known = self.parameters(scale), parameters_of(self.definition.function)
        if not self.definition.built_in and self.outputs == 1:
            # A user's loss may hold thresholds of its own, so it sees the target's own unit.
            return Made(self.definition, values, unit)
        return Made(self.definition, {n: float(v) / unit if known[n].is_length else v for n, v in values.items()})

    def bound(self, scale: float, unit: float = 1.0) -> Elementwise:
        """For one of a single output, with any weights of its own as they start."""
        return self.made(scale, unit).elementwise


def _refuse_unsound(new: LossDefinition) -> None:
    culprit, stated = f"The loss {new.name}", new.outputs
    if new.is_module and not issubclass(new.function, nn.Module):  # type: ignore[arg-type]
        raise UserError(f"{culprit} is a class, so it must be a torch.nn.Module.")
    if not (stated in parameters_of(new.function) or (isinstance(stated, int) and stated >= 1)):
        raise UserError(f"{culprit} has outputs={stated!r}. Give a whole number, or the name of a parameter.")
    if new.scaling not in get_args(Scaling):
        raise unknown("scaling", new.scaling, get_args(Scaling))
    has_reader = any(getattr(new, name) is not None or hasattr(new.function, name) for name in ("point", "quantile"))
    if stated == 1 and (new.point is not None or new.quantile is not None or new.scaling != "standard"):
        raise UserError(
            f"{culprit} has one output, which is its prediction. For point, quantile or scaling, give it two."
        )
    if stated != 1 and not has_reader:
        raise UserError(f"{culprit} has several outputs, so say which is the prediction, as in point=0.")


def _shape_checked(function: Callable[..., Tensor], several: bool) -> Callable[..., Tensor]:
    @wraps(function)
    def shape_checked(prediction: Tensor, target: Tensor, *mask: Tensor, **parameters: Any) -> Tensor:
        if prediction.shape[: -1 if several else None] != target.shape:
            more = ", apart from the prediction's last axis" * several
            raise ValueError(
                f"prediction {list(prediction.shape)} and target {list(target.shape)} differ in shape{more}"
            )
        return function(prediction, target, *mask, **parameters)

    return shape_checked


@overload
def loss(function: LossFunction, /) -> LossFunction: ...
@overload
def loss(
    *,
    rul_only: bool = False,
    per_unit: bool = False,
    outputs: int | str = 1,
    point: Callable[..., Tensor] | int | None = None,
    quantile: Callable[..., Tensor] | None = None,
    scaling: Scaling = "standard",
) -> Callable[[LossFunction], LossFunction]: ...
def loss(function: Any = None, /, *, rul_only: bool = False, **form: Any) -> Any:
    """Register `function(prediction, target, *, parameter=default)`, which returns the loss per element.

    An `nn.Module` class does as well, and its weights are trained. A parameter `censored` is given the steps whose
    target is only a lower bound. With `per_unit`, it takes a `mask` too, and all are [units, steps].

    With several `outputs`, the prediction has them on a last axis, and the target is standardised; or by `scaling`,
    only divided, or laid on 0 to 1. `point` is the output to predict by, or a function of them all, and
    `quantile(prediction, levels)` gives a distribution's quantiles on a last axis.
    """
    if strangers := form.keys() - (known := ["per_unit", "outputs", "point", "quantile", "scaling"]):
        raise unknown("option of @rulloss.loss", min(strangers), [*known, "rul_only"])
    if function is None:
        return partial(loss, rul_only=rul_only, **form)
    # A series is forecast by its change, which has no natural 0.
    new = LossDefinition(**facts_of(function), rul_only=rul_only or form.get("scaling") == "positive", **form)
    _refuse_unsound(new)
    if not new.is_module:
        new = replace(new, function=_shape_checked(function, new.outputs != 1))
        vars(new.function).update({name: form[name] for name in ("point", "quantile") if callable(form.get(name))})
    enter(LOSSES, new)
    return new.function


def find_loss(label: str) -> Loss:
    name, _, text = (part.strip() for part in label.partition(":"))
    if name not in LOSSES:
        raise UserError(f"{unknown('loss', name, LOSSES)} Your own needs @rulloss.loss and --plugin.")
    function = LOSSES[name].function
    known = parameters_of(function)
    given = checked(function, parse_all(text), f"the loss {name}")
    # A length stays even at its default, since the default is scaled to the dataset and a given one is not.
    found = Loss(LOSSES[name], {k: v for k, v in given.items() if known[k].is_length or v != known[k].default})
    if LOSSES[name].outputs != 1 and not 1 < found.outputs <= MOST_OUTPUTS:
        raise UserError(f"{label} would have {found.outputs} outputs, and may have 2 to {MOST_OUTPUTS}.")
    return found
