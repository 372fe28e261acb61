"""Projected L-BFGS, a minimiser for weights that are never negative.

SciPy's L-BFGS-B finds the same minima, but it would cost every service 35 MB and a third of a
second at its start.
"""

from collections import deque
from collections.abc import Callable, Iterable

import numpy as np

from ulara.kernels.compiled import Flags, Floats

Loss = Callable[[Floats], tuple[float, Floats]]
"""A loss function takes weights, and returns the loss and its gradient."""

_MOST_STEPS = 60
_MOST_HALVINGS = 30
_REMEMBERED_STEPS = 10
_TOLERANCE = 1e-7
"""The search ends when a step lowers the loss by less than this share of it."""
_SUFFICIENT = 1e-4
"""Armijo's rule takes a step that gains this share of what the gradient promises."""


def minimum(loss: Loss, start: Floats) -> Floats:
    """Return the weights at the nearest minimum of the loss, in a bounded number of steps."""
    weights = start
    value, gradient = loss(weights)
    history = deque[tuple[Floats, Floats]](maxlen=_REMEMBERED_STEPS)
    for _ in range(_MOST_STEPS):
        is_free = (weights > 0) | (gradient < 0)
        if not gradient[is_free].any():
            break
        step = _direction(gradient, is_free, history)
        for _ in range(_MOST_HALVINGS):
            moved = (weights + step).clip(0)
            new_value, new_gradient = loss(moved)
            if new_value < value + _SUFFICIENT * min(0, gradient @ (moved - weights)):
                break
            step /= 2
        else:
            break
        history.append((moved - weights, new_gradient - gradient))
        # A step that a bound cut short gains little, though the minimum may still be far.
        is_done = value - new_value <= _TOLERANCE * max(value, 1) and moved[weights > 0].all()
        weights, value, gradient = moved, new_value, new_gradient
        if is_done:
            break
    return weights


def _direction(
    gradient: Floats, is_free: Flags, history: Iterable[tuple[Floats, Floats]]
) -> Floats:
    """Estimate Newton's step for the free weights, by Nocedal's two loops over the last steps."""
    masked = [(step * is_free, change * is_free) for step, change in history]
    curved = [(step, change, bend) for step, change in masked if (bend := step @ change) > 1e-12]
    direction: Floats = -gradient * is_free
    if not curved:
        return direction / np.linalg.norm(direction)
    shares = []
    for step, change, bend in reversed(curved):
        shares.append(step @ direction / bend)
        direction -= shares[-1] * change
    _, change, bend = curved[-1]
    direction *= bend / (change @ change)
    for step, change, bend in curved:
        direction += (shares.pop() - change @ direction / bend) * step
    return direction
