"""How a run, a contrast and a study can end."""

from enum import StrEnum


class Status(StrEnum):
    """Of a run, from best to worst. All but `failed`, a crash, are results."""

    OK = "ok"
    COLLAPSED = "collapsed"
    DIVERGED = "diverged"
    FAILED = "failed"

    @property
    def rank(self) -> int:
        return list(Status).index(self)

    @property
    def broken(self) -> bool:
        return self in (Status.COLLAPSED, Status.DIVERGED)


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    SAME = "same"
    NO_GAIN = "no_gain"
    UNDECIDED = "undecided"
    UNSTABLE = "unstable"


class Scoring(StrEnum):
    """The evidence behind a verdict: every unit, across folds, or the test set alone."""

    CROSS = "cross"
    TEST = "test"


class StudyStatus(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    CRASHED = "crashed"
