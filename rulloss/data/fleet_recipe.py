"""How long and how a model trains on a fleet of a given size. It was chosen by cross-validation on training units."""

import numpy as np
from numpy import ndarray

from rulloss.data.sequences import UNITS_PER_BATCH, USUAL_EPOCHS
from rulloss.parameters import Settings

FEWEST_STEPS, MOST_STEPS = 500, 3000
"""The optimiser steps that a model gets on a very small fleet, and on a very large one."""
STRIDED_STEPS, LONGEST_STRIDE = 30, 6
"""The stride leaves a usual unit at least that many steps."""
REACH = 192
"""About how many steps the default model looks back, whatever its stride."""


def usual_stride(lengths: ndarray) -> int:
    return int(np.clip(np.median(lengths) // STRIDED_STEPS, 1, LONGEST_STRIDE))


def _epochs(units: float, steps: float) -> int:
    """For about that many optimiser steps."""
    return max(3, int(np.ceil(min(steps, MOST_STEPS) / np.ceil(units / UNITS_PER_BATCH))))


def usual_epochs(units: float) -> int:
    return _epochs(units, max(FEWEST_STEPS, USUAL_EPOCHS * np.ceil(units / UNITS_PER_BATCH)))


def causal_defaults(units: float, stride: int) -> Settings:
    """1,000 steps for 80 units and 1,500 for 220. A smaller fleet is soon learnt by heart, and gets more decay."""
    return {
        "stride": stride,
        "blocks": round(np.log2(REACH / stride)),
        "epochs": _epochs(units, max(250, min(12.5 * units, 173 * units**0.4))),
        "learning_rate": 0.03,
        "warmup": 0.3,
        "weight_decay": round(float(np.clip(12 / units, 0.15, 0.5)), 2),
        "jitter": 0.35,
    }
