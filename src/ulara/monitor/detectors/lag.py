"""A ranker answers the request before, as one does when replies on a connection get out of step.

It shows only where consecutive requests reach the same partition.
"""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Floats, Kernel, inlined, unsigned
from ulara.monitor import cusum, heads
from ulara.monitor.cusum import CUSUM, Rule
from ulara.monitor.detector import NO_REVIEW, Detector, Review, Sign, register, slots_where
from ulara.monitor.findings import DEGRADED
from ulara.monitor.observations import Observations
from ulara.monitor.tables import Records, by_ranker

_RULE = Rule(least_usual=0.1, threshold=16.0)
"""The usual rate is high because related queries often follow one another."""
_RELATED = 0.05
_MOST_LISTS = 8
"""Among more lists the majority shows who is out of step, and the pairs would cost too much."""

_RANKERS = by_ranker(late=CUSUM, last=heads.HEAD, before_last=heads.HEAD)
_Rankers = Annotated[Records, _RANKERS.for_kernels]


@inlined
def _is_behind(seen: Observations, request: Any, i: int, rankers: Records, by_two: bool) -> bool:
    """Whether list i has nothing of what some peer returns now, but has its earlier results."""
    head = seen.lists[unsigned(request.first_list + i)].head
    for j in range(request.lists):
        slot = unsigned(seen.lists[unsigned(request.first_list + j)].slot)
        before = rankers[slot].before_last if by_two else rankers[slot].last
        if (
            seen.overlap[unsigned(request.first_pair + i * request.lists + j)] < _RELATED
            and seen.is_trusted[slot]
            and before.length
            and heads.compare(head, before)[0] > _RELATED
        ):
            return True
    return False


@Kernel
def _observe(seen: Observations, rankers: _Rankers) -> int:
    for position in range(len(seen.requests)):
        request, is_due = seen.requests[position], False
        if request.lists > _MOST_LISTS:
            continue
        for i in range(request.lists if request.counts and request.answers > 1 else 0):
            answer = seen.lists[unsigned(request.first_list + i)]
            ranker = rankers[unsigned(answer.slot)]
            # A list that its ranker gave last time too tells nothing of which request it is for.
            if answer.length and not heads.same(answer.head, ranker.last):
                test, is_late = ranker.late, _is_behind(seen, request, i, rankers, False)
                is_due |= cusum.update(test, is_late, _RULE, request)
                # Unrelated lists also match by chance, and then as often two requests back.
                if test.run and not test.is_open and _is_behind(seen, request, i, rankers, True):
                    cusum.discount(test, _RULE)
        for index in range(request.first_list, request.first_list + request.lists):
            answer = seen.lists[unsigned(index)]
            ranker = rankers[unsigned(answer.slot)]
            heads.copy(ranker.before_last, ranker.last)
            heads.copy(ranker.last, answer.head)
        if is_due:
            return position + 1
    return NO_REVIEW


@register
class Lag(Detector):
    """Compares each list with what the other rankers returned for the request before."""

    name = "lag"
    TABLES: ClassVar = {"rankers": _RANKERS}
    rankers: Records

    def observe(self, seen: Observations, buffers: Buffers) -> int:
        return _observe.run(seen, self.rankers)

    def signs(self, review: Review) -> Iterator[Sign]:
        tests, reason = self.rankers["late"], "It returns the results of the request before."
        for slot in slots_where(tests["is_open"]):
            yield cusum.sign(DEGRADED, slot, reason, tests[slot], "late")

    def suspicion(self) -> Floats:
        return cusum.suspicion(self.rankers["late"], _RULE)
