"""Source files, whether they lie in a folder, under gzip or inside a zip."""

import gzip
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import polars as pl

from rulloss.errors import UserError

MAX_BYTES = 2**30
_NESTING, _FRAME = 2, "the data frame"
Given = Path | tuple[Path, ...] | pl.DataFrame


@dataclass(frozen=True)
class Files:
    """What a user's dataset is read from. All but the first are a fleet's."""

    path: Given
    test: Given | None = None
    events: Given | None = None
    join: Given | None = None


@contextmanager
def _unpacking(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
        raise UserError(f"{name} is cut short or damaged ({error}). Download or copy it again.") from None
    except (OSError, RuntimeError) as error:
        raise UserError(f"{name} can't be read: {error}.") from None


@dataclass(frozen=True)
class File:
    path: PurePosixPath
    open: Callable[[], IO[Any]]
    size: int
    frame: pl.DataFrame | None = None
    """A data frame stands for a file that has been read already."""

    @property
    def name(self) -> str:
        """Without a .gz."""
        return self.path.stem if self.path.suffix.lower() == ".gz" else self.path.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

    @property
    def is_workbook(self) -> bool:
        return self.suffix in (".xlsx", ".xlsm", ".xls", ".ods")

    def read(self) -> bytes:
        with _unpacking(self.path.name), self.open() as raw:
            stream = raw if self.name == self.path.name else gzip.GzipFile(fileobj=raw)
            data = stream.read(MAX_BYTES + 1) if self.size <= MAX_BYTES else None
        if data is None or len(data) > MAX_BYTES:
            raise UserError(f"{self.name} unpacks to more than the limit of {MAX_BYTES >> 20:,} MiB. Use fewer rows.")
        return data


def files_in_zip(data: bytes, path: PurePosixPath | str) -> Iterator[File]:
    with _unpacking(PurePosixPath(path).name):
        archive = zipfile.ZipFile(io.BytesIO(data))
    for member in sorted(archive.infolist(), key=lambda each: each.filename):
        inner = PurePosixPath(path, member.filename.lstrip("/"))
        # macOS adds a hidden twin of every file.
        if not member.is_dir() and not inner.name.startswith("."):
            yield File(inner, partial(archive.open, member), member.file_size)


def _expanded(file: File, depth: int = 0) -> Iterator[File]:
    if file.suffix != ".zip" or depth == _NESTING:
        yield file
        return
    for member in files_in_zip(file.read(), file.path):
        yield from _expanded(member, depth + 1)


def _on_disk(path: Path) -> File:
    return File(PurePosixPath(path.as_posix()), partial(path.open, "rb"), path.stat().st_size)


def files_at(path: Path, subfolder: str = "", wanted: Callable[[str], object] = bool) -> list[File]:
    """A file itself, or a zip's members, or those files at a folder's top and in `subfolder` whose names are wanted."""
    if not path.exists():
        raise UserError(f"There is no file or folder {path}.")
    if not path.is_dir():
        return list(_expanded(_on_disk(path)))
    folders = dict.fromkeys([path, path / subfolder])
    found = (
        each for folder in folders for each in sorted(folder.glob("[!.]*")) if each.is_file() and wanted(each.name)
    )
    return [file for each in found for file in _expanded(_on_disk(each))]


def _plain_pandas(frame: Any) -> Any:
    """With its index among its columns unless that only numbers the rows, and in types that Polars has."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if frame.index.names == [None] and (frame.index.dtype.kind == "M" or hasattr(frame.index, "to_timestamp")):
        frame = frame.reset_index()
    frame = (frame.reset_index(levels) if levels else frame).rename(columns=str)
    periods = {name: c.dt.to_timestamp() for name, c in frame.items() if c.dtype.name.startswith("period")}
    labels = {
        name: c.astype("string") for name, c in frame.items() if c.dtype.name.startswith(("category", "interval"))
    }
    return frame.assign(**periods, **labels)


def as_given(data: Any) -> Given:
    """A path or several, or anything that Polars makes a table of."""
    if isinstance(data, str | os.PathLike):
        return Path(data).expanduser()
    data = list(data) if isinstance(data, Iterator) else data
    if isinstance(data, list | tuple) and data and all(isinstance(each, str | os.PathLike) for each in data):
        paths = tuple(Path(each).expanduser() for each in data)
        return paths if len(paths) > 1 else paths[0]
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return data.lazy().collect()
    try:
        return pl.DataFrame(_plain_pandas(data) if type(data).__module__.partition(".")[0] == "pandas" else data)
    except (AttributeError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise UserError(
            f"Give a path or a data frame with one type in each column. Reading this failed: {error}"
        ) from None


def name_of(given: Given) -> str:
    if isinstance(given, tuple):
        return f"{given[0]} and {len(given) - 1:,} more"
    return str(given) if isinstance(given, Path) else _FRAME


def one_file(path: Given) -> File:
    if isinstance(path, pl.DataFrame):
        return File(PurePosixPath(_FRAME), io.BytesIO, 0, path)
    if isinstance(path, tuple):
        raise UserError(f"Only a fleet's rows may be in several files. Name one table, not {name_of(path)}.")
    files = [] if path.is_dir() else files_at(path)
    if len(files) != 1:
        raise UserError(f"{path} is a folder or holds {len(files)} files. Name the one table to read.")
    return files[0]


def checksum(*parts: str) -> str:
    """One file's own SHA-256, or that of several files' checksums."""
    return parts[0] if len(parts) == 1 else hashlib.sha256("".join(parts).encode()).hexdigest()
