"""What a run is made of."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Annotated, Literal

import torch

from rulloss.fingerprint import digest, training_code_digest
from rulloss.parameters import Count, Limit, NonNegative, Positive, Rule, Settings, Share
from rulloss.registry import Loss, Model

Zeroable = Annotated[int, Rule("0 or more", lambda value: value >= 0)]
Candidates = Annotated[int, Rule("from 1 to 9", lambda value: 1 <= value <= 9)]


class Status(StrEnum):
    """From best to worst. All but `failed`, a crash, are results."""

    OK = "ok"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    FAILED = "failed"


@dataclass(frozen=True)
class Recipe:
    epochs: Count = 40
    batch_size: Count = 8
    learning_rate: Positive = 0.02
    weight_decay: NonNegative = 0.02
    beta2: Share = 0.98
    clip: Limit = 1.0
    schedule: Literal["one_cycle", "plateau", "constant"] = "one_cycle"
    warmup: Share = 0.1
    ema: Share = 0.0
    keep: Literal["last", "best"] = "last"
    windows_per_epoch: Zeroable = 0
    outliers: Share = 0.0
    outlier_sides: Literal[1, 2] = 1
    tune: Candidates = 1


def environment() -> str:
    """The code that a result depends on, apart from its loss and its model."""
    return f"torch {torch.__version__.partition('+')[0]}, rulloss trainer {training_code_digest()}"


@dataclass(frozen=True)
class Run:
    model: Model
    model_settings: Settings
    recipe: Recipe
    loss: Loss
    seed: int

    def id(self, problem_key: str, device: str) -> str:
        model = [self.model.code, self.model_settings]
        loss = [self.loss.definition.code, self.loss.given]
        return digest(problem_key, model, asdict(self.recipe), loss, self.seed, environment(), device)

    @property
    def shape(self) -> str:
        """Runs of one shape and dataset can share a pack, each with its own values of the settings left out here."""
        own = ("learning_rate", "weight_decay", "clip", "outliers", "outlier_sides")
        shared = {name: value for name, value in asdict(self.recipe).items() if name not in own}
        return digest(self.model.name, self.model_settings, shared)
