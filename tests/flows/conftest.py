import pytest

from rulloss.storage.store import Store
from tests.flows.commands import environment, served

PLUGIN = """
import os
import time
from pathlib import Path

import torch

import rulloss


@rulloss.model
class Straight(torch.nn.Module):
    def __init__(self, n_inputs):
        super().__init__()
        self.layer = torch.nn.Linear(n_inputs, 1)

    def forward(self, inputs):
        return self.layer(inputs).squeeze(-1)


@rulloss.loss
def cubed(prediction, target):
    return (prediction - target).abs() ** 3


@rulloss.loss
def obedient(prediction, target):
    # On a worker, it says so in a file, and then crawls or crashes for as long as another file tells it to.
    folder = Path(__file__).parent
    if prediction.numel() > 100 and prediction.requires_grad and prediction.dim() == 2:
        (folder / f"training-{os.getpid()}").touch()
        if (folder / "crash").exists():
            raise RuntimeError("told to crash")
        if fault := os.environ.get("FAULT"):
            raise RuntimeError(fault)
        if (folder / "corrupt").exists():
            # Like a real one, the error stays with the first process that meets it.
            (folder / "corrupt").write_text((folder / "corrupt").read_text() or str(os.getpid()))
            if (folder / "corrupt").read_text() == str(os.getpid()):
                raise RuntimeError("CUDA error: an illegal memory access was encountered")
        if (folder / "crawl").exists():
            time.sleep(0.2)
    return (prediction - target).square()
"""


class Plugin:
    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.file = folder, folder / "mine.py"
        self.file.write_text(PLUGIN)

    def tell(self, what=None):
        for file in self.folder.glob("[ct][or]*"):
            file.unlink()
        if what:
            (self.folder / what).touch()

    def trainers(self):
        return [int(file.name.partition("-")[2]) for file in self.folder.glob("training-*")]


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path / "plugin")


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """It is started in a folder whose own tasks.py would break a careless import."""
    folder = tmp_path_factory.mktemp("my service")
    (folder / "tasks.py").write_text("raise SystemExit('the wrong tasks')")
    plugin = Plugin(folder / "plugin")
    with served(Store(folder / "store"), "--plugin", "plugin/mine.py", "--workers", "1", cwd=folder) as service:
        service.plugin = plugin
        yield service
        output = service.stop()
        assert (service.process.returncode, "the wrong tasks" in output) == (0, False), output


@pytest.fixture
def env(service, store):
    """A store of the test's own, on the shared Prefect server, which saves starting one."""
    return environment(store, **service.variables)
