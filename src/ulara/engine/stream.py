"""One stream's learning, on one partition."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ulara.engine.evidence import REMEMBERED_TIMES, Evidence
from ulara.engine.standing import Standing
from ulara.fusion import agreement, paper, robust
from ulara.fusion.batch import Requests
from ulara.schemas.settings import StreamSettings

_MOST_PAIRS_AT_ONCE = 2**15


class StreamLearner:
    """Keeps a stream's evidence and the slots of its rankers."""

    def __init__(self, settings: StreamSettings, evidence: Evidence, standing: Standing) -> None:
        self._theta = settings.theta
        self.evidence, self.standing = evidence, standing
        self.slots = {ranker: slot for slot, ranker in enumerate(evidence.rankers)}

    def learn(self, requests: Requests, times: Sequence[float]) -> None:
        """Update every method's sums. Each ranker must have a slot."""
        evidence, sums = self.evidence, self.evidence.sums
        for part, pairs in _within_memory(requests):
            slots = np.fromiter(map(self.slots.__getitem__, part.rankers), np.int32)
            paper.learn(part, slots, self._theta, sums["paper"])
            robust.learn(part, slots, agreement.measure(part, pairs), sums["robust"])
        for ranker, uses in Counter(requests.rankers).items():
            self.standing.use(ranker, uses)
        evidence.queries += len(requests)
        recent = np.concatenate((evidence.times, times[-REMEMBERED_TIMES:]))
        evidence.times = recent[-REMEMBERED_TIMES:]

    def add_rankers(self, rankers: Sequence[str]) -> None:
        """Give these rankers new slots."""
        evidence = self.evidence
        self.slots.update({ranker: slot for slot, ranker in enumerate(rankers, len(self.slots))})
        evidence.rankers += rankers
        evidence.sums = {name: s.resized(len(self.slots)) for name, s in evidence.sums.items()}

    def replace_ranker(self, old: str, new: str) -> None:
        """Forget a ranker, and give its slot to another."""
        self.standing.evict(old)
        self.slots[new] = slot = self.slots.pop(old)
        self.evidence.rankers[slot] = new
        for sums in self.evidence.sums.values():
            sums.clear(slot)

    def drop_rankers(self, rankers: Sequence[str]) -> None:
        """Forget these rankers, and free their room."""
        for ranker in rankers:
            self.standing.evict(ranker)
            del self.slots[ranker]
        evidence, kept = self.evidence, np.fromiter(self.slots.values(), np.int32)
        evidence.sums = {name: sums.only(kept) for name, sums in evidence.sums.items()}
        evidence.rankers = list(self.slots)
        self.slots = {ranker: slot for slot, ranker in enumerate(evidence.rankers)}


def _within_memory(requests: Requests) -> Iterator[tuple[Requests, int]]:
    """The requests in parts, each with its number of pairs of lists, which stays moderate."""
    if len(requests) == 1:
        yield requests, len(requests.rankers) ** 2
        return
    pairs = int((np.diff(requests.batch.first_lists[requests.first : requests.end + 1]) ** 2).sum())
    if pairs <= _MOST_PAIRS_AT_ONCE:
        yield requests, pairs
        return
    middle = (requests.first + requests.end) // 2
    yield from _within_memory(Requests(requests.batch, requests.first, middle))
    yield from _within_memory(Requests(requests.batch, middle, requests.end))
