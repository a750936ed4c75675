"""What sources of public files share: they are read from a path, from the data folder, or from a download."""

from contextlib import AbstractContextManager
from pathlib import Path

import polars as pl

from rulloss.data.dataset import Dataset, Request
from rulloss.errors import Unavailable, UserError
from rulloss.storage.readers.files import File, one_file
from rulloss.storage.sources.source import Reading, Source


class PublicSource(Source):
    title: str
    by_hand: str
    """How to get its files without a download."""

    def find(self, path: Path, request: Request) -> list[File]:
        raise NotImplementedError

    def read_files(self, files: list[File], request: Request, origin: str, reading: Reading) -> list[Dataset]:
        raise NotImplementedError

    def downloaded(self, reading: Reading) -> AbstractContextManager[Path]:
        """A folder with its files."""
        raise NotImplementedError

    def without_download(self, reading: Reading) -> list[Dataset]:
        """The stored data, if a download would add nothing to it."""
        return []

    def read(self, request: Request, reading: Reading) -> list[Dataset]:
        if isinstance(frame := reading.given.get("path"), pl.DataFrame):
            return self.read_files([file := one_file(frame)], request, file.name, reading)
        path = Path(request.path) if request.path else reading.places.data
        if path and (files := self.find(path, request)):
            return self.read_files(files, request, str(path), reading)
        if request.path:
            raise UserError(
                f"{path} holds no {self.title} files. They are looked for at its top and in {self.kind}/, under "
                "NASA's names."
            )
        if stored := self.without_download(reading):
            return stored
        try:
            if reading.places.offline:
                where = path or "a data folder"
                raise Unavailable(f"{self.title} data is not in {where}, and --offline forbids a download.")
            with self.downloaded(reading) as folder:
                return self.read_files(self.find(folder, request), request, "download", reading)
        except Unavailable as error:
            raise Unavailable(f"{error} To get it, {self.by_hand} in a folder and pass that with --data.") from None
