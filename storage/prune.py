"""Freeing the space of old studies."""

import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta

from rulloss.errors import UserError
from storage import studies
from storage.store import EMPTY, Store, locked


@dataclass(frozen=True)
class Pruned:
    studies: list[str]
    flow_run_ids: list[str]
    runs: int
    size: int


def prune(store: Store, keep: int, days: float, dry_run: bool) -> Pruned:
    """A study goes if it is older than `days` and `keep` newer ones of its name have completed."""
    with locked(store.locks / "prune"):
        if any(store.locks.glob("study-*")):
            raise UserError("A study is running, and may be about to reuse an old run. Prune when it has ended.")
        newer: dict[str, int] = defaultdict(int)
        old, used = [], {store.run(EMPTY)}
        for study_id in reversed(store.study_ids()):
            state = studies.state(store, study_id)
            if newer[state["name"]] >= keep and studies.now() - state["started_at"] >= timedelta(days):
                old.append(state)
            else:
                used |= set(map(store.run, studies.results(store, study_id)["run_id"]))
            newer[state["name"]] += state["status"] == "completed"
        # A young run that no study names is from one that was killed, and will be reused when that is run again.
        oldest_kept = time.time() - timedelta(days).total_seconds()
        runs = [each for each in store.root.glob("runs/*") if each not in used and each.stat().st_mtime <= oldest_kept]
        # Studies first, so that no view ever names a run that is gone.
        folders = [place(state["study_id"]) for state in old for place in (store.report, store.study)] + runs
        size = sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())
        for folder in () if dry_run else folders:
            store.remove(folder)
    return Pruned([s["study_id"] for s in old], [s["flow_run_id"] for s in old if s["flow_run_id"]], len(runs), size)
