"""`--seeds auto`: how many seeds a study gets. Only variances count: stopping by results raises false alarms."""

from rulloss.evaluation.analysis import between_losses
from rulloss.evaluation.results import Trials
from rulloss.study.definition import FIRST_SEEDS, MAX_RUNS, MOST_SEEDS
from rulloss.study.plan import Plan


def chosen_seeds(plan: Plan, trials: Trials, workers: int) -> tuple[int, str]:
    """With the reason in words. The time is that which the runs took when trained, so a rerun chooses the same."""
    growing = {(each.group, each.run.loss.label) for each in plan.open_ended}
    wanted, seconds = FIRST_SEEDS, {True: 0.0, False: 0.0}
    for group, arms in trials.items():
        for loss, arm in arms.items():
            seconds[(group, loss) in growing] += sum(trial.figures["train_seconds"] for trial in arm.values())
        if not group.variant.stressed:
            rows = between_losses(plan, group, arms)[1]
            wanted = max([wanted, *(row.seeds_worth for row in rows if (group, row.loss) in growing)])
    minutes = plan.study.minutes
    in_time = FIRST_SEEDS * (60 * minutes * workers - seconds[False]) / max(seconds[True], 1e-9)
    allowed = min(MOST_SEEDS, FIRST_SEEDS + (MAX_RUNS - len(plan.runs)) // len(growing))
    count = max(FIRST_SEEDS, int(min(wanted, in_time, allowed)))
    if count == wanted:
        return count, f"Seeds: {count}. Each interval then reaches the margin, or more seeds would hardly narrow it."
    limit = f"all that {minutes:g} minutes allow" if in_time < allowed else "the most that auto takes"
    return count, f"Seeds: {count}, {limit}. The widest interval would go on narrowing up to about {wanted}."
