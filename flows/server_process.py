"""The Prefect server as a child process: `python -m rulloss.flows.server_process SOCKET LOCK`.

It ends when its standard input closes, so it can't outlive a parent that was killed.
"""

import asyncio
import gc
import os
import random
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from http import HTTPStatus
from pathlib import Path
from typing import Any

from rulloss.storage.store import locked

GRACE_SECONDS, BUSY_SECONDS = 5, 60
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]


class Patient:
    """Repeats a request that met a busy database, since the UI does not.

    SQLite refuses at once a transaction that has read, and wants to write after another did. Prefect rolls it back
    and answers 503.
    """

    def __init__(self, app: Callable[[Message, Receive, Send], Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        heard: list[Message] = []
        deadline = time.monotonic() + BUSY_SECONDS
        while await self._was_busy(scope, heard, receive, send, may_wait=time.monotonic() < deadline):
            await asyncio.sleep(random.uniform(0.01, 0.1))
        return None

    async def _was_busy(
        self, scope: Message, heard: list[Message], receive: Receive, send: Send, may_wait: bool
    ) -> bool:
        unread, busy = deque(heard), False

        async def from_the_start() -> Message:
            if unread:
                return unread.popleft()
            heard.append(message := await receive())
            return message

        async def unless_busy(message: Message) -> None:
            nonlocal busy
            busy = busy or (may_wait and message.get("status") == HTTPStatus.SERVICE_UNAVAILABLE)
            if not busy:
                await send(message)

        try:
            await self.app(dict(scope), from_the_start, unless_busy)
        except Exception:
            # Starlette raises the error again once it has answered.
            if not busy:
                raise
        return busy


async def _serve(listener: socket.socket, migration_lock: Path, orphaned: threading.Event) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(
        uvicorn.Config(Patient(create_app(final=True)), log_level="warning", timeout_graceful_shutdown=1)
    )
    # Prefect's own migration lock holds only within one process.
    with locked(migration_lock):
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.sleep(0.02)
    while not (orphaned.is_set() or serving.done()):
        await asyncio.sleep(0.05)
    server.should_exit = True
    await serving


def main() -> None:
    gc.set_threshold(100_000)
    orphaned = threading.Event()

    def watch_parent() -> None:
        os.read(0, 1)
        orphaned.set()
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), Path(sys.argv[2]), orphaned))
    os._exit(0)


if __name__ == "__main__":
    main()
