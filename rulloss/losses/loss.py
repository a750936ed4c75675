"""A loss as the rest of rulloss sees it, and the register of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Any, TypeVar, overload

from torch import Tensor

from rulloss.definitions import Definition, enter, facts_of, register_of
from rulloss.errors import UserError, unknown
from rulloss.parameters import Settings, checked, parameters_of, parse_all, spell_all

LossFunction = TypeVar("LossFunction", bound=Callable[..., Tensor])
Elementwise = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class LossDefinition(Definition):
    rul_only: bool


LOSSES: dict[str, LossDefinition] = register_of("loss")


@dataclass(frozen=True)
class Loss:
    """A loss with the parameters that differ from its defaults."""

    definition: LossDefinition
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

    enter(LOSSES, replace(LossDefinition(**facts_of(function), rul_only=rul_only), function=shape_checked))
    return shape_checked


def find_loss(label: str) -> Loss:
    name, _, text = (part.strip() for part in label.partition(":"))
    if name not in LOSSES:
        raise UserError(f"{unknown('loss', name, LOSSES)} Your own needs @rulloss.loss and --plugin.")
    function = LOSSES[name].function
    known = parameters_of(function)
    given = checked(function, parse_all(text), f"the loss {name}")
    # A length stays even at its default, since the default is scaled to the dataset and a given one is not.
    return Loss(LOSSES[name], {k: v for k, v in given.items() if known[k].is_length or v != known[k].default})
