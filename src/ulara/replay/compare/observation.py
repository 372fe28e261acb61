"""One pass over a stream, in which every method fuses each request from the same learning."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from ulara.engine.book import Book
from ulara.engine.intake import Group
from ulara.replay.compare.pool import Pool
from ulara.replay.compare.report import BASELINE
from ulara.replay.evaluation import TREC_DEPTH
from ulara.replay.trail import TrailKeeper
from ulara.schemas.codec import packed
from ulara.schemas.messages import Message


def shared(ours: Sequence[str], theirs: Sequence[str]) -> float:
    """The share of items that two lists have in common; 1 if both are empty."""
    longest = max(len(ours), len(theirs))
    return len(set(ours).intersection(theirs)) / longest if longest else 1.0


class Observation:
    """What is kept of a stream: sums over all requests, and the lists of the judged ones."""

    def __init__(self, methods: Sequence[str], topics: Collection[str], k: int) -> None:
        self._methods, self._topics, self._k = methods, topics, k
        self.requests = 0
        self.pool = Pool()
        self.judged: dict[str, Message] = {}
        """The first request under each judged topic."""
        self.rankings: dict[str, dict[str, list[str]]] = {method: {} for method in methods}
        """By method and judged topic. Whatever is put here is scored and tested as a method."""
        self.overlaps = dict.fromkeys(methods, 0.0)
        self.same_firsts = dict.fromkeys(methods, 0)
        self.trails: dict[str, TrailKeeper] = defaultdict(TrailKeeper)

    def add(self, request: Group, book: Book) -> dict[str, list[str]]:
        """Fuse one request with every method. Returns each one's first k items."""
        message, heads = request.messages[0], {}
        topic = message.request_id
        is_judged = topic in self._topics and topic not in self.judged
        for method in self._methods:
            plan = book.plan_for(request.stream, method)
            depth = max(self._k, TREC_DEPTH) if is_judged else self._k
            items, _ = plan.fuser.decoded(request.requests, min(plan.top or depth, depth))
            heads[method] = items[: self._k]
            if is_judged:
                self.rankings[method][topic] = items
            if plan.fuser.method.is_learned:
                self.trails[method].offer(self.requests, plan.fuser.weights.shares)
        for method, head in heads.items():
            self.overlaps[method] += shared(head, heads[BASELINE])
            self.same_firsts[method] += head[:1] == heads[BASELINE][:1]
        if is_judged:
            self.judged[topic] = replace(message, rankings=list(map(packed, message.rankings)))
        self.pool.add(request.requests, book.evidence(request.stream).rankers)
        self.requests += 1
        return heads
