import polars as pl
import pytest

from rulloss.storage.requests import request_of
from rulloss.storage.sources.source import Reading, read_source
from rulloss.storage.store import Store


@pytest.fixture
def read(tmp_path):
    """Saves a table, text or bytes, and reads that file as an ingest does."""

    def read(content, options, file="data.csv", **more):
        content = content.write_csv() if isinstance(content, pl.DataFrame) else content
        (path := tmp_path / file).write_bytes(content.encode() if isinstance(content, str) else content)
        options = options | more
        request, _ = request_of(options.pop("kind"), path, **options)
        return read_source(request, Reading(Store(tmp_path / "store")))[0]

    return read
