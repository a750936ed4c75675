"""Choosing the device."""

import pytest
import torch

import rulloss
from rulloss.engine import gpus
from rulloss.engine.order import Order
from rulloss.errors import UserError
from rulloss.storage.sources.source import Places
from rulloss.study.definition import Study
from rulloss.tasks.machines import DaskMachines
from tests.cuda_emulation import emulated_gpu
from tests.flows.commands import SMALL
from tests.helpers import plan_of, printed, small_fleet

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
        DaskMachines("cuda").device()


def test_only_usable_gpus_get_a_worker(machine):
    machine(FULL, FREE, OLD_DRIVER, FREE)
    machines = DaskMachines()
    assert machines.device() == "cuda"
    room, [note] = machines.room_for(plan_of(small_fleet()))
    assert (room.workers, room.free_bytes, [gpu.index for gpu in machines.usable]) == (2, 2**35, [1, 3])
    assert note.startswith("GPU 0 can't be used")
    assert DaskMachines("cpu").device() == "cpu"


def test_an_order_tries_a_users_loss_on_the_gpu(machine, store):
    @rulloss.loss
    def stranded(prediction, target):
        return (prediction - target).square() * torch.ones(target.shape)

    machine(FREE)
    study = Study(name="s", datasets=["simulated-fleet"], losses=["stranded"])
    with emulated_gpu(), pytest.raises(UserError, match="stranded works on the CPU, but"):
        Order(study, store, Places(), DaskMachines())
