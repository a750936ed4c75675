"""Source files, whether they lie in a folder, under gzip or inside a zip."""

import gzip
import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from rulloss.errors import UserError

MAX_BYTES = 2**30
_NESTING = 2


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

    @property
    def name(self) -> str:
        """Without a .gz."""
        return self.path.stem if self.path.suffix.lower() == ".gz" else self.path.name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix.lower()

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


def one_file(path: Path) -> File:
    files = [] if path.is_dir() else files_at(path)
    if len(files) != 1:
        raise UserError(f"{path} is a folder or holds {len(files)} files. Name the one table to read.")
    return files[0]


def checksum(*parts: str) -> str:
    """One file's own SHA-256, or that of several files' checksums."""
    return parts[0] if len(parts) == 1 else hashlib.sha256("".join(parts).encode()).hexdigest()
