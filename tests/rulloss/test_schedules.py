"""The learning rate, the running average and the epoch that is kept."""

import math

import numpy as np
import pytest
import torch

from rulloss.training import loop
from rulloss.training.optimizer import AdamW, rate_factors
from rulloss.training.recipe import Recipe
from tests.helpers import plan_of, result_of, small_fleet


def test_the_rate_warms_up_in_a_line_and_then_falls_by_a_cosine_or_stays():
    # Ten steps stand at 5, 15, ... 95% of the way, and the warm-up ends at 20%.
    cosine = [(1 + math.cos(math.pi * share / 80)) / 2 for share in (5, 15, 25, 35, 45, 55, 65, 75)]
    assert rate_factors(Recipe(warmup=0.2), 10) == pytest.approx([0.25, 0.75, *cosine])
    assert rate_factors(Recipe(warmup=0.2, schedule="constant"), 10) == pytest.approx([0.25, 0.75, *[1] * 8])
    assert rate_factors(Recipe(warmup=0, schedule="plateau"), 4) == pytest.approx([1] * 4)


@pytest.fixture
def watched(monkeypatch):
    """Trains with one step to an epoch. Returns the weights kept, and the weights and the peak rate of each step."""

    def train(validation_losses=(), **settings):
        weights, rates, losses, real = [], [], iter(validation_losses), AdamW.step

        def step(self, gradient):
            norm = real(self, gradient)
            weights.append(self.weights[0].clone())
            rates.append(self.rate.item())
            return norm

        def validated(_):
            return {"validation_loss": torch.tensor([next(losses) * 1.0])}

        monkeypatch.setattr(AdamW, "step", step)
        if validation_losses:
            monkeypatch.setattr(loop, "_validation", lambda *_: validated)
        [fit] = result_of(plan_of(small_fleet(units=8), settings={"blocks": 1, "folds": 1} | settings).runs[0]).fits
        kept = torch.cat([value.flatten() for name, value in fit.weights.items() if not name.startswith("target.")])
        return kept, weights, rates

    return train


def test_on_a_plateau_the_rate_halves_after_every_two_epochs_without_a_new_best(watched):
    *_, rates = watched([9, 8, 8, 9, 9, 9, 7, 8, 6, 6], epochs=10, schedule="plateau", learning_rate=0.016)
    assert np.array(rates) * 1000 == pytest.approx([16, 16, 16, 16, 8, 8, 4, 4, 4, 4])


def test_the_running_average_is_a_plain_mean_at_first_and_then_decays(watched):
    kept, weights, _ = watched(epochs=6, ema=0.75)
    mean_of_four = sum(weights[:4]) / 4
    assert torch.allclose(kept, 0.75**2 * mean_of_four + 0.75 * 0.25 * weights[4] + 0.25 * weights[5], atol=1e-6)


@pytest.mark.parametrize(("keep", "epoch"), [("best", 2), ("last", 4)])
def test_keep_restores_the_weights_of_that_epoch(watched, keep, epoch):
    kept, weights, _ = watched([5, 4, 1, 3, 2], epochs=5, keep=keep, holdout=0.2)
    assert [torch.equal(kept, each) for each in weights] == [index == epoch for index in range(5)]
