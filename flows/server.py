"""Reaching a Prefect server: the one named, the one that `serve` left, or a new one.

Prefect reads its settings on import, so nothing here imports it, and it is imported only inside `connected`.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import httpx

from rulloss.errors import UserError
from rulloss.storage.store import Store, is_held, locked

START_SECONDS = 180
_FORCED = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ALLOW_EPHEMERAL_MODE": "false",
    "PREFECT_RESULTS_PERSIST_BY_DEFAULT": "false",
}
_DEFAULTS = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_RUNNER_POLL_FREQUENCY": "2",
}
_SERVER = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "http://127.0.0.1",
    "PREFECT_SERVER_DATABASE_TIMEOUT": "60",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "20",
    "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "3",
}


@dataclass(frozen=True)
class Server:
    api: str
    ours: bool
    wait: Callable[[], None]
    """Returns once it answers. A new server takes some seconds, which the caller can use."""


def _auth_string(store: Store) -> str:
    file = store.prefect / "password"
    with locked(store.locks / "password"):
        if not file.exists():
            with store.writing(file) as draft:
                draft.touch(0o600)
                draft.write_text(f"rulloss:{secrets.token_urlsafe(18)}")
    return file.read_text().strip()


def serving(store: Store) -> bool:
    """Whether `serve` is alive on this store. Its address alone won't do: the port may be someone else's by now."""
    return is_held(store.locks / "serve")


def _status(api: str) -> int | None:
    user, _, password = os.environ.get("PREFECT_API_AUTH_STRING", "").partition(":")
    try:
        return httpx.post(f"{api}/flows/count", auth=(user, password), timeout=10).status_code
    except (httpx.HTTPError, httpx.InvalidURL):
        return None


@contextmanager
def _own_server(store: Store, port: int, with_ui: bool) -> Iterator[Server]:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise UserError(f"Port {port} can't be used ({error}). Choose another with --port.") from None
    api, log = f"http://127.0.0.1:{listener.getsockname()[1]}/api", store.prefect / "server.log"
    settings = _SERVER | {
        "PREFECT_API_URL": api,
        "PREFECT_SERVER_API_AUTH_STRING": os.environ["PREFECT_API_AUTH_STRING"],
        # Relative to the server's folder, since a % or ? in the store's path would mean something else in an address.
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": "sqlite+aiosqlite:///prefect.db",
        "PREFECT_SERVER_UI_ENABLED": str(with_ui),
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(store.prefect / "ui"),
        # Only the UI's automations need Prefect's block types, and only `serve` has a schedule.
        "PREFECT_API_BLOCKS_REGISTER_ON_START": str(with_ui),
        "PREFECT_SERVER_SERVICES_SCHEDULER_ENABLED": str(with_ui),
    }
    command = [
        sys.executable,
        "-P",
        "-m",
        "rulloss.flows.server_process",
        str(listener.fileno()),
        str(store.locks / "migration"),
    ]
    with listener, log.open("w" if with_ui or not serving(store) else "a") as output:
        # In a session of its own, so that Ctrl-C leaves it alive to record how the flow ended.
        child = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=os.environ | settings,
            pass_fds=[listener.fileno()],
            start_new_session=True,
            cwd=store.prefect,
        )

    def wait() -> None:
        deadline = time.monotonic() + START_SECONDS
        while _status(api) != 200:
            if child.poll() is not None or time.monotonic() > deadline:
                raise OSError(f"The Prefect server did not start; see {log}")
            time.sleep(0.05)

    with child:
        yield Server(api, True, wait)


def _settle_proxies() -> None:
    """Prefect's client sets up every proxy that the environment names, even if it only calls loopback."""
    # A proxy would be sent the password, and could not reach this machine's loopback anyway.
    bypassed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = "*" if bypassed == "*" else ",".join(filter(None, [bypassed, "127.0.0.1,localhost"]))
    for name, address in os.environ.items():
        if name.lower() in ("all_proxy", "http_proxy", "https_proxy"):
            # GNOME's spelling.
            os.environ[name] = address.replace("socks://", "socks5://")
    try:
        httpx.Client(verify=False).close()
    except (ValueError, httpx.InvalidURL):
        raise UserError(
            "Prefect can't use the proxy that ALL_PROXY, HTTP_PROXY or HTTPS_PROXY names. Give one of the kinds http, "
            "https or socks5, or unset it."
        ) from None


@contextmanager
def connected(store: Store, port: int | None = None) -> Iterator[Server]:
    """With a port, a new server is for `serve`: it has the UI, and leaves its address for `run`."""
    store.prefect.mkdir(exist_ok=True)
    store.prefect.chmod(0o700)
    os.environ.update(_DEFAULTS | os.environ | _FORCED | {"PREFECT_HOME": str(store.prefect)})
    _settle_proxies()
    address, named = store.prefect / "address", os.environ.get("PREFECT_API_URL", "").rstrip("/")
    if named and (status := _status(named)) != 200:
        fault = (
            "refuses the password. Set PREFECT_API_AUTH_STRING to its own"
            if status == 401
            else "does not answer. Start it, or unset PREFECT_API_URL"
        )
        if status != 403 and not os.environ.get("PREFECT_API_KEY"):
            raise UserError(f"The Prefect server at {named} {fault}.")
    if not named and not os.environ.get("PREFECT_API_AUTH_STRING"):
        os.environ["PREFECT_API_AUTH_STRING"] = _auth_string(store)
    if (
        not named
        and port is None
        and serving(store)
        and address.exists()
        and _status(left := address.read_text()) == 200
    ):
        named = left
    with ExitStack() as stack:
        server = (
            Server(named, False, lambda: None)
            if named
            else stack.enter_context(_own_server(store, port or 0, port is not None))
        )
        os.environ["PREFECT_API_URL"] = server.api
        if port is not None and server.ours:
            address.write_text(server.api)
            stack.callback(address.unlink, missing_ok=True)
        yield server
