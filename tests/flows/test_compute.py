"""Choosing the device."""

import pytest
import torch

import rulloss
from rulloss.engine import gpus
from rulloss.engine.order import Order
from rulloss.errors import UserError
from rulloss.storage.sources import Places
from rulloss.study.definition import Study
from rulloss.tasks.compute import Compute, resolved
from tests.cuda_emulation import emulated_gpu
from tests.flows.commands import SMALL
from tests.helpers import printed

OLD_DRIVER, FULL, FREE = "The NVIDIA driver on your system is too old", str(2**20), str(2**35)


@pytest.fixture
def machine(monkeypatch):
    """Give it what the probe of each GPU answers."""

    def with_gpus(*answers):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(answers))
        monkeypatch.setattr(gpus, "_in_a_child", answers.__getitem__)

    return with_gpus


def test_auto_takes_the_cpu_and_says_why_when_no_gpu_is_usable(machine, store, capsys):
    machine(OLD_DRIVER, FULL)
    output = printed(capsys, store, "run", *SMALL, "--dry-run", "--workers", "2").out
    assert f"Training on the CPU. GPU 0 can't be used: {OLD_DRIVER}. GPU 1 can't be used: it has only 1 MiB" in output
    assert "on 2 cpu workers" in output
    with pytest.raises(UserError, match=OLD_DRIVER):
        resolved(Compute("cuda"))


def test_only_usable_gpus_get_a_worker(machine):
    machine(FULL, FREE, OLD_DRIVER, FREE)
    compute = resolved(Compute())
    assert (compute.device, compute.workers, compute.gpus, compute.free_bytes) == ("cuda", 2, [1, 3], 2**35)
    assert resolved(Compute("cpu")).notes == []


def test_an_order_tries_a_users_loss_on_the_gpu(machine, store):
    @rulloss.loss
    def stranded(prediction, target):
        return (prediction - target).square() * torch.ones(target.shape)

    machine(FREE)
    study = Study(name="s", datasets=["simulated-fleet"], losses=["stranded"])
    with emulated_gpu(), pytest.raises(UserError, match="stranded works on the CPU, but"):
        Order(study, store, Places(), Compute(), reuse=True, may_simulate=False)
