"""Trying out a user's losses and models on a GPU, by a few real training steps."""

from dataclasses import dataclass, replace

import numpy as np

from rulloss.data.sequences import Fold, Sequences
from rulloss.errors import UserError
from rulloss.losses.loss import find_loss
from rulloss.models.model import find_model
from rulloss.plugins.loading import running_own_code
from rulloss.study.plan import Plan
from rulloss.training.loop import fit
from rulloss.training.recipe import Job, Recipe, RunSpec

_UNITS, _STEPS = 4, 40


@dataclass(frozen=True)
class Rehearsal:
    """One of a user's definitions beside a built-in partner, so that a fault is known to be its own."""

    run: RunSpec
    n_inputs: int
    scale: float
    targets: np.ndarray

    def train(self, copies: int) -> None:
        inputs = np.random.default_rng(0).normal(size=(len(self.targets), self.n_inputs)).astype(np.float32)
        data = Sequences(inputs, self.targets, np.full(_UNITS, _STEPS))
        fit([Job(self.run, Fold(data, data, data, {}, self.scale), 0)] * copies, "cuda", lambda: None)


def rehearsals_of(plan: Plan) -> list[Rehearsal]:
    found: dict[tuple[str, str], Rehearsal] = {}
    plain = RunSpec(find_model("causal"), {}, Recipe(epochs=1), find_loss("mse"), seed=0)
    for planned in plan.runs:
        run, group, own = planned.run, planned.group, {}
        if not run.loss.definition.built_in:
            own["loss", run.loss.label] = replace(plain, loss=run.loss)
        if not run.model.built_in:
            own["model", run.shape] = replace(plain, model=run.model, model_settings=run.model_settings)
        for key in own.keys() - found.keys():
            targets = np.quantile(group.prepared.training_targets, np.linspace(0, 1, _UNITS * _STEPS))
            found[key] = Rehearsal(own[key], group.prepared.n_inputs, group.prepared.problem.scale, targets)
    return list(found.values())


def rehearse(rehearsals: list[Rehearsal]) -> dict[str, str]:
    """Refuses what fails on the current GPU. Returns, by name, why a model that claims to be stackable is not."""
    unstackable = {}
    for each in rehearsals:
        model = each.run.model
        culprit = f"The loss {each.run.loss.label}" if model.built_in else f"The model {model.name}"
        try:
            with running_own_code(f"{culprit} works on the CPU, but on the GPU it"):
                each.train(copies=1)
        except UserError as error:
            raise UserError(
                f"{str(error).rstrip('.')}. Make each tensor on the device of its inputs, or use --device cpu."
            ) from None
        if model.stackable and not model.built_in:
            try:
                with running_own_code(f"{culprit} is declared stackable, but trains run by run, since under vmap it"):
                    each.train(copies=2)
            except UserError as error:
                unstackable[model.name] = str(error).partition("\n")[0]
    return unstackable
