"""The engine's steps as Prefect tasks, so that each run, retry and failure shows in the UI."""

from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE

from rulloss.engine.seams import MOST_TRIES, Crash, Executor, Pending, Step


class _Held:
    """A plain class, since Prefect would walk a dataclass's fields."""

    def __init__(self, step: Step) -> None:
        self.title, self.work = step.title, step.work


def _worth_retrying(_: object, __: object, state: Any) -> bool:
    return isinstance(state.data, Crash) and state.data.may_retry


def _task(name: str, **options: Any) -> Any:
    @task(name=name, task_run_name="{step.title}", cache_policy=NO_CACHE, **options)
    def perform(step: _Held) -> Any:
        return step.work()

    return perform


# Every flow ends with a task that is tagged `last`, by which its process knows that the server has recorded them all.
_TASKS = {
    **{name: _task(name, retries=MOST_TRIES - 1, retry_condition_fn=_worth_retrying) for name in ("train", "recheck")},
    **{name: _task(name, tags=["last"]) for name in ("store", "publish")},
    **{name: _task(name) for name in ("reuse", "analyse")},
}


class Tasks(Executor):
    def call(self, step: Step) -> Any:
        return _TASKS[step.kind](_Held(step))

    def submit(self, step: Step) -> Pending:
        return _TASKS[step.kind].submit(_Held(step))
