"""Reading a source, and then storing what was read."""

from rulloss.data.dataset import Request
from rulloss.storage import datasets
from rulloss.storage.sources.source import SOURCES, Reading, read_source
from rulloss.storage.store import locked


class Staged:
    """A source that has been read and found sound. Nothing of it is stored yet."""

    def __init__(self, request: Request, reading: Reading, vet: bool = False) -> None:
        """With `vet`, nobody is looking, so that what is read may not hold less than what is stored."""
        self.request, self.reading, self._vet = request, reading, vet
        self.alerts: list[str] = []
        self._read()

    def _read(self) -> None:
        source, store = SOURCES[self.request.kind], self.reading.store
        self._version = datasets.version(store)
        self.datasets = read_source(self.request, self.reading)
        for place, fresh in enumerate(self.datasets if self._vet else []):
            if stored := datasets.load_if_whole(store, fresh.name):
                self.datasets[place], warning = source.vetted(stored, fresh)
                self.alerts += [warning] if warning else []

    def store(self) -> None:
        store = self.reading.store
        with locked(store.locks / "ingest"):
            # What was read is merged with what was stored then, so another ingest since means reading again.
            now = datasets.version(store)
            if any(now.get(dataset.name) != self._version.get(dataset.name) for dataset in self.datasets):
                if self.request.name and self.reading.wanted:
                    # A study's own reading must not replace what its owner has just ingested under that name.
                    return
                self._read()
            for dataset in self.datasets:
                datasets.save(store, dataset)
