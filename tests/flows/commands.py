"""Running the real command, in real processes."""

import base64
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

BIN = Path(sys.executable).parent
SMALL = ["--datasets", "simulated-fleet", "--losses", "mse,mae", "--seeds", "0-2", "--epochs", "3"]
PATIENCE = 240


def environment(store, **more):
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PREFECT", "RULLOSS", "DASK", "PYTHONPATH"))
    }
    return inherited | {"RULLOSS_STORE": str(store.root), "RULLOSS_OFFLINE": "1", "CUDA_VISIBLE_DEVICES": ""} | more


@contextmanager
def running(command, env, **options):
    """Whatever a test leaves of the process and its children is killed."""
    command = list(map(str, command))
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True, **options
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for each in [*family(process), process]:
                    each.kill()


def started(env, *arguments, **options):
    return running([BIN / "rulloss", *arguments], env, **options)


def rulloss(env, *arguments, status=0, **options):
    with started(env, *arguments, **options) as process:
        output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == status, output
    assert "Traceback" not in output, output
    return output


def eventually(condition):
    """The patience is only there so that a broken build ends."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return value


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


def all_gone(processes):
    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return eventually(lambda: all(map(gone, processes)))


def listening(processes):
    return {each.laddr for process in processes for each in process.net_connections() if each.status == "LISTEN"}


class Service:
    """A running `rulloss serve`, and its API."""

    def __init__(self, process, store):
        self.process, self.store = process, store
        lines = [process.stdout.readline() for _ in range(4)]
        assert lines[0].startswith("Prefect UI:"), "".join(lines) + process.stdout.read()
        self.address, self.password = lines[0].split()[-1], lines[1].split()[-1]
        self.headers = {"Authorization": "Basic " + base64.b64encode(self.password.encode()).decode()}

    @property
    def variables(self):
        return {"PREFECT_API_URL": f"{self.address}/api", "PREFECT_API_AUTH_STRING": self.password}

    def call(self, path, body=None, method="POST"):
        response = httpx.request(
            method, f"{self.address}/api/{path}", json=body, headers=self.headers, timeout=60, trust_env=False
        )
        return response.raise_for_status().json() if response.content else None

    def deployment(self, name):
        return self.call(f"deployments/name/{name}", method="GET")

    def start(self, name, /, **parameters):
        return self.call(f"deployments/{self.deployment(name)['id']}/create_flow_run", {"parameters": parameters})["id"]

    def state(self, flow_run):
        return self.call(f"flow_runs/{flow_run}", method="GET")["state_type"]

    def ending(self, flow_run):
        return eventually(
            lambda: (state := self.state(flow_run)) in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") and state
        )

    def of(self, what, flow_run):
        return self.call(f"{what}/filter", {"flow_runs": {"id": {"any_": [flow_run]}}})

    def stop(self, how=signal.SIGTERM):
        children = family(self.process)
        (os.killpg if how == signal.SIGINT else os.kill)(self.process.pid, how)
        output = self.process.communicate(timeout=PATIENCE)[0]
        all_gone(children)
        return output


@contextmanager
def served(store, *arguments, **options):
    cron = [] if "--cron" in arguments else ["--cron", "0 2 29 2 *"]
    with started(environment(store), "serve", "--port", "0", *cron, *arguments, **options) as process:
        yield Service(process, store)
