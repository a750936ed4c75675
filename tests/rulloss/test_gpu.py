"""The CUDA path, under emulation everywhere and on a real GPU where there is one."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

import rulloss
from rulloss.data import simulation
from rulloss.data.sequences import Sequences
from rulloss.engine import gpus
from rulloss.errors import UserError
from rulloss.losses.loss import LOSSES
from rulloss.study.packs import Room, packs_of
from rulloss.study.rehearsal import rehearsals_of, rehearse
from rulloss.training import loop
from rulloss.training.feed import Feed
from rulloss.training.graphs import Replayed
from rulloss.training.optimizer import AdamW
from rulloss.training.stack import Stack
from tests.cuda_emulation import Graph, emulated_gpu
from tests.helpers import plan_of, results_of, small_fleet

REAL = pytest.param(
    nullcontext, id="real", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
)
on_either_gpu = pytest.mark.parametrize("gpu", [pytest.param(emulated_gpu, id="emulated"), REAL])


def fits(plan, device):
    return [replace(result.fits[0], prediction=result.prediction) for result in results_of(plan.runs, device)]


def eager(plan):
    """Padded as for a graph, which changes the rounding, but without one."""
    with emulated_gpu(), mock.patch.object(loop, "Replayed", lambda _: None):
        return fits(plan, "cuda")


def same(one, other):
    return np.array_equal([fit.prediction for fit in one], [fit.prediction for fit in other])


@pytest.fixture
def pack():
    return plan_of(small_fleet(), losses=["mse", "huber"], seeds="0-1", settings={"epochs": 4, "blocks": 2})


@pytest.mark.parametrize("kind", ["fleet", "series"])
def test_a_replayed_pack_of_every_built_in_loss_gives_the_bits_of_eager_training(kind):
    dataset = small_fleet() if kind == "fleet" else simulation.series("wind", 0.5, hours=1000)
    settings = {"epochs": 4, "blocks": 2, "ema": 0.9, "schedule": "plateau", "outliers": 0.1}
    plan = plan_of(dataset, losses=list(LOSSES), settings=settings)
    with emulated_gpu():
        replayed = fits(plan, "cuda")
    assert Graph.replays > 3
    assert {fit.graph_fault for fit in replayed} == {""}
    assert same(replayed, eager(plan))
    for fit, expected in zip(replayed, fits(plan, "cpu"), strict=True):
        assert fit.prediction == pytest.approx(expected.prediction, abs=0.05)


@pytest.mark.parametrize("model", ["causal", "lstm", "amnl"])
def test_each_built_in_model_keeps_its_tensors_on_one_device(model):
    settings = {"model": model, "epochs": 1, "windows_per_epoch": 128}
    plan = plan_of(small_fleet(units=5), settings=settings | ({"width": 4} if model == "lstm" else {}))
    with emulated_gpu():
        [fit] = fits(plan, "cuda")
    assert fit.prediction == pytest.approx(fits(plan, "cpu")[0].prediction, abs=1e-3)


def with_a_count_in_python(real):
    def step(self, gradient):
        self.count = getattr(self, "count", 0) + 1
        return real(self, gradient + 0.1 * self.count)

    return step


def with_a_rebound_tensor(real):
    def step(self, gradient):
        self.mean = self.mean.clone()
        return real(self, gradient)

    return step


@pytest.mark.parametrize("planted", [with_a_count_in_python, with_a_rebound_tensor])
def test_the_emulated_graph_shows_up_a_step_that_cannot_be_replayed(pack, planted, monkeypatch):
    monkeypatch.setattr(AdamW, "step", planted(AdamW.step))
    with emulated_gpu():
        replayed = fits(pack, "cuda")
    assert not same(replayed, eager(pack))


@on_either_gpu
def test_a_pack_whose_capture_fails_goes_on_as_a_pack_and_says_why(pack, gpu, monkeypatch):
    real = AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda self, gradient: real(self, gradient + 0 * gradient.sum().item()))
    with gpu():
        uncaptured = fits(pack, "cuda")
    for fit, expected in zip(uncaptured, fits(pack, "cpu"), strict=True):
        assert "captur" in fit.graph_fault
        assert fit.prediction == pytest.approx(expected.prediction, abs=0.05)


def test_the_emulated_device_shows_up_a_tensor_left_on_the_cpu(pack, monkeypatch):
    real = AdamW.step
    monkeypatch.setattr(AdamW, "step", lambda self, gradient: real(self, gradient + torch.zeros(gradient.shape)))
    with emulated_gpu(), pytest.raises(RuntimeError, match="same device"):
        fits(pack, "cuda")


def test_running_out_of_memory_in_a_capture_is_left_to_the_halving_of_the_pack():
    def step(rows):
        if Graph.capturing:
            raise torch.OutOfMemoryError
        return (rows,)

    with emulated_gpu(), pytest.raises(torch.OutOfMemoryError):
        list(map(Replayed(step), torch.zeros(5, 1)))


def test_a_users_losses_get_a_pack_of_their_own_so_that_the_others_keep_their_graph():
    @rulloss.loss
    def mine(prediction, target):
        return (prediction - target).abs()

    plan = plan_of(small_fleet(), losses=["mse", "mine", "huber"], seeds="0-1")
    packs = packs_of(plan.runs, Room("cuda", 1, 2**34))
    assert sorted([each.run.loss.label for each in pack.runs] for pack in packs) == [
        ["huber", "huber", "mse", "mse"],
        ["mine", "mine"],
    ]


def with_a_table(prediction, target):
    return (prediction - target).square() * torch.tensor([1.0, 2.0])[(target > 50).long()]


def through_numpy(prediction, target):
    return (prediction - target).square() * torch.as_tensor(np.sqrt(1 + target.numpy()), device=target.device)


def with_ones(prediction, target):
    return torch.maximum((prediction - target).abs(), torch.ones(target.shape))


def sound(prediction, target):
    return torch.maximum((prediction - target).abs(), torch.ones(target.shape, device=target.device))


@on_either_gpu
@pytest.mark.parametrize("function", [with_a_table, through_numpy, with_ones])
def test_a_loss_that_works_only_on_the_cpu_is_refused_before_training(function, gpu):
    plan = plan_of(small_fleet(), losses=[rulloss.loss(sound).__name__, rulloss.loss(function).__name__])
    with gpu(), pytest.raises(UserError, match=f"The loss {function.__name__} works on the CPU, but .* --device cpu"):
        rehearse(rehearsals_of(plan))


class Plain(nn.Linear):
    def __init__(self, n_inputs):
        super().__init__(n_inputs, 1)

    def forward(self, inputs):
        return super().forward(inputs)[..., 0]


class Unregistered(Plain):
    def forward(self, inputs):
        return super().forward(inputs * torch.ones(inputs.shape[-1]))


class Branching(Plain):
    def forward(self, inputs):
        return super().forward(inputs if inputs.isfinite().all() else inputs.nan_to_num())


@on_either_gpu
def test_a_model_is_tried_on_the_device_and_under_vmap(gpu):
    def plan_for(model):
        return plan_of(small_fleet(), seeds="0-2", settings={"model": rulloss.model(model, stackable=True).__name__})

    plain, branching, unregistered = map(plan_for, (Plain, Branching, Unregistered))
    with gpu():
        assert rehearse(rehearsals_of(plain)) == {}
        unstackable = rehearse(rehearsals_of(branching))
        with pytest.raises(UserError, match="The model Unregistered works on the CPU, but"):
            rehearse(rehearsals_of(unregistered))
    assert "trains run by run, since under vmap" in unstackable["Branching"]
    assert [len(pack.runs) for pack in packs_of(branching.runs, Room("cuda", 1, 2**34, "cpu", unstackable))] == [
        1,
        1,
        1,
    ]


class Recurrent(nn.LSTM):
    def forward(self, inputs):
        return super().forward(inputs)[0][..., 0]


@on_either_gpu
def test_a_recurrent_model_reads_a_history_longer_than_cudnn_takes(gpu):
    steps = 66_000
    data = Sequences(
        np.random.default_rng(0).normal(size=(steps, 1)).astype(np.float32), np.zeros(steps), np.array([steps])
    )
    stack = Stack([module := Recurrent(1, 2, batch_first=True)], "cpu")
    expected = stack.predict(Feed([data], stack.batching, "cpu"))
    with gpu():
        got = Stack([module], "cuda").predict(Feed([data], stack.batching, "cuda")).cpu()
    assert torch.allclose(got, expected, atol=1e-3)


def test_the_probe_runs_a_real_kernel_in_a_child(monkeypatch):
    """torch counts a GPU that it can't use, as under a driver that is too old."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    [gpu] = gpus.probed_gpus()
    assert "CUDA" in gpu.fault or "NVIDIA" in gpu.fault
    assert gpus.kernel_fault("cpu") == ""
