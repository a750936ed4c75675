"""All that runs on a Dask scheduler."""

from distributed import Scheduler, SchedulerPlugin


class Janitor(SchedulerPlugin):
    """Takes a client's datasets off a standing cluster when that client is gone, however it ended."""

    def __init__(self, client: str) -> None:
        self.client, self.name = client, f"rulloss-{client}"

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            scheduler.loop.add_callback(self._clear, scheduler)

    async def _clear(self, scheduler: Scheduler) -> None:
        scheduler.remove_plugin(self.name)
        for name in [name for name in scheduler.worker_plugins if name.startswith(self.name)]:
            await scheduler.unregister_worker_plugin(None, name)
