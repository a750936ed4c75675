"""Did a fit learn? Its training loss is set against the best constant's and the simple baselines'."""

import numpy as np
import torch

from rulloss.losses.loss import Elementwise

FAR_ABOVE_CONSTANT, NEAR_CONSTANT, BASELINE_SKILL = 2.0, 0.95, 0.90
_SAMPLE, _GRID = 2048, 17


def best_constant(function: Elementwise, target: np.ndarray) -> float:
    """By a narrowing grid, which needs the loss to be neither smooth nor convex."""
    ordered = np.sort(target)
    sample = torch.as_tensor(ordered[((np.arange(_SAMPLE) + 0.5) / _SAMPLE * len(ordered)).astype(int)])
    low, high = float(sample[0]), float(sample[-1])
    for _ in range(4):
        grid = torch.linspace(low, high, _GRID, dtype=sample.dtype)
        best = int(function(*torch.broadcast_tensors(grid[:, None], sample)).mean(1).nan_to_num(torch.inf).argmin())
        low, high = float(grid[max(best - 1, 0)]), float(grid[min(best + 1, _GRID - 1)])
    return float(grid[best])


def against_constant(
    function: Elementwise, final_loss: float, target: np.ndarray, baselines: list[np.ndarray]
) -> tuple[float, bool]:
    """The final loss over the best constant's, and whether that makes the fit collapsed."""
    labelled = np.isfinite(target)
    truth = target[labelled].astype(np.float64)

    def mean_loss(prediction: np.ndarray) -> float:
        return float(function(torch.as_tensor(prediction, dtype=torch.float64), torch.as_tensor(truth)).mean())

    # A user's loss need not be 0 at a perfect prediction.
    perfect = mean_loss(truth)
    constant = max(mean_loss(np.full_like(truth, best_constant(function, truth))) - perfect, 1e-300)
    ratio = (final_loss - perfect) / constant
    learnable = (mean_loss(baseline[labelled]) - perfect <= BASELINE_SKILL * constant for baseline in baselines)
    return ratio, ratio > FAR_ABOVE_CONSTANT or (ratio > NEAR_CONSTANT and any(learnable))
