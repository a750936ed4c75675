"""The store's folder: where things lie, and how they get there whole or not at all."""

import fcntl
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from rulloss.errors import UserError

FORMAT = 1
DEFAULT_STORE = Path("rulloss-store")
EMPTY = "_empty"
"""Names the files of no rows that each table starts with, since a view over no file at all would fail."""
_FOLDERS = ("data", "runs", "studies", "reports", "prefect")


class Damaged(UserError):
    """A file of the store is cut, garbled or missing."""

    def __init__(self, file: Path) -> None:
        super().__init__(f"{file} is damaged. Restore it from a backup, or run its study or its ingest again.")
        self.file = file


@contextmanager
def locked(file: Path, wait: bool = True, shared: bool = False) -> Iterator[bool]:
    """Whether the lock was got. The system frees it when its holder dies, so it also tells who is alive."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as handle:
        try:
            fcntl.flock(handle, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            got = False
        else:
            got = True
        yield got


@contextmanager
def leased(file: Path) -> Iterator[None]:
    """A file that is locked for as long as its process lives. It stays after an error, to tell of unfinished work."""
    # Locked before it gets the name that others look for.
    with locked(draft := file.with_name(f"new-{file.name}")):
        draft.rename(file)
        yield
        file.unlink()


def is_held(lock: Path) -> bool:
    with locked(lock, wait=False, shared=True) as free:
        return not free


def abandoned(leases: Iterable[Path]) -> Iterator[Path]:
    """Each lease whose process is gone. It is removed once the caller has dealt with it."""
    for lease in leases:
        with locked(lease, wait=False) as free:
            if free:
                yield lease
                lease.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def catalog(self) -> Path:
        return self.root / "rulloss.duckdb"

    @property
    def marker(self) -> Path:
        return self.root / "store.json"

    @property
    def stamp(self) -> Path:
        """It tells whether the catalog is up to date."""
        return self.root / ".catalog"

    @property
    def downloads(self) -> Path:
        return self.root / ".downloads"

    @property
    def prefect(self) -> Path:
        return self.root / "prefect"

    @property
    def locks(self) -> Path:
        return self.root / ".locks"

    @property
    def staging(self) -> Path:
        return self.root / ".staging"

    def run(self, run_id: str) -> Path:
        return self.root / "runs" / f"run_id={run_id}"

    def study(self, study_id: str) -> Path:
        return self.root / "studies" / study_id

    def report(self, study_id: str) -> Path:
        return self.root / "reports" / study_id

    def forecasts(self, dataset: str) -> Path:
        return self.root / "forecasts" / f"{dataset}.parquet"

    def dataset_files(self) -> dict[str, Path]:
        return {file.stem: file for file in sorted(self.root.glob("data/*/*.parquet")) if file.stem != EMPTY}

    def lost_datasets(self) -> dict[str, Path]:
        """Those that were set aside as damaged, and have not been ingested since."""
        stored = self.dataset_files()
        return {file.stem: file for file in self.root.glob("damaged/*/data/*/*.parquet") if file.stem not in stored}

    def run_ids(self) -> list[str]:
        found = (folder.name.removeprefix("run_id=") for folder in self.root.glob("runs/run_id=*/"))
        return sorted(run_id for run_id in found if run_id != EMPTY)

    def study_ids(self) -> list[str]:
        """Oldest first."""
        folders = (folder for folder in self.root.glob("studies/*/") if folder.name != EMPTY)
        return sorted(f.name for f in folders if (f / "study.parquet").exists() or any(f.glob("results-*.parquet")))

    def format(self) -> int | None:
        """None if the marker does not say."""
        try:
            return int(json.loads(self.marker.read_bytes())["format"])
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return None

    def exists(self) -> bool:
        """Also refuses a folder that this version must not write to."""
        # Looked at before the marker, which another process that makes the store writes before them.
        in_use = self.root.is_file() or any((self.root / name).exists() for name in _FOLDERS)
        if (found := self.format()) is None:
            if self.study(EMPTY).is_dir():
                return True
            if in_use or (self.marker.exists() and self.marker.stat().st_size):
                raise UserError(
                    f"{self.root} is not a rulloss store, and is in use for something else. Choose another --store."
                )
            return False
        if found > FORMAT:
            raise UserError(
                f"{self.root} was written by a newer rulloss (store format {found}; this one reads {FORMAT}). "
                "Upgrade rulloss."
            )
        return True

    def create(self) -> None:
        if not self.exists():
            with self.writing(self.marker) as file:
                file.write_text(json.dumps({"format": FORMAT}))

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """A path at which to make a file or a folder. It takes the target's place in one step, once it is on disk."""
        folder = self.staging / uuid.uuid4().hex
        folder.mkdir(parents=True)
        try:
            draft = folder / target.name
            yield draft
            for path in [draft, *draft.rglob("*")]:
                _flush(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(target)
            _flush(target.parent)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def set_aside(self, damaged: Path) -> Path:
        """Out of the views' sight, but not destroyed. Returns where it now is."""
        target = self.root / "damaged" / uuid.uuid4().hex[:6] / damaged.relative_to(self.root)
        target.parent.mkdir(parents=True)
        # Another process may have found it first.
        with suppress(FileNotFoundError):
            damaged.replace(target)
        return target

    def remove(self, folder: Path) -> None:
        """In one step, so that a kill can't leave half of it in the views."""
        if folder.exists():
            self.staging.mkdir(exist_ok=True)
            shutil.rmtree(folder.replace(self.staging / uuid.uuid4().hex), ignore_errors=True)
