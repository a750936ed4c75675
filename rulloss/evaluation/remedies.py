"""The command that runs a study again with more evidence, as its caller would type it."""

import shlex

from rulloss.data.splitters import FOLDS
from rulloss.evaluation.trials import Arms
from rulloss.parameters import split_commas
from rulloss.study.definition import AUTO, FIRST_SEEDS, MOST_SEEDS
from rulloss.study.plan import Group, Plan
from rulloss.study.variants import Choices

SHORT_SECONDS = 120
"""After runs that took longer, the minutes of `--seeds auto` might allow no further seed."""


def _changes(plan: Plan, group: Group, arms: Arms, wanted: int) -> dict[str, str]:
    trials, given = [trial for arm in arms.values() for trial in arm.values()], group.variant.given
    seeds = max(map(len, arms.values()))
    if min(wanted, MOST_SEEDS) > seeds:
        short = sum(trial.figures["train_seconds"] for trial in trials) < SHORT_SECONDS
        by_itself = short and seeds <= FIRST_SEEDS and not plan.open_ended
        return {"seeds": AUTO if by_itself else f"0-{min(max(wanted, FIRST_SEEDS), MOST_SEEDS) - 1}"}
    # With the default model and no say in it, one fit is all that the data allows.
    by_choice = given.get("folds") == 1 or group.variant.cell or group.variant.model.name != Choices.model
    open_to_folds = by_choice and "folds" not in group.variant.labels and "splitter" not in given
    return {"folds": str(FOLDS)} if open_to_folds and not group.prepared.cv else {}


def command(plan: Plan, group: Group, arms: Arms, wanted: int) -> str:
    """More seeds if that many are wanted, or else folds. Nothing if only more data would help."""
    if not (changes := _changes(plan, group, arms, wanted)):
        return ""
    if not (words := plan.study.called_as):
        [(name, value)] = changes.items()
        unset = ", minutes=None" if "minutes" in plan.study.options else ""
        return f'rulloss.run(..., seeds="{value}"{unset})' if name == "seeds" else f"rulloss.run(..., {name}={value})"
    options = {
        name: value for name, value in plan.study.options.items() if not (name == "minutes" and "seeds" in changes)
    }
    settings = [each for each in split_commas([options.pop("settings", "")]) if each.partition("=")[0] not in changes]
    settings += [f"folds={changes.pop('folds')}"] if "folds" in changes else []
    flags = options | changes | ({"set": ",".join(settings)} if settings else {})
    return shlex.join([*words, *(word for name, value in flags.items() for word in (f"--{name}", value))])
