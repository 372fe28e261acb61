"""Keeping streams and rankers within the limits, on one partition and over a learner's several."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence
from math import isqrt

from ulara.engine.stream import StreamLearner
from ulara.learning.eviction import REGULAR, Usage, weakest_first
from ulara.learning.presence import ABSENT_AFTER
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.limits import Limits

log = logging.getLogger(__name__)


class BoundedStreams:
    """A partition's streams by name, with room made for each new stream and ranker."""

    def __init__(self, limits: Limits, counts: OutcomeCounts) -> None:
        self._limits, self._counts = limits, counts
        self.streams: dict[str, StreamLearner] = {}
        self.usage = Usage()
        self._pairs = 0
        """The sum over the streams of their rankers squared."""
        self._changed: set[str] = set()
        self._checkpointed: set[str] = set()
        self._unswept: set[str] = set()
        """Streams that have been used since they were last searched for unused rankers."""

    def drop(self, name: str) -> None:
        """Forget a stream."""
        if stream := self.streams.pop(name, None):
            self._pairs -= len(stream.slots) ** 2
            self.usage.evict(name, self._limits.max_streams)
            self._unswept.discard(name)
            # A name that no checkpoint holds needs no deleting, and keeping it would be a leak.
            (self._changed.add if name in self._checkpointed else self._changed.discard)(name)

    def drop_rankers(self, name: str, unwanted: Container[str]) -> list[str]:
        """Forget these rankers of a stream. Returns those that it had."""
        stream = self.streams[name]
        if rankers := [ranker for ranker in stream.slots if ranker in unwanted]:
            self._pairs -= len(stream.slots) ** 2 - (len(stream.slots) - len(rankers)) ** 2
            stream.drop_rankers(rankers)
            self._changed.add(name)
        return rankers

    def evict(self, name: str) -> None:
        """Forget a stream to make room."""
        if self._counts.is_worth_logging("streams_evicted") or self.usage.is_regular(name):
            log.warning(
                "stream %r is evicted, to stay within max_streams and max_ranker_pairs (%d so far)",
                *(name, self._counts["streams_evicted"]),
            )
        self.drop(name)

    def evict_rankers(self, name: str, unwanted: Container[str]) -> bool:
        """Forget these rankers of a stream to make room. Says whether it had any of them."""
        for ranker in self.streams[name].slots:
            if ranker in unwanted:
                self._log_ranker_eviction(name, ranker)
        return bool(self.drop_rankers(name, unwanted))

    def _log_ranker_eviction(self, name: str, ranker: str) -> None:
        is_regular = self.streams[name].usage.is_regular(ranker)
        if self._counts.is_worth_logging("rankers_evicted") or is_regular:
            log.warning(
                "ranker %r of stream %r is evicted, to stay within max_rankers and "
                "max_ranker_pairs (%d so far)",
                *(ranker, name, self._counts["rankers_evicted"]),
            )

    def _use(self, name: str, times: int) -> None:
        self.usage.use(name, times)
        self._changed.add(name)
        self._unswept.add(name)

    def _add_stream(self, name: str) -> StreamLearner:
        while len(self.streams) >= self._limits.max_streams:
            self._evict_stream(name, REGULAR)
        self.streams[name] = StreamLearner()
        return self.streams[name]

    def _add_rankers(self, name: str, rankers: Sequence[str]) -> None:
        stream = self.streams[name]
        self._pairs += (len(stream.slots) + len(rankers)) ** 2 - len(stream.slots) ** 2
        stream.add_rankers(rankers)

    def _fits(self, stream: StreamLearner, more: int) -> bool:
        before, after = len(stream.slots), len(stream.slots) + more
        pairs = self._pairs + after**2 - before**2
        return after <= self._limits.max_rankers and pairs <= self._limits.max_ranker_pairs

    def _seat(self, name: str, newcomers: list[str], present: frozenset[str]) -> bool:
        """Give slots to one request's new rankers, unless that would evict a name that is in use.

        A refused name is remembered, and may displace any other once it has `REGULAR` uses.
        """
        stream = self.streams[name]
        usage, most = stream.usage, self._limits.max_rankers
        uses = 1 + min(map(usage.earlier_uses, newcomers))
        lacking = len(stream.slots) + len(newcomers) - most
        if lacking > 0 and uses < REGULAR and lacking > len(_strays(stream) - present):
            return self._refuse(name, newcomers)
        while newcomers and not self._fits(stream, len(newcomers)):
            weakest = usage.weakest(present)
            is_full = len(stream.slots) + len(newcomers) > most
            if weakest is not None and (is_full or usage.uses[weakest] == 1):
                self._log_ranker_eviction(name, weakest)
                stream.replace_ranker(weakest, newcomers.pop())
            elif not self._free_pairs(name, present, uses):
                if uses < REGULAR and len(self.streams) > 1:
                    return self._refuse(name, newcomers)
                break
        if newcomers:
            self._add_rankers(name, newcomers)
        return True

    def _refuse(self, name: str, newcomers: Sequence[str]) -> bool:
        usage = self.streams[name].usage
        for ranker in newcomers:
            usage.use(ranker, 1)
            usage.evict(ranker)
        if self._counts.is_worth_logging("requests_of_strangers"):
            log.warning(
                "a request of stream %r is fused but not learned from: its %d new rankers do not "
                "fit max_rankers or max_ranker_pairs (%d such so far)",
                *(name, len(newcomers), self._counts["requests_of_strangers"]),
            )
        return False

    def _free_pairs(self, asking: str, present: frozenset[str], most_uses: int) -> bool:
        """Evict unused rankers if there are any, and otherwise a stream of at most so many uses."""
        for name in sorted(self._unswept, key=lambda each: (-len(self.streams[each].slots), each)):
            stream = self.streams[name]
            unused = _strays(stream) | stream.statistics.unseen_for(ABSENT_AFTER)
            if name != asking:
                self._unswept.remove(name)
            if self.evict_rankers(name, unused - present if name == asking else unused):
                return True
        return self._evict_stream(asking, most_uses)

    def _evict_stream(self, spared: str, most_uses: int) -> bool:
        weakest = self.usage.weakest((spared,))
        if weakest is None or self.usage.uses[weakest] > most_uses:
            return False
        self.evict(weakest)
        return True


def _strays(stream: StreamLearner) -> set[str]:
    """The rankers with under `REGULAR` uses that were in under half of the stream's requests."""
    least = min(REGULAR, stream.statistics.queries / 2)
    return {ranker for ranker, uses in stream.usage.uses.items() if uses < least}


def share_limits(partitions: Collection[BoundedStreams], limits: Limits) -> set[BoundedStreams]:
    """Evict until the partitions together fit the limits. Returns those that lost anything.

    Each partition keeps to the limits by itself, but a flood gives each one names of its own. Only
    names with under `REGULAR` uses are evicted here.
    """
    holders: defaultdict[str, list[BoundedStreams]] = defaultdict(list)
    for partition in partitions:
        for name in partition.streams:
            holders[name].append(partition)
    pairs, young, latest = {}, {}, {}
    for name, held in holders.items():
        parts = [each.streams[name].statistics for each in held]
        pairs[name] = len({ranker for part in parts for ranker in part.rankers}) ** 2
        if (uses := sum(each.usage.uses[name] for each in held)) < REGULAR:
            young[name] = uses
            latest[name] = max(part.times[-1] if len(part.times) else 0 for part in parts)

    changed: set[BoundedStreams] = set()
    count, size = len(young), sum(pairs[name] for name in young)
    share = limits.max_rankers
    if sum(pairs.values()) - size > limits.max_ranker_pairs:
        share = min(share, isqrt(limits.max_ranker_pairs // (len(pairs) - count)) or 1)
    for name in weakest_first(young, latest):
        if count == 1 or (count <= limits.max_streams and size <= limits.max_ranker_pairs):
            break
        count, size = count - 1, size - pairs.pop(name)
        for partition in holders[name]:
            partition.evict(name)
        changed.update(holders[name])
    for name, own in pairs.items():
        room = limits.max_rankers if name in young else share
        if own > room**2:
            changed |= _narrow(name, holders[name], room)
    return changed


def _narrow(name: str, holders: Sequence[BoundedStreams], room: int) -> set[BoundedStreams]:
    """Evict until a stream has at most `room` rankers with under `REGULAR` uses."""
    uses, latest = Counter[str](), dict[str, float]()
    for partition in holders:
        own = partition.streams[name].usage.uses
        uses.update(own)
        latest |= {ranker: place / len(own) for place, ranker in enumerate(own)}
    young = {ranker: count for ranker, count in uses.items() if count < REGULAR}
    unwanted = set(weakest_first(young, latest)[:-room])
    return {each for each in holders if each.evict_rankers(name, unwanted)}
