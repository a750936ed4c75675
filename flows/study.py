"""The study flow: store what was read, fan out the runs, analyse, publish."""

import random
from collections import deque
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any
from uuid import UUID

from prefect import flow
from prefect.exceptions import TerminationSignal
from prefect.runtime import flow_run
from prefect.task_runners import ThreadPoolTaskRunner

from rulloss.engine.order import Order
from rulloss.errors import RunsFailed
from rulloss.evaluation.results import Record
from rulloss.evaluation.trials import Row
from rulloss.flows import console
from rulloss.flows.ingest import ingest_staged, report_bad_source
from rulloss.flows.progress import Progress
from rulloss.storage import repair, studies
from rulloss.study.packs import Pack
from rulloss.tasks import cluster, publishing, training
from rulloss.tasks.training import Job, Ledger
from rulloss.tasks.workers import Crash, Workers

RECHECKED_RUNS = 3
THREADS = 1024
"""Each task only waits for Dask, and no more are started than keep the workers busy."""


def _fan_out(packs: list[Pack], ledger: Ledger, workers: Workers, count: int) -> None:
    waiting, busy = deque(packs), dict[UUID, Pack]()
    finished: SimpleQueue[Any] = SimpleQueue()
    with Progress(packs, count, publishing.artifact_key(ledger.plan.study.name, "progress")) as progress:
        while waiting or busy:
            # Twice the workers, so that each has its next run at hand while the last one is being stored.
            while waiting and len(busy) < 2 * count:
                pack = waiting.popleft()
                future = training.train.submit(Job(pack, ledger, workers))
                busy[future.task_run_id] = pack
                future.add_done_callback(finished.put)
            ledger.flush_if_due()
            try:
                future = finished.get(timeout=1)
            except Empty:
                continue
            pack = busy.pop(future.task_run_id)
            try:
                future.result()
            except Crash as crash:
                if len(pack.runs) > 1:
                    # One run may have brought down its whole pack.
                    ledger.warnings.append(f"The {pack.title} crashed, and was trained run by run: {crash}")
                    waiting += [Pack([planned], pack.seconds / len(pack.runs)) for planned in pack.runs]
                    continue
                ledger.add(pack.runs[0].run_id, Record("failed", error=str(crash)))
            progress.advance(pack)


def _recheck(packs: list[Pack], ledger: Ledger, workers: Workers) -> tuple[list[Row], list[str]]:
    """Rows for `changes`, and warnings."""
    futures = [training.recheck.submit(Job(pack, ledger, workers)) for pack in packs]
    faults = [future.result(raise_on_failure=False) for future in futures]
    warnings = [
        f"The stored run {pack.title} did not repeat: {fault}."
        for pack, fault in zip(packs, faults, strict=True)
        if fault
    ]
    same = f"{len(packs) - len(warnings)} of {len(packs)} stored runs, trained again, gave the same result."
    return [{"kind": "recheck", "change": same}] if packs else [], warnings


def _train(order: Order, ledger: Ledger) -> tuple[list[Row], list[str]]:
    plan, compute = order.plan, order.compute
    if ledger.reusable:
        training.reuse(ledger)
    packs = order.packs(ledger.reusable)
    stored = list(ledger.reusable.values()) if plan.study.refresh else []
    rechecks = [
        Pack([each], 0) for each in random.Random(ledger.study_id).sample(stored, min(RECHECKED_RUNS, len(stored)))
    ]
    count = min(compute.workers, len(packs) + len(rechecks))
    console.starting(plan, packs, count)
    if not count:
        return [], []
    with cluster.started(replace(compute, workers=count)) as workers:
        if packs:
            _fan_out(packs, ledger, workers, count)
        rows, warnings = _recheck(rechecks, ledger, workers)
        return rows, [*workers.warnings, *warnings]


def conduct(order: Order) -> str:
    """The body of every study flow. It returns the study's id."""
    store, plan = order.store, order.plan
    for staged in order.staged:
        ingest_staged(staged)
    for name, warning in order.alerts.items():
        report_bad_source(name, warning)
    about = {
        "name": plan.study.name,
        "device": plan.device,
        "settings": plan.study.as_json(),
        "notes": plan.notes,
    }
    simulated = any(dataset.simulated for dataset in plan.datasets.values())
    with studies.started(
        store, **about, simulated=simulated, warnings=order.warnings, flow_run_id=flow_run.id
    ) as study_id:
        ledger, status = Ledger(store, plan, study_id, order.stored_runs()), "failed"
        try:
            rechecks, warnings = _train(order, ledger)
            ledger.flush()
            errors = studies.results(store, study_id).unique("run_id")["error"].drop_nulls()
            failure = [
                f"{len(errors)} runs crashed, and will be tried again next time. One error: {error}"
                for error in errors[:1]
            ]
            studies.update(store, study_id, "running")
            studies.add_warnings(
                store, study_id, [*repair.mend_studies(store), *dict.fromkeys(ledger.warnings), *warnings, *failure]
            )
            publishing.analyse_study(ledger, rechecks)
            page = publishing.publish(ledger)
            status = "failed" if failure else "completed"
        except (KeyboardInterrupt, TerminationSignal):
            status = "cancelled"
            raise
        finally:
            ledger.flush()
            studies.update(store, study_id, status)
    console.verdicts(store, study_id, page, skip_warnings=len(order.warnings))
    if failure:
        raise RunsFailed(failure[0])
    return study_id


def run_study(order: Order) -> str:
    """As a flow run. The order is made already, plugins and all, so the flow's parameters are only for the record."""

    @flow(name="study", task_runner=ThreadPoolTaskRunner(THREADS), validate_parameters=False)
    def study(name: str, datasets: list[str]) -> str:
        return conduct(order)

    plan = order.plan
    return study.with_options(flow_run_name=lambda: plan.study.name)(plan.study.name, list(plan.datasets))
