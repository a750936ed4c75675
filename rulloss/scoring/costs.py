"""Any loss can serve as a metric: its mean, as a cost."""

from numpy import ndarray
from torch import from_numpy, tensor

from rulloss.data.sequences import Answers
from rulloss.errors import UserError, unknown
from rulloss.losses.loss import LOSSES, Loss, find_loss
from rulloss.scoring.events import EVENT_SCORES, event_metric
from rulloss.scoring.metrics import METRICS, Metric, Score, mean
from rulloss.scoring.replacement import COST_RATE, cost_metric


def _is_heavy_tailed(loss: Loss) -> bool:
    """Whether twice the error costs well over four times as much, on either side, as a square would."""
    errors = tensor([[0.0, 15, 30], [0, -15, -30], [0, 30, 60], [0, -30, -60]]).double()
    try:
        costs = loss.bound(1.0)(60 + errors, 60 + 0 * errors)
    except Exception:
        # A user's loss need not take values unlike its dataset's.
        return False
    hit, error, double = costs.T
    return bool((double - hit > 4.5 * (error - hit)).any())


def find_metric(name: str) -> Metric:
    """A metric by its name, or any loss by its label."""
    if name in METRICS:
        return METRICS[name]
    if name.partition(":")[0] in EVENT_SCORES:
        return event_metric(name)
    if name.partition(":")[0] == COST_RATE:
        return cost_metric(name)
    if name.partition(":")[0] not in LOSSES:
        raise unknown("metric", name, dict.fromkeys([*METRICS, *EVENT_SCORES, COST_RATE, *LOSSES]))
    if (loss := find_loss(name)).outputs > 1 or loss.definition.per_unit or loss.definition.is_module:
        raise UserError(f"Only a function of one prediction can be a metric, which {loss.label} is not. Try crps.")

    def cost(answers: Answers, prediction: ndarray) -> Score:
        values = loss.bound(answers.scale)(from_numpy(prediction), from_numpy(answers.truth.copy()))
        return mean(answers, values.numpy(force=True))

    scope = "fleet" if loss.definition.rul_only else "any"
    return Metric(
        loss.label,
        cost,
        f"{loss.label} cost",
        loss.definition.description,
        "lower",
        scope,
        False,
        _is_heavy_tailed(loss),
    )
