"""The training loop. It trains a pack of fits, each on its own fold; a single fit is a pack of one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from rulloss.losses.pointwise import mse
from rulloss.status import Status
from rulloss.training import diagnostics
from rulloss.training.diagnostics import Taken
from rulloss.training.epochs import Epochs
from rulloss.training.feed import Feed
from rulloss.training.graphs import Replayed, Step
from rulloss.training.health import against_constant
from rulloss.training.jitter import Jitter
from rulloss.training.labels import at
from rulloss.training.loss_weights import LossWeights, named
from rulloss.training.objective import Objective
from rulloss.training.optimizer import AdamW
from rulloss.training.recipe import Job, RunSpec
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
    knots: np.ndarray | None = None
    """For a distribution, [steps, `KNOTS`]. These four are left out when a run is read back for its scores."""
    graph_fault: str = ""
    """Why its pack had to go without a CUDA graph."""


def build(run: RunSpec, n_inputs: int, seed: int) -> nn.Module:
    torch.default_generator.manual_seed(seed)
    return run.model.function(n_inputs, **run.built_with)


def fit(jobs: list[Job], device: str, between_epochs: Callable[[], None]) -> list[Fit]:
    """The jobs' runs must have one `shape` and their losses one `form`, and their folds must be alike."""
    recipe = jobs[0].run.recipe
    modules = [build(job.run, job.fold.train.inputs.shape[1], job.seed) for job in jobs]
    stack = Stack(modules, device, recipe.stride, jobs[0].run.loss.outputs)
    feed, objective = Feed([job.fold.train for job in jobs], stack.batching, device), Objective(jobs, device)
    epochs = Epochs(jobs, stack.batching)
    optimizer = AdamW(stack.weights, [job.recipe for job in jobs], recipe.epochs * epochs.steps)
    jitter = Jitter(jobs, feed) if recipe.jitter and any(job.fold.train.steady[1] for job in jobs) else None
    second_task = getattr(stack.module, "with_second_task", None)
    average = stack.state.clone() if recipe.ema else stack.state

    labels, own = objective.labels, LossWeights(objective.modules, jobs, recipe.epochs * epochs.steps)

    def step(rows: Tensor) -> tuple[Tensor, ...]:
        output, predicted = stack(*feed.arguments(rows, jitter.at if jitter else None)), stack.predicted_rows(rows)
        losses, count = objective(output, labels, predicted, epochs.most_items)
        loss = second_task(losses.sum(), at(labels.target, predicted)[0]) if second_task else losses.sum()
        gradient, (pull, *of_losses) = stack.gradient(loss, output, *own.trained)
        norm = optimizer.step(gradient)
        own.step(of_losses)
        if recipe.ema:
            # A plain mean at first, so that a short run is not held back by its initial weights.
            average.lerp_(stack.state, (1 / optimizer.taken).clamp(min=1 - recipe.ema))
        pull = pull * count.view(-1, *[1] * (pull.dim() - 1))
        return Taken(output.detach(), pull, losses.detach()[:, None], count[:, None], norm)

    # A user's code may keep a count in Python or read a value from the device, which a graph would freeze.
    replayable = stack.state.is_cuda and len(jobs) > 1 and all(job.run.built_in for job in jobs)
    graph = Replayed(step) if replayable else None
    take: Step = graph or step
    validated = _validation(jobs, stack, objective)
    kept, lowest = average.clone(), torch.full((len(jobs),), torch.inf, device=device)
    waited = torch.zeros_like(lowest)
    history: list[dict[str, Tensor]] = []
    for batches in epochs.on(device, one_shape=stack.state.is_cuda and len(jobs) > 1):
        between_epochs()
        if jitter:
            jitter.draw()
        taken = Taken(*(torch.cat(part, 1) for part in zip(*map(take, batches), strict=True)))
        rows = torch.cat(list(map(stack.predicted_rows, batches)), 1)
        with torch.no_grad():
            prediction = objective.rough_prediction(taken.output, labels, rows)
        epoch = diagnostics.of_epoch(taken, prediction, at(labels.target, rows), objective.scale, optimizer.clip)
        epoch["finite"] = epoch["loss"].isfinite() & stack.state.isfinite().all(1)
        if validated:
            epoch |= validated(average)
            better = epoch["validation_loss"] < lowest
            kept, lowest = average.where(better[:, None], kept), epoch["validation_loss"].where(better, lowest)
            waited = (waited + 1).where(~better, 0)
            if recipe.schedule == "plateau":
                stalled = (waited > 0) & (waited % max(2, recipe.epochs // 20) == 0)
                optimizer.rate[stalled] /= 2
        history.append(epoch)
        if not epoch["finite"].any():
            break

    keep_best = recipe.keep == "best" and validated is not None
    stack.state.copy_(kept if keep_best else average)
    validation = lowest if keep_best else history[-1].get("validation_loss", lowest)
    fits = _fits(jobs, stack, objective, history, validation.tolist())
    return [replace(each, graph_fault=graph.fault) for each in fits] if graph else fits


def _validation(jobs: list[Job], stack: Stack, objective: Objective) -> Callable[[Tensor], dict[str, Tensor]] | None:
    """What gives the errors of a state on the validation data, if there is any."""
    if not (data := [job.fold.validation for job in jobs if job.fold.validation]):
        return None
    feed, labels = Feed(data, stack.batching, stack.device), objective.labels_of(data)
    units = max(len(each.lengths) for each in data)

    @torch.no_grad()
    def errors(state: Tensor) -> dict[str, Tensor]:
        live = stack.state.clone()
        stack.state.copy_(state)
        output = stack.predict(feed)
        stack.state.copy_(live)
        with objective.evaluating():
            measured = diagnostics.errors(objective.rough_prediction(output, labels), labels.target, objective.scale)
            measured["loss"] = objective(output, labels, None, units)[0]
        return {f"validation_{name}": value for name, value in measured.items()}

    return errors


def _health(objective: Objective, index: int, epochs: dict[str, np.ndarray]) -> tuple[float, bool]:
    """A likelihood has no 0 to measure from, so a fit of several outputs is judged by its squared error."""
    fold = objective.jobs[index].fold
    target = objective.labels.target[index, : len(fold.train.target)].cpu().numpy()
    baselines = [each / fold.scale for each in fold.train.baselines.values()]
    if objective.several:
        return against_constant(mse, (epochs["rmse"][-1] / fold.scale) ** 2, target, baselines)
    with torch.no_grad():
        return against_constant(objective.made[index].elementwise, epochs["loss"][-1], target, baselines)


def _fits(
    jobs: list[Job], stack: Stack, objective: Objective, history: list[dict[str, Tensor]], validation: list[float]
) -> list[Fit]:
    by_fit = {name: torch.stack([epoch[name] for epoch in history], 1).cpu().numpy() for name in history[0]}
    finite, tested = by_fit.pop("finite"), [job.fold.test for job in jobs]
    with objective.evaluating():
        predictions = objective.predictions(stack.predict(Feed(tested, stack.batching, stack.device)), tested)
    fits = []
    for index, (job, columns) in enumerate(zip(jobs, predictions, strict=True)):
        weights = stack.named(index) | named(objective.modules.get(index))
        weights["target.centre"] = objective.centre[index].cpu().clone()
        weights["target.spread"] = objective.spread[index].cpu().clone()
        lasted = len(history) if finite[index].all() else finite[index].argmin() + 1
        epochs = {name: values[index, :lasted].astype(np.float64) for name, values in by_fit.items()}
        status, ratio = Status.DIVERGED, np.nan
        if finite[index].all() and np.isfinite(columns).all():
            ratio, collapsed = _health(objective, index, epochs)
            status = Status.COLLAPSED if collapsed else Status.OK
        rate, knots = job.run.recipe.learning_rate, columns[:, 1:] if columns.shape[1] > 1 else None
        fits.append(Fit(status, epochs, rate, ratio, validation[index], weights, columns[:, 0], knots))
    return fits
