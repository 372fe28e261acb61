"""A ranker no longer agrees with its peers as it used to.

A fall in agreement does not show by itself who broke. `attribution` works that out from the last
few requests, and from what the other detectors know of each ranker's own past.
"""

from typing import Annotated, Any, ClassVar

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Flags, Kernel, inlined, unsigned
from ulara.monitor import cusum
from ulara.monitor.attribution import Attribution
from ulara.monitor.cusum import CUSUM, Rule
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.observations import LIKE_A_COPY, Observations
from ulara.monitor.tables import Records, by_pair, by_ranker
from ulara.monitor.window import Window

_RULE = Rule(threshold=18.0)
_OUT_OF_STEP = 0.3
"""A list is out of step below this part of the agreement that is usual for it."""
_FEWEST, _MEMORY = 16, 512
_WINDOW = 32
_SCALE, _UNKNOWN = 127, -128


_RANKERS = by_ranker(out_of_step=CUSUM, is_blamed="?", numbers=("u2", _WINDOW))
"""`numbers` says which request each place of the ring holds, for a ranker that missed some."""
_PAIRS = by_pair(met="f4", usual="f4", latest=("i1", _WINDOW))
_Rankers = Annotated[Records, _RANKERS.for_kernels]
_Pairs = Annotated[Records, _PAIRS.for_kernels]


@inlined
def _is_calm(seen: Observations, rankers: Records, slot: int) -> bool:
    test = rankers[slot].out_of_step
    return bool(seen.is_trusted[slot] and max(test.mild, test.severe) < 8 and not test.is_open)


@inlined
def _measure(seen: Observations, request: Any, i: int, rankers: Records, pairs: Records) -> bool:
    slot = unsigned(seen.lists[unsigned(request.first_list + i)].slot)
    place, is_calm = unsigned(request.number % _WINDOW), _is_calm(seen, rankers, slot)
    rankers[slot].numbers[place] = request.number & 0xFFFF
    found = expected = 0.0
    for j in range(request.lists):
        other = unsigned(seen.lists[unsigned(request.first_list + j)].slot)
        order = seen.order[unsigned(request.first_pair + i * request.lists + j)]
        pair = pairs[slot, other]
        pair.latest[place] = int(order * _SCALE + 128.5) - 128 if order > -2 else _UNKNOWN
        if not order > -2 or not seen.is_trusted[other]:
            continue
        if pair.met >= _FEWEST and pair.usual > 0:
            # Near-copies may break together, so one of them barely vouches for the other.
            weight = max(1 - pair.usual / LIKE_A_COPY, 0.05)
            found, expected = found + weight * order, expected + weight * pair.usual
        if is_calm and _is_calm(seen, rankers, other):
            pair.met = min(pair.met + 1, _MEMORY)
            pair.usual += (order - pair.usual) / pair.met
    is_out = found < _OUT_OF_STEP * expected
    return expected > 0 and cusum.update(rankers[slot].out_of_step, is_out, _RULE, request)


@Kernel
def _observe(seen: Observations, rankers: _Rankers, pairs: _Pairs) -> int:
    for position in range(len(seen.requests)):
        request, is_due = seen.requests[position], False
        for i in range(request.lists if request.counts else 0):
            if seen.lists[unsigned(request.first_list + i)].length:
                is_due |= _measure(seen, request, i, rankers, pairs)
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Peers(Detector):
    """Keeps each pair's usual order agreement, and their agreement on the latest requests."""

    name = "peers"
    TABLES: ClassVar = {"rankers": _RANKERS, "pairs": _PAIRS}
    compares_rankers = True
    rankers: Records
    pairs: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers, self.pairs)

    def signs(self, review: Review) -> list[Sign]:
        tests = self.rankers["out_of_step"]
        if not (review.conditions or tests["is_open"].any() or (review.suspicion == 1).any()):
            self.rankers["is_blamed"] = False
            return []
        numbers = np.arange(review.number - _WINDOW + 1, review.number + 1)
        places = numbers % _WINDOW
        answered = self.rankers["numbers"][:, places] == numbers & 0xFFFF
        latest = self.pairs["latest"][:, :, places]
        answered &= numbers > 0
        is_known = answered[:, None] & answered[None] & (latest != _UNKNOWN)
        order = np.where(is_known, latest / _SCALE, np.nan)
        usual = np.where(self.pairs["met"] >= _FEWEST, self.pairs["usual"], np.nan)
        verdicts = Attribution(review, Window(order, usual), tests, self.rankers["is_blamed"])
        self.rankers["is_blamed"] = False
        self.rankers["is_blamed"][verdicts.blamed] = True
        for slot in verdicts.unexplained:
            self.clear(slot)
        return verdicts.signs

    def trust_changed(self, is_trusted: Flags) -> None:
        """The peers of a ranker that broke were out of step through no fault of their own."""
        for slot in slots_where(is_trusted):
            cusum.end_run(self.rankers["out_of_step"].view(np.recarray)[slot])
