"""A study's progress: a bar in a terminal or a notebook, and a few lines in a log."""

import time
from types import TracebackType
from typing import Any, Self

import rich.progress
from rich.console import Console

from rulloss.study.packs import Pack
from rulloss.study.plan import Plan
from rulloss.wording import counted, duration


def opening(plan: Plan, packs: list[Pack], workers: int) -> str:
    total, new = len({planned.run_id for planned in plan.runs}), sum(len(pack.runs) for pack in packs)
    work = "nothing to train"
    if packs:
        seconds = max(packs[0].seconds, sum(pack.seconds for pack in packs) / workers)
        work = f"{new} to train on {counted(workers, f'{plan.device} worker')}, about {duration(seconds)}"
    return f"{plan.study.name}: {counted(total, 'run')}, {total - new} stored, {work}."


class Progress:
    """Runs differ in length, so each counts for its estimated time."""

    def __init__(self, packs: list[Pack], workers: int, console: Console) -> None:
        self.total, self.runs = sum(pack.seconds for pack in packs), sum(len(pack.runs) for pack in packs)
        self.workers, self.console, self.done, self.runs_done = workers, console, 0.0, 0
        self.started = self.advanced = time.monotonic()
        columns = "Training", rich.progress.BarColumn(36), "{task.fields[progress]}"
        self.bar = rich.progress.Progress(*columns, console=console, transient=True, refresh_per_second=2)
        self.task = self.bar.add_task("", total=1, progress=self)
        self.cell: Any = None

    def __str__(self) -> str:
        return self.words()

    @property
    def share(self) -> float:
        return min(1.0, self.done / self.total)

    def words(self) -> str:
        measured = self.runs_done >= 2 * self.workers
        whole = (self.advanced - self.started) / self.share if measured else self.total / self.workers
        left = max(0.0, whole - (time.monotonic() - self.started))
        return f"{self.runs_done} of {self.runs} runs, about {duration(left)} left"

    def last_words(self) -> str:
        return f"Trained {counted(self.runs, 'run')} in {duration(time.monotonic() - self.started)}"

    def __enter__(self) -> Self:
        if self.console.is_jupyter:
            # rich's own live display would need ipywidgets.
            from IPython.display import display

            self.cell = display(self.bar.make_tasks_table(self.bar.tasks), display_id=True)
        elif self.console.is_terminal:
            self.bar.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        if self.cell:
            self.cell.update({"text/plain": "Stopped" if kind else self.last_words()}, raw=True)
        elif self.console.is_terminal:
            self.bar.stop()

    def advance(self, pack: Pack) -> None:
        tenths = int(10 * self.share)
        self.done += pack.seconds
        self.runs_done += len(pack.runs)
        self.advanced = time.monotonic()
        self.bar.update(self.task, completed=self.share)
        if self.cell:
            self.cell.update(self.bar.make_tasks_table(self.bar.tasks))
        elif not self.console.is_terminal and int(10 * self.share) > tenths and self.runs_done < self.runs:
            self.console.print(f"  {self.words()}")
