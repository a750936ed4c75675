"""A study from its order to its report: store what was read, reuse, train, score, analyse, publish."""

import json
import random
from functools import partial

import polars as pl

from rulloss.engine import fan_out
from rulloss.engine.forecasting import log_forecasts
from rulloss.engine.ledger import Ledger
from rulloss.engine.order import Order
from rulloss.engine.seams import Events, Executor, Step
from rulloss.evaluation import changes
from rulloss.evaluation.analysis import analyse
from rulloss.evaluation.seeds import chosen_seeds
from rulloss.records import Change, StudyState
from rulloss.status import StudyStatus
from rulloss.storage import parquet, repair, reports, studies
from rulloss.storage.catalog import open_store

RECHECKED_RUNS = 3


def _get_runs(
    order: Order, ledger: Ledger, executor: Executor, events: Events, start: int = 0
) -> tuple[bool, list[Change]]:
    """Those of the ledger's plan from `start` on. Whether any was trained, and what a night's recheck found."""
    plan, wanted = ledger.plan, ledger.plan.runs[start:]
    stored = order.stored_runs(wanted)
    if stored:
        executor.call(Step("reuse", "reuse stored runs", partial(fan_out.reuse, ledger, stored)))
    packs, checkable = order.packs(wanted, stored), list(stored.values()) if plan.study.refresh and not start else []
    to_recheck = random.Random(ledger.study_id).sample(checkable, min(RECHECKED_RUNS, len(checkable)))
    workers = min(order.room.workers, len(packs) + len(to_recheck))
    events.starting(plan, packs, workers)
    if not workers:
        return False, []
    with order.machines.started(workers) as trainers:
        if packs:
            with events.training(plan, packs, workers) as ended:
                fan_out.train_all(packs, workers, ledger, trainers, executor, ended)
        rechecked = [fan_out.recheck(to_recheck, ledger, trainers, executor)] if to_recheck else []
        ledger.warnings += trainers.warnings
    return bool(packs), rechecked


def _get_further_seeds(order: Order, ledger: Ledger, executor: Executor, events: Events) -> bool:
    """Whether any was trained."""
    first = ledger.plan
    count, reason = chosen_seeds(first, ledger.trials(), order.room.workers)
    studies.add_note(order.store, ledger.study_id, reason)
    events.noted(reason)
    ledger.follow(first.with_seeds(count))
    return len(ledger.plan.runs) > len(first.runs) and _get_runs(order, ledger, executor, events, len(first.runs))[0]


def _changes(ledger: Ledger, tables: dict[str, pl.DataFrame]) -> list[Change]:
    store, study = ledger.store, ledger.plan.study

    def alike(study_id: str) -> bool:
        other = studies.state(store, study_id)
        return other.name == study.name and json.loads(other.settings).get("options", {}) == study.options

    if (last := next(filter(alike, reversed(studies.analysed(store))), None)) is None:
        return [Change(kind="none", change="This is the study's first execution, so there is nothing to compare with.")]
    nothing = Change(kind="none", change=f"No data, metric or verdict has changed since {last}.")
    return changes.since(studies.analysis(store, last), tables) or [nothing]


def _analyse(ledger: Ledger, rechecked: list[Change]) -> None:
    tables = studies.tables_of(analyse(ledger.plan, ledger.trials()), study_id=ledger.study_id)
    if ledger.plan.study.refresh:
        tables["changes"] = parquet.of_records(
            "changes", _changes(ledger, tables) + rechecked, study_id=ledger.study_id
        )
        models = studies.recommended_in(tables["recommendations"], studies.results(ledger.store, ledger.study_id))
        fared, warnings = log_forecasts(ledger.store, ledger.plan, models)
        tables["live_errors"] = parquet.of_records("live_errors", fared, study_id=ledger.study_id)
        studies.add_warnings(ledger.store, ledger.study_id, warnings)
    studies.save_analysis(ledger.store, ledger.study_id, tables)


def _publish(ledger: Ledger, events: Events) -> None:
    events.published(
        ledger.plan, ledger.study_id, reports.write(ledger.store, reports.load_findings(ledger.store, ledger.study_id))
    )


def _conduct(order: Order, ledger: Ledger, executor: Executor, events: Events) -> StudyStatus:
    store, study_id = order.store, ledger.study_id
    trained, rechecked = _get_runs(order, ledger, executor, events)
    if order.plan.open_ended:
        trained |= _get_further_seeds(order, ledger, executor, events)
    ledger.flush()
    studies.update(store, study_id, StudyStatus.RUNNING)
    studies.add_warnings(store, study_id, [*repair.mend_studies(store), *dict.fromkeys(ledger.warnings)])
    executor.call(Step("analyse", "compare and analyse", partial(_analyse, ledger, rechecked)))
    if errors := ledger.errors():
        crashed = f"{len(errors)} runs crashed, and will be tried again next time. One error: {errors[0]}"
        studies.add_warnings(store, study_id, [crashed])
    if events.wants_report(trained):
        executor.call(Step("publish", "publish the report", partial(_publish, ledger, events)))
    return StudyStatus.FAILED if errors else StudyStatus.COMPLETED


def run(order: Order, executor: Executor, events: Events) -> StudyState:
    """How it ended. If it failed, its last warning says why."""
    store, plan = open_store(order.store), order.plan
    for staged in order.staged:
        executor.ingest(staged)
    for dataset, warning in order.alerts.items():
        events.bad_source(dataset, warning)
    state = StudyState(
        study_id=studies.new_id(),
        name=plan.study.name,
        started_at=studies.now(),
        device=plan.device,
        simulated=any(used.dataset.simulated for used in plan.datasets.values()),
        settings=plan.study.as_json(),
        warnings=order.warnings,
        notes=plan.notes,
        flow_run_id=executor.flow_run_id,
    )
    with studies.started(store, state):
        # Ctrl-C and a signal to stop are no `Exception`.
        ledger, status = Ledger(store, plan, state.study_id), StudyStatus.CANCELLED
        try:
            status = _conduct(order, ledger, executor, events)
        except Exception:
            status = StudyStatus.FAILED
            raise
        finally:
            ledger.flush()
            studies.update(store, state.study_id, status)
    return studies.state(store, state.study_id)
