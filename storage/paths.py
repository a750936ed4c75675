"""Paths that DuckDB can take. It reads a backslash as a slash, and in a database's path a question mark as an end."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def listable(folder: Path) -> Path:
    """The folder, or a link to it in the user's cache."""
    if "\\" not in str(folder):
        return folder
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rulloss")
    cache.mkdir(parents=True, exist_ok=True)
    link = cache / hashlib.sha256(bytes(folder)).hexdigest()[:16]
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link


@contextmanager
def writable(database: Path) -> Iterator[Path]:
    """Where to make a database that is to end up at this path."""
    if not set(str(database.resolve())) & set("\\?"):
        yield database
        return
    with tempfile.TemporaryDirectory() as folder:
        yield (elsewhere := Path(folder, database.name))
        shutil.move(elsewhere, database)
