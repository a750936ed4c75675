"""What the engine asks of its caller: where packs train, how steps are run, and who hears of them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

from rulloss.engine.ingesting import Staged
from rulloss.study.packs import Pack, Room
from rulloss.study.plan import Plan
from rulloss.training.runs import RunResult

if TYPE_CHECKING:
    from rulloss.report.document import Document

MOST_TRIES = 5
THREADS = 1024
"""Each step only waits for a worker, and no more are started than keep the workers busy."""
Failures = list[tuple[str, str]]
"""The worker and the error of each failed try of one pack."""


class Crash(Exception):
    """A run raised an error or took its worker down. Unlike a divergence, that is not a result."""

    def __init__(self, error: str, may_retry: bool = False) -> None:
        super().__init__(error)
        self.may_retry = may_retry


class Trainers(Protocol):
    warnings: list[str]

    def train(self, pack: Pack, failures: Failures) -> list[RunResult]:
        """One try. If it fails, it is added to `failures` and raises a `Crash`."""


class Machines(Protocol):
    def device(self) -> str:
        """cpu or cuda. It is asked first."""

    def room_for(self, plan: Plan) -> tuple[Room, list[str]]:
        """With notes for the study. It refuses a user's code that fails on the device."""

    def started(self, workers: int) -> AbstractContextManager[Trainers]: ...


@dataclass(frozen=True)
class Step:
    kind: Literal["store", "reuse", "train", "recheck", "analyse", "publish"]
    title: str
    work: Callable[[], Any] = field(repr=False)


class Pending(Protocol):
    def result(self) -> Any: ...

    def add_done_callback(self, fn: Callable[[Any], None], /) -> None: ...


class Executor:
    """Runs steps in this process. A step that crashes is tried again for as long as its `Crash` says so."""

    flow_run_id: str | None = None

    def call(self, step: Step) -> Any:
        for _ in range(MOST_TRIES - 1):
            try:
                return step.work()
            except Crash as crash:
                if not crash.may_retry:
                    raise
        return step.work()

    def submit(self, step: Step) -> Pending:
        thread = ThreadPoolExecutor(1)
        pending = thread.submit(self.call, step)
        thread.shutdown(wait=False)
        return pending

    def ingest(self, staged: Staged) -> None:
        staged.store()


class Events:
    """Nobody hears of anything."""

    def bad_source(self, dataset: str, warning: str) -> None:
        """A source was down or doubtful, and the study goes on."""

    def noted(self, note: str) -> None:
        """A remark that arose while the study ran."""

    def starting(self, plan: Plan, packs: list[Pack], workers: int) -> None:
        """There may be no packs."""

    @contextmanager
    def training(self, plan: Plan, packs: list[Pack], workers: int) -> Iterator[Callable[[Pack], None]]:
        """It yields what to call with each pack that ends."""
        yield lambda _: None

    def wants_report(self, trained: bool) -> bool:
        return True

    def published(self, plan: Plan, study_id: str, report: "Document") -> None:
        """The report has been written."""
