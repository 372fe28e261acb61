"""A ranker's scores or the length of its lists have left their usual range.

This needs no query to repeat. A swapped encoder, for example, shows as a fall in the top score.
"""

from collections.abc import Iterator
from math import inf, sqrt
from typing import Annotated, Any, ClassVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, unsigned
from ulara.monitor import cusum
from ulara.monitor.cusum import CUSUM, Rule
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import CHANGED
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, by_ranker, record

_RULE = Rule(threshold=40.0)
"""A run of unusual queries also moves scores, so the threshold is high."""
_DEVIATIONS = 2.5
_FEWEST, _MEMORY = 24, 256
_MEASURE = record(unusual=CUSUM, count="f4", mean="f8", variance="f8")
_REASONS = {
    "level": "Its top scores are outside their usual range.",
    "spread": "Its scores fall along the list more or less steeply than they did.",
    "length": "Its lists are shorter than they were.",
    "scored": "Its lists no longer have usable scores.",
}

_RANKERS = by_ranker(**dict.fromkeys(_REASONS, _MEASURE))
_Rankers = Annotated[Records, _RANKERS.for_kernels]


@inlined
def _add(measure: Any, value: float, least: float, may_rise: bool, request: Any) -> bool:
    """Hold a value against the usual ones. The standard deviation counts as at least `least`."""
    if not abs(value) < inf:
        return False
    distance, is_due = value - measure.mean, False
    if measure.count >= _FEWEST:
        limit = _DEVIATIONS * max(sqrt(measure.variance), least)
        is_unusual = distance < -limit or (distance > limit and may_rise)
        is_due = cusum.update(measure.unusual, is_unusual, _RULE, request)
        if measure.unusual.severe > 10 or measure.unusual.is_open:
            return is_due
        distance = min(max(distance, -2 * limit), 2 * limit)
    measure.count = min(measure.count + 1, _MEMORY)
    step = distance / measure.count
    measure.mean += step
    measure.variance += (distance * (distance - step) - measure.variance) / measure.count
    return is_due


@Kernel
def _observe(seen: Observations, rankers: _Rankers) -> int:
    for position in range(len(seen.requests)):
        request, is_due = seen.requests[position], False
        for i in range(request.lists if request.counts else 0):
            answer = seen.lists[unsigned(request.first_list + i)]
            if answer.length:
                ranker = rankers[unsigned(answer.slot)]
                least = 0.02 * abs(ranker.level.mean)
                is_due |= _add(ranker.level, answer.level, least, True, request)
                is_due |= _add(ranker.spread, answer.spread, 0.1, True, request)
                least = 0.1 * ranker.length.mean
                is_due |= _add(ranker.length, 1.0 * answer.length, least, False, request)
                is_due |= _add(ranker.scored, 1.0 * (abs(answer.level) < inf), 0.1, False, request)
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Profile(Detector):
    """Keeps a running mean and variance of a few measures of each ranker's lists."""

    name = "profile"
    TABLES: ClassVar = {"rankers": _RANKERS}
    rankers: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers)

    def signs(self, review: Review) -> Iterator[Sign]:
        for name, reason in _REASONS.items():
            tests = self.rankers[name]["unusual"]
            for slot in slots_where(tests["is_open"]):
                yield cusum.sign(CHANGED, slot, reason, tests[slot], "unusual")

    def suspicion(self) -> Floats:
        each = [cusum.suspicion(self.rankers[name]["unusual"], _RULE) for name in _REASONS]
        highest: Floats = np.max(each, 0)
        return highest
