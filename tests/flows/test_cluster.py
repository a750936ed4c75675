import json
import os
import signal
from contextlib import ExitStack, contextmanager

import pytest
from distributed import Client

from rulloss.storage.store import Store
from tests.flows.commands import BIN, PATIENCE, SMALL, environment, eventually, rulloss, running, started
from tests.helpers import query

pytestmark = pytest.mark.xdist_group("run")


@contextmanager
def standing_cluster(env, folder, *workers):
    """Its address and its workers' processes, each with further variables. They know no store, plugin or Prefect."""
    bare = {name: value for name, value in env.items() if not name.startswith(("PREFECT", "RULLOSS"))}
    file = folder / "dask.json"
    closed = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    with ExitStack() as stack:
        stack.enter_context(running([BIN / "dask", "scheduler", "--port", "0", *closed], bare, cwd=folder))
        address = json.loads(eventually(lambda: file.exists() and file.read_text()))["address"]
        command = [BIN / "dask", "worker", "--no-nanny", "--nthreads", "1", *closed]
        processes = [stack.enter_context(running(command, bare | own, cwd=folder)) for own in workers]
        for worker in processes:
            while "Registered to" not in (line := worker.stdout.readline()):
                assert line
        yield address, processes


def test_a_separate_cluster_gives_the_local_results_though_a_worker_is_killed(env, store, plugin, tmp_path, service):
    study = ["run", *SMALL[:2], "--losses", "mse,obedient", *SMALL[4:], "--plugin", plugin.file, "--model", "Straight"]
    local = Store(tmp_path / "local")
    rulloss(environment(local, **service.variables), *study)
    with standing_cluster(env, tmp_path, {}, {}) as (address, workers):
        plugin.tell("crawl")
        with started(env, *study, "--scheduler", address) as process:
            victim = eventually(plugin.trainers)[0]
            assert victim in [worker.pid for worker in workers]
            os.kill(victim, signal.SIGKILL)
            plugin.tell()
            output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0, output
    assert query(store, "FROM trajectories ORDER BY ALL") == query(local, "FROM trajectories ORDER BY ALL")
    assert query(store, "SELECT trained, failed FROM studies") == [(6, 0)]


def obedient(plugin, seeds):
    return ["run", *SMALL[:2], "--losses", "obedient", "--seeds", seeds, *SMALL[6:], "--plugin", plugin.file]


def test_broken_workers_cost_no_run(env, store, plugin, tmp_path):
    workers = {"FAULT": "this one is broken"}, {"FAULT": "CUDA error: unspecified launch failure"}, {}
    with standing_cluster(env, tmp_path, *workers) as (address, _):
        output = rulloss(env, *obedient(plugin, "0-11"), "--scheduler", address)
    assert query(store, "SELECT trained, failed FROM studies") == [(12, 0)]
    assert "failed runs that another worker finished (RuntimeError: this one is broken)" in output
    assert "could not be restarted after a CUDA error" in output


def test_a_worker_is_restarted_after_a_cuda_error(env, store, plugin):
    plugin.tell("corrupt")
    rulloss(env, *obedient(plugin, "0-2"), "--workers", "1")
    assert (query(store, "SELECT trained, failed FROM studies"), len(plugin.trainers())) == ([(3, 0)], 2)


def test_the_datasets_of_a_killed_study_leave_a_standing_cluster(env, plugin, tmp_path):
    plugin.tell("crawl")
    with standing_cluster(env, tmp_path, {}) as (address, _), Client(address, set_as_default=False) as client:

        def held():
            names = client.run_on_scheduler(
                lambda dask_scheduler: [*dask_scheduler.worker_plugins, *dask_scheduler.plugins]
            )
            [on_worker] = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
            return [name for name in (*names, *on_worker) if name.startswith("rulloss")]

        with started(env, *obedient(plugin, "0-2"), "--scheduler", address) as process:
            eventually(plugin.trainers)
            assert held()
            process.kill()
        eventually(lambda: not held())
