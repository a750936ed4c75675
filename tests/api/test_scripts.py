"""The API in a script with no `__main__` guard, among a user's own modules of awkward names."""

import json
import subprocess
import sys

import pytest

from rulloss.storage.store import Store
from tests.flows.commands import PATIENCE, environment

SCRIPT = """
import json, os, random, sys
import numpy as np, torch
import rulloss
import flows, storage, tasks

print("the script began")
torch.set_num_threads(3)

def state():
    seeds = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return dict(os.environ), seeds, torch.get_num_threads(), list(sys.path), os.getcwd()

class Net(torch.nn.Linear):
    def __init__(self, n_inputs):
        super().__init__(n_inputs, 1)
    def forward(self, inputs):
        return super().forward(inputs)[..., 0]

def mine(prediction, target):
    open(f"pid-{os.getpid()}", "w").close()
    random.random(), np.random.rand()
    return (prediction - target).abs() ** (POWER * tasks.ONE)

before, counts, options = state(), [], {"workers": 2, "epochs": 30}
for POWER in (2, 2, 1):
    study = rulloss.run(datasets="simulated-fleet", losses=["mse", mine], model=Net, seeds=range(4), **options)
    counts.append(study.results["reused"].sum())
    if len(counts) == 1:
        workers = len([name for name in os.listdir() if name.startswith("pid-")]) - 1
found = [counts, workers, state() == before, "prefect" in sys.modules, [flows.WHOSE, storage.WHOSE, tasks.WHOSE]]
print(json.dumps(found))
"""


@pytest.mark.parametrize("how", [["script.py"], ["-c", SCRIPT]], ids=["file", "python -c"])
def test_own_code_trains_on_every_worker_is_reused_until_redefined_and_leaves_the_caller_alone(tmp_path, how):
    (tmp_path / "flows").mkdir()
    for name in ("tasks.py", "storage.py", "flows/__init__.py"):
        (tmp_path / name).write_text("WHOSE, ONE = 'mine', 1")
    (tmp_path / "script.py").write_text(SCRIPT)
    env = environment(Store(tmp_path / "store"))
    done = subprocess.run(
        [sys.executable, *how], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (done.returncode, done.stderr, done.stdout.count("the script began")) == (0, "", 1)
    assert json.loads(done.stdout.splitlines()[-1]) == [[0, 8, 4], 2, True, False, ["mine"] * 3]
    assert not (tmp_path / "store" / "prefect").exists()
