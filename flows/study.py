"""The study flow: the engine, with Prefect's tasks as its executor and artifacts as its events."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prefect import flow
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner

from rulloss.engine import pipeline
from rulloss.engine.ingesting import Staged
from rulloss.engine.order import Order
from rulloss.engine.seams import THREADS, Events
from rulloss.errors import RunsFailed
from rulloss.flows import console
from rulloss.flows.ingest import ingest_staged, report_bad_source
from rulloss.report.document import Document
from rulloss.report.progress import Progress, opening
from rulloss.status import StudyStatus
from rulloss.study.packs import Pack
from rulloss.study.plan import Plan
from rulloss.tasks.artifacts import ProgressArtifact, show_report
from rulloss.tasks.steps import Tasks


class _InFlow(Tasks):
    def __init__(self) -> None:
        self.flow_run_id = flow_run.id

    def ingest(self, staged: Staged) -> None:
        ingest_staged(staged)


class _Shown(Events):
    """In the terminal and in the UI."""

    def bad_source(self, dataset: str, warning: str) -> None:
        report_bad_source(dataset, warning)

    def noted(self, note: str) -> None:
        console.say(note)

    def starting(self, plan: Plan, packs: list[Pack], workers: int) -> None:
        console.say(opening(plan, packs, workers))

    @contextmanager
    def training(self, plan: Plan, packs: list[Pack], workers: int) -> Iterator[Callable[[Pack], None]]:
        artifact = ProgressArtifact(plan.study.name)

        def ended(pack: Pack) -> None:
            progress.advance(pack)
            artifact.show(progress.share, progress.words())

        with Progress(packs, workers, console.console) as progress:
            yield ended
        artifact.show(1, progress.last_words(), last=True)

    def published(self, plan: Plan, study_id: str, report: Document) -> None:
        show_report(plan.study.name, study_id, report)


def conduct(order: Order) -> str:
    """The body of every study flow. It returns the study's id."""
    state = pipeline.run(order, _InFlow(), _Shown())
    console.verdicts(order.store, state.study_id, skip_warnings=len(order.warnings))
    if state.status == StudyStatus.FAILED:
        raise RunsFailed(state.warnings[-1])
    return state.study_id


def run_study(order: Order) -> str:
    """As a flow run. The order is made already, plugins and all, so the flow's parameters are only for the record."""

    @flow(name="study", task_runner=ThreadPoolTaskRunner(THREADS), validate_parameters=False)
    def study(name: str, datasets: list[str]) -> str:
        return conduct(order)

    plan = order.plan
    return study.with_options(flow_run_name=lambda: plan.study.name)(plan.study.name, list(plan.datasets))
