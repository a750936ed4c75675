"""Each fit of a pack under its own loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from rulloss.data.sequences import Sequences
from rulloss.losses.loss import Made
from rulloss.losses.readout import read, rough_point, scaling_of
from rulloss.training.feed import padded
from rulloss.training.labels import Labels, anchor_of, anchors_of, at, bounds_of, scaled, with_outliers
from rulloss.training.recipe import Job


def _made(job: Job, spread: float) -> Made:
    loss, scale = job.run.loss, job.fold.scale
    with torch.random.fork_rng(devices=[], enabled=loss.definition.is_module):
        if loss.definition.is_module:
            torch.default_generator.manual_seed(job.seed)
        return loss.made(scale, scale if loss.outputs == 1 else scale * spread)


class Objective:
    """All of it is in scaled units: the target over its fold's scale. The losses must have one `form`."""

    def __init__(self, jobs: list[Job], device: str) -> None:
        self.jobs, self.device, first = jobs, device, jobs[0].run.loss
        self.several, self._per_unit = first.outputs > 1, first.definition.per_unit
        trained = [job.fold.train for job in jobs]
        targets = [with_outliers(scaled(job.fold.train.target, job), job.run.recipe, job.seed) for job in jobs]
        by_fit = [
            [*scaling_of(job.run.loss, own - anchor_of(job.fold.train, job)), job.fold.scale]
            for job, own in zip(jobs, targets, strict=True)
        ]
        centre, spread, self.scale = torch.as_tensor(np.array(by_fit, np.float32).T.copy(), device=device)
        self.centre, self.spread = centre[:, None], spread[:, None]
        self._neutral = torch.full_like(self.centre, 0.5) if self.several else self.centre

        def shares(fit: int) -> object:
            loss = jobs[fit].run.loss
            if loss.definition.is_module or (self.several and not loss.definition.built_in):
                return fit
            # The built-in distributions have no parameter in the target's unit.
            return loss.label if self.several else (loss.label, jobs[fit].fold.scale)

        groups = [list(same) for _, same in groupby(range(len(jobs)), shares)]
        self._groups = [
            (_made(jobs[fits[0]], float(by_fit[fits[0]][1])), slice(fits[0], fits[-1] + 1)) for fits in groups
        ]
        self.made = [made for (made, _), fits in zip(self._groups, groups, strict=True) for _ in fits]
        self.modules = {fit: made.module.to(device) for fit, made in enumerate(self.made) if made.module is not None}
        self.labels = self.labels_of(trained, targets)

    def labels_of(self, by_fit: list[Sequences], targets: list[np.ndarray] | None = None) -> Labels:
        """Without the training `targets`, for validation."""
        jobs, stride, training = self.jobs, self.jobs[0].run.recipe.stride, targets is not None
        targets = targets or [scaled(data.target, job) for data, job in zip(by_fit, jobs, strict=True)]
        target = given = padded(targets, self.device)
        anchor, censored, place = anchors_of(by_fit, jobs, self.device), None, None
        if jobs[0].run.loss.definition.takes_censored and any(job.fold.cap for job in jobs):
            bounds, flags = zip(*map(bounds_of, by_fit, targets, jobs), strict=True)
            given, censored = padded(bounds, self.device), padded(flags, self.device) == 1
        if self.several:
            given = (given - self._origin(anchor)) / self.spread
        if self._per_unit:
            # Validation has every step at once, and the loss is to see steps a stride apart.
            places = [np.where(training | (e.position % stride == 0), e.position // stride, -1) for e in by_fit]
            place = padded(places, self.device).nan_to_num_(-1).long()
        return Labels(target, given, anchor, censored, place, -(-max(e.lengths.max() for e in by_fit) // stride))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """So that a loss which keeps running statistics learns nothing from other data."""
        for module in self.modules.values():
            module.eval()
        yield
        for module in self.modules.values():
            module.train()

    def _origin(self, anchor: Tensor | None) -> Tensor:
        return self.centre if anchor is None else self.centre + anchor

    def _scaled(self, standard: Tensor, labels: Labels, rows: Tensor | None) -> Tensor:
        anchor = None if labels.anchor is None else at(labels.anchor, rows)
        return torch.addcmul(self._origin(anchor), standard, self.spread)

    def rough_prediction(self, output: Tensor, labels: Labels, rows: Tensor | None = None) -> Tensor:
        """For following the training."""
        if not self.several:
            return self._scaled(output, labels, rows)
        points = [rough_point(made, output[fits]) for made, fits in self._groups]
        prediction, cap = self._scaled(torch.cat(points), labels, rows), self.jobs[0].fold.cap
        return prediction if cap is None else prediction.clamp_(0, cap / self.jobs[0].fold.scale)

    def predictions(self, output: Tensor, by_fit: list[Sequences]) -> list[np.ndarray]:
        """As `read` gives them, in the target's unit. Without an anchor, a series' are of its change."""
        origins, found = self._origin(anchors_of(by_fit, self.jobs, self.device)), []
        for fit, (job, data) in enumerate(zip(self.jobs, by_fit, strict=True)):
            steps, made, fold = len(data.target), self.made[fit] if self.several else None, job.fold
            own = read(
                made, output[fit, :steps], origins[fit, :steps], self.spread[fit], fold.cap and fold.cap / fold.scale
            )
            found.append(own.cpu().numpy().astype(np.float64) * fold.scale)
        return found

    def _of_steps(self, prediction: Tensor, *others: Tensor | None) -> Tensor:
        if len(self._groups) == 1:
            return self._call(self._groups[0][0], prediction, *others)
        own = prediction.split([fits.stop - fits.start for _, fits in self._groups])
        parts = (
            self._call(made, part, *(each if each is None else each[fits] for each in others))
            for (made, fits), part in zip(self._groups, own, strict=True)
        )
        return torch.cat(list(parts))

    def _call(self, made: Made, prediction: Tensor, *others: Tensor | None) -> Tensor:
        """The others are the target, the mask and which steps are censored."""
        if not self._per_unit:
            return made(prediction, *others)  # type: ignore[arg-type]
        flat = (each if each is None else each.flatten(0, 1) for each in (prediction, *others))
        return made(*flat).view(prediction.shape[:3])  # type: ignore[arg-type]

    def __call__(self, output: Tensor, labels: Labels, rows: Tensor | None, units: int) -> tuple[Tensor, Tensor]:
        """Each fit's mean loss over the steps that have a label, and their number. They are of `units` or fewer."""
        prediction = output if self.several else self._scaled(output, labels, rows)
        target, censored = at(labels.given, rows), None if labels.censored is None else at(labels.censored, rows)
        if labels.place is not None:
            steps = _by_unit(at(labels.place, rows), units, labels.longest)
            prediction, target = _gathered(prediction, steps), _gathered(target, steps).where(steps >= 0, torch.nan)
            censored = None if censored is None else _gathered(censored, steps)
        labelled = ~target.isnan()
        neutral = self._neutral[..., None] if self._per_unit else self._neutral
        # Both are replaced before the loss, since a masked overflow would still turn the gradient into NaN.
        prediction = prediction.where(labelled[..., None], 0) if self.several else prediction.where(labelled, neutral)
        each = self._of_steps(prediction, target.where(labelled, neutral), labelled, censored)
        # With a stride, a batch of a sparse series may meet no label.
        count = labelled.flatten(1).sum(1).clamp(min=1)
        return each.where(labelled, 0).flatten(1).sum(1) / count, count


def _by_unit(place: Tensor, units: int, longest: int) -> Tensor:
    """[fits, units, steps]: which of the steps that lie end to end belongs there, or −1."""
    slot = (((place == 0).cumsum(1) - 1) * longest + place).where(place >= 0, units * longest)
    steps = torch.arange(place.shape[1], device=place.device).expand_as(place)
    return (
        place.new_full((len(place), units * longest + 1), -1).scatter_(1, slot, steps)[:, :-1].unflatten(1, (units, -1))
    )


def _gathered(values: Tensor, steps: Tensor) -> Tensor:
    index = steps.clamp(min=0).flatten(1)
    index = index if values.dim() == 2 else index[..., None].expand(-1, -1, values.shape[2])
    return values.gather(1, index).unflatten(1, steps.shape[1:])
