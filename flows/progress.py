"""A study's progress: a bar in a terminal, a few lines in a log, and an artifact in the UI."""

import time
from types import TracebackType
from typing import Self, cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from rulloss.flows.console import console
from rulloss.study.packs import Pack
from rulloss.wording import duration

ARTIFACT_SECONDS = 5


class Progress:
    """Runs differ in length, so each counts for its estimated time."""

    def __init__(self, packs: list[Pack], workers: int, key: str) -> None:
        self.total, self.runs = sum(pack.seconds for pack in packs), sum(len(pack.runs) for pack in packs)
        self.workers, self.done, self.runs_done, self.tenths = workers, 0.0, 0, 0
        self.started = self.published = self.advanced = time.monotonic()
        self.artifact = cast("UUID", create_progress_artifact(0, key, "Training"))
        self.live = Live(console=console, get_renderable=self._bar, transient=True, refresh_per_second=2)

    def _words(self) -> str:
        whole = (
            (self.advanced - self.started) * self.total / self.done
            if self.runs_done >= 2 * self.workers
            else self.total / self.workers
        )
        left = max(0.0, whole - (time.monotonic() - self.started))
        return f"{self.runs_done} of {self.runs} runs, about {duration(left)} left"

    def _bar(self) -> Table:
        line = Table.grid(padding=(0, 1))
        line.add_row("Training", ProgressBar(self.total, self.done, width=36), self._words())
        return line

    def __enter__(self) -> Self:
        if console.is_terminal:
            self.live.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        self.live.stop()
        if kind is None:
            update_progress_artifact(
                self.artifact, 100, f"Trained {self.runs} runs in {duration(time.monotonic() - self.started)}"
            )

    def advance(self, pack: Pack) -> None:
        self.done, self.runs_done, self.advanced = (
            self.done + pack.seconds,
            self.runs_done + len(pack.runs),
            time.monotonic(),
        )
        share = min(1.0, self.done / self.total)
        if self.advanced - self.published > ARTIFACT_SECONDS:
            self.published = self.advanced
            update_progress_artifact(self.artifact, 100 * share, self._words())
        if not console.is_terminal and int(10 * share) > self.tenths and self.runs_done < self.runs:
            self.tenths = int(10 * share)
            console.print(f"  {self._words()}")
