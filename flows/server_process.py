"""The Prefect server as a child process: `python -m flows.server_process SOCKET LOCK`.

It ends when its standard input closes, so it can't outlive a parent that was killed.
"""

import asyncio
import gc
import os
import socket
import sys
import threading
import time
from pathlib import Path

from storage.store import locked

GRACE_SECONDS = 5


async def _serve(listener: socket.socket, migration_lock: Path, orphaned: threading.Event) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    server = uvicorn.Server(uvicorn.Config(create_app(final=True), log_level="warning", timeout_graceful_shutdown=1))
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
