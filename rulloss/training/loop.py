"""The training loop. It trains a pack of fits, each on its own fold; a single fit is a pack of one."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor, nn

from rulloss.status import Status
from rulloss.training import diagnostics
from rulloss.training.epochs import Epochs
from rulloss.training.feed import Feed, padded
from rulloss.training.graphs import Replayed, Step
from rulloss.training.health import against_constant
from rulloss.training.jitter import Jitter
from rulloss.training.objective import Objective, anchors_of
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
    """These three are left out when a run is read back for its scores."""
    graph_fault: str = ""
    """Why its pack had to go without a CUDA graph."""


def build(run: RunSpec, n_inputs: int, seed: int) -> nn.Module:
    torch.default_generator.manual_seed(seed)
    return run.model.function(n_inputs, **run.model_settings)


def fit(jobs: list[Job], device: str, between_epochs: Callable[[], None]) -> list[Fit]:
    """The jobs' runs must have one `shape`, and their folds too."""
    recipe = jobs[0].run.recipe
    stack = Stack([build(job.run, job.fold.train.inputs.shape[1], job.seed) for job in jobs], device, recipe.stride)
    feed, objective = Feed([job.fold.train for job in jobs], stack.batching, device), Objective(jobs, device)
    epochs = Epochs(jobs, stack.batching)
    optimizer = AdamW(stack.weights, [job.recipe for job in jobs], recipe.epochs * epochs.steps)
    jitter = Jitter(jobs, feed) if recipe.jitter and any(job.fold.train.steady[1] for job in jobs) else None
    second_task = getattr(stack.module, "with_second_task", None)
    average = stack.state.clone() if recipe.ema else stack.state

    def step(rows: Tensor) -> tuple[Tensor, ...]:
        output, predicted = stack(*feed.arguments(rows, jitter.at if jitter else None)), stack.predicted_rows(rows)
        prediction, target = (
            objective.prediction(output, objective.anchor_at(predicted)),
            objective.target_at(predicted),
        )
        loss = objective(prediction, target).sum()
        norm = optimizer.step(stack.gradient(second_task(loss, target[0]) if second_task else loss))
        if recipe.ema:
            # A plain mean at first, so that a short run is not held back by its initial weights.
            average.lerp_(stack.state, (1 / optimizer.taken).clamp(min=1 - recipe.ema))
        return prediction.detach(), target, norm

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
        prediction, target, norms = (torch.cat(part, 1) for part in zip(*map(take, batches), strict=True))
        epoch = diagnostics.of_epoch(objective, prediction, target, norms, optimizer.clip)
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
    feed, anchors = Feed(data, stack.batching, stack.device), anchors_of(data, jobs, stack.device)
    target = padded([own.target / job.fold.scale for job, own in zip(jobs, data, strict=True)], stack.device)

    def errors(state: Tensor) -> dict[str, Tensor]:
        live = stack.state.clone()
        stack.state.copy_(state)
        prediction = objective.prediction(stack.predict(feed), anchors)
        stack.state.copy_(live)
        return {f"validation_{name}": v for name, v in diagnostics.errors(objective, prediction, target).items()}

    return errors


def _fits(
    jobs: list[Job], stack: Stack, objective: Objective, history: list[dict[str, Tensor]], validation: list[float]
) -> list[Fit]:
    by_fit = {name: torch.stack([epoch[name] for epoch in history], 1).cpu().numpy() for name in history[0]}
    finite = by_fit.pop("finite")
    tested = Feed([job.fold.test for job in jobs], stack.batching, stack.device)
    anchors = anchors_of([job.fold.test for job in jobs], jobs, stack.device)
    predictions = objective.prediction(stack.predict(tested), anchors).cpu().numpy()
    targets = objective.targets.cpu().numpy()
    fits = []
    for index, job in enumerate(jobs):
        train, scale = job.fold.train, job.fold.scale
        prediction = predictions[index, : len(job.fold.test.target)].astype(np.float64) * scale
        lasted = len(history) if finite[index].all() else finite[index].argmin() + 1
        epochs = {name: values[index, :lasted].astype(np.float64) for name, values in by_fit.items()}
        status, ratio = Status.DIVERGED, np.nan
        if finite[index].all() and np.isfinite(prediction).all():
            target, baselines = targets[index, : len(train.target)], [each / scale for each in train.baselines.values()]
            ratio, collapsed = against_constant(job.run.loss.bound(scale, scale), epochs["loss"][-1], target, baselines)
            status = Status.COLLAPSED if collapsed else Status.OK
        weights = stack.named(index) | {"target.centre": objective.centre[index].cpu().clone()}
        weights["target.spread"] = objective.spread[index].cpu().clone()
        fits.append(Fit(status, epochs, job.run.recipe.learning_rate, ratio, validation[index], weights, prediction))
    return fits
