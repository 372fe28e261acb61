"""All that one partition has learned, kept within the limits."""

from collections.abc import Container, Sequence

from ulara.engine.planner import Planner
from ulara.engine.stream import StreamLearner, field_names
from ulara.ingest.counts import Counts
from ulara.ingest.intake import RequestGroup
from ulara.learning.eviction import REGULAR, Usage
from ulara.learning.statistics import Statistics
from ulara.monitor.findings import Finding
from ulara.schemas.settings import Settings
from ulara.state.format import Changes, Fields, deserialise, serialise

_STREAMS = "streams"


class Streams:
    """A partition's streams."""

    def __init__(self, settings: Settings, counts: Counts) -> None:
        self._settings, self._counts = settings, counts
        self.partitions = 1
        """How many share the requests, so that together they forget as fast as one would."""
        self.streams: dict[str, StreamLearner] = {}
        self._planner = Planner(settings, lambda name: [self.streams[name].statistics])
        self.usage = Usage()
        self._pairs = 0
        self._changed: set[str] = set()
        self._checkpointed: set[str] = set()

    def learn(self, group: RequestGroup, times: Sequence[float]) -> list[Finding]:
        """Learn from requests, each with the time at which it arrived.

        `incidents.settle` turns the findings into alerts.
        """
        name, findings = group.stream, []
        stream = self.streams.get(name) or self._add_stream(name)
        # A point of history is taken at its own request, however the requests were batched.
        while (
            times
            and (due := stream.history.first_due(times, stream.statistics.queries)) is not None
        ):
            findings += self._learn(stream, group.part(0, due + 1), times[: due + 1])
            stream.add_to_history(times[due], self._planner.plan_for(name).fuser.weights.shares())
            group, times = group.part(due + 1, len(times)), times[due + 1 :]
        return findings + self._learn(stream, group, times) if times else findings

    def _learn(
        self, stream: StreamLearner, group: RequestGroup, times: Sequence[float]
    ) -> list[Finding]:
        name = group.stream
        newcomers = [r for r in dict.fromkeys(group.requests.rankers) if r not in stream.slots]
        if newcomers and not self._fits(stream, len(newcomers)) and len(times) > 1:
            # Nor do evictions depend on the batching.
            singles = zip(group.singly(), times, strict=True)
            return [each for one, time in singles for each in self._learn(stream, one, [time])]
        self.usage.use(name, len(times))
        self._changed.add(name)
        if newcomers and not self._seat(name, newcomers, frozenset(group.requests.rankers)):
            return []
        return stream.learn(
            group.requests, times, group.messages, self._planner.settings_of(name), self.partitions
        )

    def drop(self, name: str) -> None:
        """Forget a stream."""
        if stream := self.streams.pop(name, None):
            self._pairs -= len(stream.slots) ** 2
            self.usage.evict(name, self._settings.max_streams)
            # A name that no checkpoint holds needs no deleting, and keeping it would be a leak.
            (self._changed.add if name in self._checkpointed else self._changed.discard)(name)

    def evict(self, name: str) -> None:
        """Forget a stream to make room."""
        self.drop(name)
        self._counts["streams_evicted"] += 1

    def evict_rankers(self, name: str, unwanted: Container[str]) -> bool:
        """Forget these rankers of a stream to make room. Says whether it had any of them."""
        stream = self.streams[name]
        if rankers := [ranker for ranker in stream.slots if ranker in unwanted]:
            self._pairs -= len(stream.slots) ** 2 - (len(stream.slots) - len(rankers)) ** 2
            stream.drop_rankers(rankers)
            self._counts["rankers_evicted"] += len(rankers)
            self._changed.add(name)
        return bool(rankers)

    def adopt(self, name: str, statistics: Statistics) -> None:
        """Take a stream's evidence from elsewhere, in place of any that we have."""
        self.drop(name)
        stream = self._add_stream(name)
        stream.add_rankers(statistics.rankers)
        stream.statistics = statistics
        for ranker in statistics.rankers:
            stream.usage.use(ranker, statistics.queries)
        self.usage.use(name, statistics.queries)
        self._pairs += len(statistics.rankers) ** 2
        self._changed.add(name)
        while self._pairs > self._settings.max_ranker_pairs and self._free_pairs(
            name, frozenset(statistics.rankers)
        ):
            pass

    def _add_stream(self, name: str) -> StreamLearner:
        while len(self.streams) >= self._settings.max_streams:
            self._evict_stream(name)
        self.streams[name] = StreamLearner()
        return self.streams[name]

    def _evict_stream(self, spared: str, most_uses: int = REGULAR) -> bool:
        weakest = self.usage.weakest((spared,))
        if weakest is None or self.usage.uses[weakest] > most_uses:
            return False
        self.evict(weakest)
        return True

    def _fits(self, stream: StreamLearner, more: int) -> bool:
        before, after = len(stream.slots), len(stream.slots) + more
        pairs = self._pairs + after**2 - before**2
        return after <= self._settings.max_rankers and pairs <= self._settings.max_ranker_pairs

    def _seat(self, name: str, newcomers: list[str], present: frozenset[str]) -> bool:
        """Find slots for one request's new rankers, at the cost of the least used names."""
        stream = self.streams[name]
        usage = stream.usage
        if len(stream.slots) + len(newcomers) > self._settings.max_rankers and self._crowds_out(
            usage, present
        ):
            for ranker in newcomers:
                usage.use(ranker, 1)
                usage.evict(ranker)
            self._counts["requests_of_strangers"] += 1
            return False
        while newcomers and not self._fits(stream, len(newcomers)):
            weakest = usage.weakest(present)
            is_full = len(stream.slots) + len(newcomers) > self._settings.max_rankers
            if weakest is not None and (is_full or usage.uses[weakest] == 1):
                stream.replace_ranker(weakest, newcomers.pop())
                self._counts["rankers_evicted"] += 1
            elif not self._free_pairs(name, present):
                break
        if newcomers:
            self._pairs += (len(stream.slots) + len(newcomers)) ** 2 - len(stream.slots) ** 2
            stream.add_rankers(newcomers)
        return True

    def _crowds_out(self, usage: Usage, present: frozenset[str]) -> bool:
        """Whether a request of nothing but unheard-of names would cost a regular its slot."""
        if any(ranker in usage.uses or usage.remembers(ranker) for ranker in present):
            return False
        regulars = list(usage.uses.values()).count(REGULAR)
        return regulars + len(present) > self._settings.max_rankers

    def _free_pairs(self, asking: str, present: frozenset[str]) -> bool:
        """Make room, at the cost of a regular stream only if nothing else is left."""
        return (
            self._evict_stream(asking, most_uses=REGULAR - 1)
            or self._drop_strays(asking, present)
            or self._evict_stream(asking)
        )

    def _drop_strays(self, asking: str, present: frozenset[str]) -> bool:
        """Shrink the widest stream that holds rankers which are not regulars."""
        for name, stream in sorted(self.streams.items(), key=lambda each: -len(each[1].slots)):
            spared = present if name == asking else ()
            strays = {r for r, uses in stream.usage.uses.items() if uses < REGULAR}
            if self.evict_rankers(name, strays.difference(spared)):
                return True
        return False

    def changes(self) -> Changes:
        """The streams that changed since the last call."""
        changes: Changes = {_STREAMS: serialise(self.usage)} if self._changed else {}
        for name in self._changed:
            if stream := self.streams.get(name):
                changes |= stream.changes(name)
                self._checkpointed.add(name)
            else:
                changes |= dict.fromkeys(field_names(name))
                self._checkpointed.remove(name)
        self._changed = set()
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint. Call it on a new learner."""
        if _STREAMS not in fields:
            return
        self.usage = deserialise(fields[_STREAMS], Usage, _STREAMS)
        for name in self.usage.uses:
            stream = self.streams[name] = StreamLearner()
            stream.restore(name, fields)
            self._pairs += len(stream.slots) ** 2
        self._checkpointed = set(self.streams)
