import json
import os
import signal
from contextlib import ExitStack

import pytest

from storage.store import Store
from tests.flows.commands import BIN, PATIENCE, SMALL, environment, eventually, rulloss, running, started
from tests.helpers import query

pytestmark = pytest.mark.xdist_group("run")


def test_a_separate_cluster_gives_the_local_results_though_a_worker_is_killed(env, store, plugin, tmp_path, service):
    study = ["run", *SMALL[:2], "--losses", "mse,obedient", *SMALL[4:], "--plugin", plugin.file, "--model", "Straight"]
    local = Store(tmp_path / "local")
    rulloss(environment(local, **service.variables), *study)

    # The workers are told of no store, no plugin file and no Prefect.
    bare = {name: value for name, value in env.items() if not name.startswith(("PREFECT", "RULLOSS"))}
    closed = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        tmp_path / "dask.json",
    ]
    with ExitStack() as stack:
        stack.enter_context(running([BIN / "dask", "scheduler", "--port", "0", *closed], bare, cwd=tmp_path))
        address = json.loads(
            eventually(lambda: (tmp_path / "dask.json").exists() and (tmp_path / "dask.json").read_text())
        )["address"]
        workers = [
            stack.enter_context(
                running([BIN / "dask", "worker", "--no-nanny", "--nthreads", "1", *closed], bare, cwd=tmp_path)
            )
            for _ in range(2)
        ]
        for worker in workers:
            while "Registered to" not in (line := worker.stdout.readline()):
                assert line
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
