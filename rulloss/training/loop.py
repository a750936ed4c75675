"""The training loop. It trains a pack of runs on one fold; a single run is a pack of one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from rulloss.data.sequences import Fold, Sequences
from rulloss.status import Status
from rulloss.training import diagnostics
from rulloss.training.batching import Batching, side_by_side
from rulloss.training.graphs import Replayed, Step
from rulloss.training.health import against_constant
from rulloss.training.objective import Objective
from rulloss.training.optimizer import AdamW
from rulloss.training.recipe import RunSpec
from rulloss.training.stack import Stack


@dataclass(frozen=True)
class Fit:
    status: Status
    epochs: dict[str, np.ndarray]
    """Each diagnostic by epoch, up to the one in which the fit diverged."""
    learning_rate: float
    loss_over_constant: float
    validation_loss: float = np.nan
    weights: dict[str, Tensor] = field(default_factory=dict)
    prediction: np.ndarray = field(default_factory=lambda: np.empty(0))
    """These three are left out when a run is read back for its scores."""
    graph_fault: str = ""
    """Why its pack had to go without a CUDA graph."""


def build(run: RunSpec, n_inputs: int) -> nn.Module:
    torch.default_generator.manual_seed(run.seed)
    return run.model.function(n_inputs, **run.model_settings)


def _epochs(runs: list[RunSpec], data: Sequences, batching: Batching) -> Iterator[list[list[np.ndarray]]]:
    """For each epoch, each seed's batches. They depend on the seed alone, so every loss gets the same ones."""
    recipe = runs[0].recipe
    randoms = [np.random.default_rng([seed, 0]) for seed in sorted({run.seed for run in runs})]
    for _ in range(recipe.epochs):
        yield [batching.shuffled(data, recipe.batch_size, recipe.windows_per_epoch, random) for random in randoms]


def _batches(runs: list[RunSpec], data: Sequences, batching: Batching, device: str) -> Iterator[list[Tensor]]:
    """For each epoch, each step's rows as [runs, batch, steps]. A pack's are all padded to one shape."""
    if len(runs) == 1:
        for [epoch] in _epochs(runs, data, batching):
            yield [torch.as_tensor(rows[None], device=device) for rows in epoch]
        return
    shape = tuple(np.max([rows.shape for epoch in _epochs(runs, data, batching) for own in epoch for rows in own], 0))
    seed_of = torch.as_tensor(np.unique([run.seed for run in runs], return_inverse=True)[1], device=device)
    for by_seed in _epochs(runs, data, batching):
        rows = np.stack([side_by_side(own, shape) for own in by_seed], 1)
        yield list(torch.as_tensor(rows, device=device)[:, seed_of])


def fit(runs: list[RunSpec], fold: Fold, scale: float, device: str, between_epochs: Callable[[], None]) -> list[Fit]:
    recipe, data = runs[0].recipe, fold.train
    stack = Stack([build(run, data.inputs.shape[1]) for run in runs], device)
    objective = Objective(runs, data.target, scale, device)
    steps = recipe.epochs * len(next(_epochs(runs[:1], data, stack.batching))[0])
    optimizer = AdamW(stack.weights, [run.recipe for run in runs], steps)
    inputs, position = torch.as_tensor(data.inputs, device=device), torch.as_tensor(data.position, device=device)
    second_task = getattr(stack.module, "with_second_task", None)
    average = stack.state.clone() if recipe.ema else stack.state

    def step(rows: Tensor) -> tuple[Tensor, ...]:
        prediction = objective.prediction(stack(inputs, position, rows))
        target = objective.target_at(stack.predicted_rows(rows))
        loss = objective(prediction, target).sum()
        norm = optimizer.step(stack.gradient(second_task(loss, target[0]) if second_task else loss))
        if recipe.ema:
            # A plain mean at first, so that a short run is not held back by its initial weights.
            average.lerp_(stack.state, (1 / optimizer.taken).clamp(min=1 - recipe.ema))
        return prediction.detach(), target, norm

    # A user's code may keep a count in Python or read a value from the device, which a graph would freeze.
    graph = Replayed(step) if inputs.is_cuda and len(runs) > 1 and all(run.built_in for run in runs) else None
    take: Step = graph or step
    kept, lowest = average.clone(), torch.full((len(runs),), torch.inf, device=device)
    waited = torch.zeros_like(lowest)
    history: list[dict[str, Tensor]] = []
    for batches in _batches(runs, data, stack.batching, device):
        between_epochs()
        prediction, target, norms = (torch.cat(part, 1) for part in zip(*map(take, batches), strict=True))
        epoch = diagnostics.of_epoch(objective, prediction, target, norms, optimizer.clip, scale)
        epoch["finite"] = epoch["loss"].isfinite() & stack.state.isfinite().all(1)
        if fold.validation is not None:
            epoch |= _validated(stack, average, objective, fold.validation, scale)
            better = epoch["validation_loss"] < lowest
            kept, lowest = average.where(better[:, None], kept), epoch["validation_loss"].where(better, lowest)
            waited = (waited + 1).where(~better, 0)
            if recipe.schedule == "plateau":
                stalled = (waited > 0) & (waited % max(2, recipe.epochs // 20) == 0)
                optimizer.rate[stalled] /= 2
        history.append(epoch)
        if not epoch["finite"].any():
            break

    keep_best = recipe.keep == "best" and fold.validation is not None
    stack.state.copy_(kept if keep_best else average)
    validation = lowest if keep_best else history[-1].get("validation_loss", lowest)
    fits = _fits(runs, fold, scale, stack, objective, history, validation.tolist())
    return [replace(each, graph_fault=graph.fault) for each in fits] if graph else fits


def _validated(stack: Stack, state: Tensor, objective: Objective, data: Sequences, scale: float) -> dict[str, Tensor]:
    live = stack.state.clone()
    stack.state.copy_(state)
    prediction = objective.prediction(stack.predict(data))
    stack.state.copy_(live)
    target = prediction.new_tensor(data.target / scale).expand_as(prediction)
    return {f"validation_{name}": v for name, v in diagnostics.errors(objective, prediction, target, scale).items()}


def _fits(
    runs: list[RunSpec],
    fold: Fold,
    scale: float,
    stack: Stack,
    objective: Objective,
    history: list[dict[str, Tensor]],
    validation_losses: list[float],
) -> list[Fit]:
    by_run = {name: torch.stack([epoch[name] for epoch in history], 1).cpu().numpy() for name in history[0]}
    finite = by_run.pop("finite")
    predictions = objective.prediction(stack.predict(fold.test)).cpu().numpy().astype(np.float64) * scale
    targets = objective.targets[:, :-1].cpu().numpy()
    baselines = [baseline / scale for baseline in fold.train.baselines.values()]
    fits = []
    for index, run in enumerate(runs):
        lasted = len(history) if finite[index].all() else finite[index].argmin() + 1
        epochs = {name: values[index, :lasted].astype(np.float64) for name, values in by_run.items()}
        status, ratio = Status.DIVERGED, np.nan
        if finite[index].all() and np.isfinite(predictions[index]).all():
            function = run.loss.bound(scale, scale)
            ratio, collapsed = against_constant(function, epochs["loss"][-1], targets[index], baselines)
            status = Status.COLLAPSED if collapsed else Status.OK
        weights = stack.named(index) | {"target.centre": objective.centre[index].cpu().clone()}
        weights["target.spread"] = objective.spread[index].cpu().clone()
        rate = run.recipe.learning_rate
        fits.append(Fit(status, epochs, rate, ratio, validation_losses[index], weights, predictions[index]))
    return fits
