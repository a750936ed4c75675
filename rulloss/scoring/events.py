"""Scores of events: steps on which a series is beyond a threshold, such as a storm's hours."""

import math
from collections.abc import Callable

from numpy import ndarray

from rulloss.data.sequences import Answers
from rulloss.errors import UserError
from rulloss.parameters import parse_all, spell_all
from rulloss.scoring.metrics import Better, Metric, Score, from_sums, totals

EVENT_SCORES: dict[str, tuple[str, Better, Callable[..., ndarray]]] = {
    "pod": (
        "Probability of detection: the share of events that were forecast.",
        "higher",
        lambda n, hit, true, said: hit / true,
    ),
    "far": (
        "False alarm ratio: the share of forecast events that did not come.",
        "lower",
        lambda n, hit, true, said: 1 - hit / said,
    ),
    "tss": (
        "True skill statistic: pod, less the share of quiet steps that were forecast as events.",
        "higher",
        lambda n, hit, true, said: hit / true - (said - hit) / (n - true),
    ),
}


def event_title(label: str) -> str:
    name, _, threshold = label.partition(":")
    return f"{name.upper()} {threshold.replace('=', ' ')}"


def event_metric(label: str) -> Metric:
    """Such as pod:below=-50. A value at the threshold is an event."""
    name, _, text = (part.strip() for part in label.partition(":"))
    given, (description, better, combine) = parse_all(text), EVENT_SCORES[name]
    side, threshold = next(iter(given.items()), ("", ""))
    if len(given) != 1 or side not in ("above", "below") or isinstance(threshold, bool | str) or math.isnan(threshold):
        raise UserError(f"{name} needs one threshold, in the target's unit: {name}:above=600, or {name}:below=-50.")
    sign, label = 1 if side == "above" else -1, f"{name}:{spell_all(given)}"

    def score(answers: Answers, prediction: ndarray) -> Score:
        true, said = (sign * values >= sign * threshold for values in (answers.truth, prediction))
        return from_sums(totals(answers, answers.weight, true & said, true, said), combine)

    return Metric(label, score, event_title(label), description, better, "series", False)
