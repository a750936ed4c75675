"""What a run is made of."""

import sys
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Annotated, Literal

import numpy as np
import torch

from rulloss.data.sequences import UNITS_PER_BATCH, USUAL_EPOCHS, Fold, Problem
from rulloss.fingerprint import built_in_code_digest, digest, training_code_digest
from rulloss.losses.loss import Loss
from rulloss.models.model import Model, with_outputs
from rulloss.parameters import Count, Limit, NonNegative, Positive, Rule, Settings, Share

Zeroable = Annotated[int, Rule("0 or more", lambda value: value >= 0)]
Candidates = Annotated[int, Rule("from 1 to 9", lambda value: 1 <= value <= 9)]
Stride = Annotated[int, Rule("from 1 to 32", lambda value: 1 <= value <= 32)]


@dataclass(frozen=True)
class Recipe:
    epochs: Count = USUAL_EPOCHS
    batch_size: Count = UNITS_PER_BATCH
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
    stride: Stride = 1
    jitter: NonNegative = 0.0
    censoring: Literal["all", "cap", "none"] = "all"


def _libraries() -> str:
    # NumPy does not promise that a seed gives the same batches in its next version.
    random = np.random.default_rng([0, 0])
    draws = digest(random.permutation(1000), random.choice([-1, 1], 100))[:6]
    return f"torch {torch.__version__.partition('+')[0]}, NumPy's draws {draws}"


@cache
def environment(own_code: bool) -> str:
    """What a worker must have in common with the machine that plans its runs. A user's code travels as bytecode."""
    python = f", Python {sys.version_info.major}.{sys.version_info.minor}" if own_code else ""
    return f"{_libraries()}, rulloss code {built_in_code_digest()}{python}"


@cache
def _trainer() -> str:
    """What a result depends on, apart from its data, its settings, its loss and its model."""
    return f"{_libraries()}, rulloss trainer {training_code_digest()}"


@dataclass(frozen=True)
class RunSpec:
    model: Model
    model_settings: Settings
    recipe: Recipe
    loss: Loss
    seed: int

    def id(self, problem: Problem, device: str, model_code: str, loss_code: str) -> str:
        """The codes are hashes of what the model and the loss compute."""
        model = [model_code, self.model_settings]
        loss = [loss_code, self.loss.label, self.loss.parameters(problem.scale), self.loss.form]
        return digest(problem.key, model, asdict(self.recipe), loss, self.seed, _trainer(), device)

    @property
    def built_with(self) -> Settings:
        return with_outputs(self.model_settings, self.loss.outputs)

    @property
    def built_in(self) -> bool:
        return self.model.built_in and self.loss.definition.built_in

    @property
    def shape(self) -> str:
        """Runs of one shape and dataset can share a pack, each with its own values of the settings left out here."""
        own = ("learning_rate", "weight_decay", "clip", "outliers", "outlier_sides", "censoring")
        shared = {name: value for name, value in asdict(self.recipe).items() if name not in own}
        return digest(self.model.name, self.model_settings, shared)


def fit_seed(seed: int, fold: int) -> int:
    """A run's fits start from different weights, so that each is a sample of its own."""
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0]) if fold else seed


@dataclass(frozen=True, eq=False)
class Job:
    """One fit that is to be made."""

    run: RunSpec
    fold: Fold
    seed: int

    @property
    def recipe(self) -> Recipe:
        return replace(self.run.recipe, weight_decay=self.run.recipe.weight_decay * self.fold.decay)
