"""Axes with round ticks."""

import math
from typing import NamedTuple

_ROUND_STEPS = (1, 2, 5, 10)
DAY = 86400
_CLOCK_STEPS = (1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, DAY)


class Axis(NamedTuple):
    """A range of values."""

    low: float
    high: float
    ticks: list[float]

    def percent(self, value: float) -> float:
        """Return how far along the axis a value lies, in percent."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def axis(low: float, high: float, intervals: int = 4, *, widen: bool = True) -> Axis:
    """Return an axis with round ticks, which may be wider than the range so as to end on one."""
    if high <= low:
        high = low + 1
    least = (high - low) / intervals
    unit = 10.0 ** math.floor(math.log10(least))
    step = unit * next(each for each in _ROUND_STEPS if each * unit >= least * (1 - 1e-9))
    down, up = (math.floor, math.ceil) if widen else (math.ceil, math.floor)
    first, last = down(round(low / step, 9)), up(round(high / step, 9))
    ticks = [number * step for number in range(first, last + 1)]
    return Axis(ticks[0], ticks[-1], ticks) if widen else Axis(low, high, ticks)


def clock_axis(low: float, high: float, intervals: int = 5) -> Axis:
    """Return an axis of Unix seconds whose ticks are round times of the clock."""
    low = min(low, high - 1)
    least = (high - low) / intervals
    step = next((each for each in _CLOCK_STEPS if each >= least), DAY * math.ceil(least / DAY))
    numbers = range(math.ceil(low / step), math.floor(high / step) + 1)
    return Axis(low, high, [number * step for number in numbers])
