"""The course of a run's training: how it converged, or when it broke and what led up to that."""

import numpy as np

from rulloss.status import Status
from rulloss.training.health import NEAR_CONSTANT

Epochs = dict[str, np.ndarray]
SPIKE, CONVERGED, EXPLOSION, MOST = 1.5, 1.05, 100, 0.5


def statistics(folds: list[Epochs]) -> dict[str, float]:
    """Means over folds. Convergence and the bias are followed on validation data where there is any."""

    def of(epochs: Epochs) -> dict[str, float]:
        loss = epochs["loss"]
        rmse, bias = (epochs.get(f"validation_{name}", epochs[name]) for name in ("rmse", "bias"))
        return {
            "spikes": float(np.sum(loss[1:] > SPIKE * loss[:-1])),
            "epochs_to_converge": float(np.argmax(rmse <= CONVERGED * rmse[-1]) + 1),
            "bias_swing": float(bias[len(bias) // 2 :].std()),
        }

    by_fold = [of(epochs) for epochs in folds]
    return {name: float(np.mean([each[name] for each in by_fold])) for name in by_fold[0]}


def kept_validation_rmse(folds: list[Epochs], keep: str) -> float:
    if "validation_rmse" not in folds[0]:
        return np.nan
    kept = [np.nan_to_num(each["validation_loss"], nan=np.inf).argmin() if keep == "best" else -1 for each in folds]
    return float(np.mean([each["validation_rmse"][epoch] for each, epoch in zip(folds, kept, strict=True)]))


def breakdown(epochs: Epochs, status: Status, loss_over_constant: float) -> tuple[int, str]:
    """When and why. A collapse dates from the last epoch in which the run clearly beat the best constant."""
    loss = epochs["loss"]
    when = len(loss)
    if status == Status.COLLAPSED:
        learning = np.flatnonzero(loss / loss[-1] * loss_over_constant <= NEAR_CONSTANT)
        when = int(learning[-1]) + 2 if len(learning) else 1
    # The epoch after counts too, since a break late in one epoch shows in the next one's figures.
    peak, median, dead, worst = (
        epochs[name][: when + 1]
        for name in ("gradient_peak", "gradient_median", "zero_gradient_share", "worst_gradient_share")
    )
    causes = []
    usual = median[0] if median[0] > 0 else np.nan
    growth = np.nan_to_num(peak / usual, nan=np.inf, posinf=np.inf)
    if not np.isfinite(peak).all():
        causes.append(f"exploding gradients (the norm overflowed in epoch {np.isfinite(peak).argmin() + 1})")
    elif np.isfinite(usual) and growth.max() > EXPLOSION:
        causes.append(f"exploding gradients (a peak of {growth.max():.2g} times the first epoch's median)")
    if (dead > MOST).any():
        causes.append(f"dead gradients ({np.nanmax(dead):.0%} of samples had none)")
    if (worst > MOST).any():
        causes.append(f"a few samples dominating (the worst 1% gave {np.nanmax(worst):.0%} of the gradient)")
    rmse = epochs["rmse"][: when + 1]
    if not causes and rmse.max() > 3 * np.fmin.reduce(epochs["rmse"]):
        causes.append(f"steps that overshot (the training RMSE reached {rmse.max():.3g})")
    return when, "; ".join(causes) or "no sign in the gradients: it did not learn"
