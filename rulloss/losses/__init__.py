"""The built-in losses, for any training loop: `rulloss.losses.huber(prediction, target, delta=5)`."""

from rulloss.losses.pointwise import *  # noqa: F403
