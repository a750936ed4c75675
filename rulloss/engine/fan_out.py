"""Getting a study its runs: from the store, or from the workers."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue

import numpy as np

from rulloss.engine.ledger import Ledger
from rulloss.engine.seams import Crash, Executor, Failures, Pending, Step, Trainers
from rulloss.evaluation.results import arranged
from rulloss.fingerprint import digest
from rulloss.records import Change
from rulloss.storage import repair, runs
from rulloss.storage.store import Damaged
from rulloss.study.packs import Pack
from rulloss.study.plan import Planned
from rulloss.training.runs import RunResult


def _same(one: RunResult, other: RunResult) -> bool:
    return one.status == other.status and np.array_equal(one.prediction, other.prediction, equal_nan=True)


def _stored(ledger: Ledger, planned: Planned) -> RunResult | None:
    """A damaged run is set aside, which makes room for a new one."""
    try:
        return runs.load(ledger.store, planned.run_id) if runs.exists(ledger.store, planned.run_id) else None
    except Damaged as damage:
        moved = repair.set_run_aside(ledger.store, planned.run_id, damage.file)
        ledger.warnings.append(f"{planned.title} was trained again. {moved}")
        return None


def reuse(ledger: Ledger, stored: dict[str, Planned]) -> None:
    """Those that turn out to be damaged are taken out of `stored`."""
    # Runs of one seed are scored on the same folds.
    for run_id, planned in sorted(stored.items(), key=lambda pair: pair[1].run.seed):
        if result := _stored(ledger, planned):
            ledger.add(run_id, result, reused=True)
        else:
            del stored[run_id]
    ledger.flush()


def _trained(pack: Pack, trainers: Trainers, failures: Failures) -> Iterator[RunResult]:
    return map(arranged, pack.runs, trainers.train(pack, failures))


def _train(pack: Pack, ledger: Ledger, trainers: Trainers, failures: Failures) -> None:
    for planned, result in zip(pack.runs, _trained(pack, trainers, failures), strict=True):
        stored_as = planned.run_id
        if fault := max(fit.graph_fault for fit in result.fits):
            ledger.warnings.append(f"A CUDA graph could not be captured, so a pack trained more slowly: {fault}")
        if (stored := _stored(ledger, planned)) and not _same(result, stored):
            # Trained again to another result, as on a GPU. The stored run belongs to other studies, and stays.
            stored_as = digest(stored_as, ledger.study_id)
        runs.save(ledger.store, ledger.plan, replace(planned, run_id=stored_as), result)
        ledger.add(planned.run_id, result, stored_as=stored_as)


def train_all(
    packs: list[Pack],
    workers: int,
    ledger: Ledger,
    trainers: Trainers,
    executor: Executor,
    ended: Callable[[Pack], None],
) -> None:
    waiting, busy = deque(packs), 0
    finished: SimpleQueue[tuple[Pack, Pending]] = SimpleQueue()

    def submit(pack: Pack) -> None:
        pending = executor.submit(Step("train", pack.title, partial(_train, pack, ledger, trainers, [])))
        pending.add_done_callback(lambda _: finished.put((pack, pending)))

    while waiting or busy:
        # Twice the workers, so that each has its next run at hand while the last one is being stored.
        while waiting and busy < 2 * workers:
            submit(waiting.popleft())
            busy += 1
        ledger.flush_if_due()
        try:
            pack, pending = finished.get(timeout=1)
        except Empty:
            continue
        busy -= 1
        try:
            pending.result()
        except Crash as crash:
            if len(pack.runs) > 1:
                # One run may have brought down its whole pack.
                ledger.warnings.append(f"The {pack.title} crashed, and was trained run by run: {crash}")
                waiting += [Pack([planned], pack.seconds / len(pack.runs)) for planned in pack.runs]
                continue
            ledger.add(pack.runs[0].run_id, RunResult(error=str(crash)))
        ended(pack)


def _difference(planned: Planned, ledger: Ledger, trainers: Trainers, failures: Failures) -> str:
    """How a stored run, trained again, differs from what is stored; nothing if it is the same."""
    [fresh], stored = _trained(Pack([planned], 0), trainers, failures), runs.load(ledger.store, planned.run_id)
    if fresh.status != stored.status:
        return f"it was {stored.status}, and is now {fresh.status}"
    gap = float(np.sqrt(np.mean(np.square(fresh.prediction - stored.prediction))))
    # A GPU rounds a run differently in and out of a pack, and training magnifies that.
    close = ledger.plan.device == "cuda" and not gap > 0.1 * np.std(stored.prediction)
    return "" if close or _same(fresh, stored) else f"its predictions moved by {gap:.3g} (root mean square)"


def recheck(stored: list[Planned], ledger: Ledger, trainers: Trainers, executor: Executor) -> Change:
    steps = [
        Step("recheck", f"recheck {each.title}", partial(_difference, each, ledger, trainers, [])) for each in stored
    ]
    repeated = 0
    for planned, pending in zip(stored, list(map(executor.submit, steps)), strict=True):
        try:
            fault = pending.result()
        except Crash as crash:
            fault = f"it crashed ({crash})"
        repeated += not fault
        ledger.warnings += [f"The stored run {planned.title} did not repeat: {fault}."] if fault else []
    return Change(
        kind="recheck", change=f"{repeated} of {len(stored)} stored runs, trained again, gave the same result."
    )
