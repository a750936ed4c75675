"""The built-in losses, for any training loop: `rulloss.losses.huber(prediction, target, delta=5)`."""

# In the order in which they are listed.
# isort: off
from rulloss.losses.pointwise import *  # noqa: F403
from rulloss.losses.sequences import *  # noqa: F403
from rulloss.losses.distributions import *  # noqa: F403
