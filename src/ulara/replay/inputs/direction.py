"""Whether a file's lists are sorted against the way in which their values are read."""

from collections.abc import Sequence
from math import lgamma, log

_EXCEPTIONS = 0.05
"""The share of steps that may go the expected way, as where a few results were pinned."""


def runs_backwards(backward_steps: Sequence[int], forward_steps: int, by_chance: float) -> bool:
    """Whether the lists are written worst first, and shuffled ones would be so less than by chance.

    Args:
        backward_steps: For each list, how many of its rows are better than the row before.
        forward_steps: How many rows of all the lists are worse than the row before.
        by_chance: The chance below which it is no accident.
    """
    if forward_steps > _EXCEPTIONS * sum(backward_steps):
        return False
    # One of the n! orders of a list is sorted.
    return sum(lgamma(steps + 2) for steps in backward_steps) > -log(by_chance)
