"""All that one partition has learned, kept within the limits."""

from collections.abc import Sequence

from ulara.engine.evidence import Evidence
from ulara.engine.intake import Group
from ulara.engine.standing import Standing
from ulara.engine.stored import Changes, Fields, seal, unseal
from ulara.engine.stream import StreamLearner
from ulara.engine.tally import Tally
from ulara.schemas.messages import Alert
from ulara.schemas.settings import Settings

SUMMARY = "summary:"
"""Begins the name of each field that readers of weights need. The stream's name follows."""
_RANKERS = "rankers:"
_STREAMS = "streams"


class Learner:
    """A partition's streams."""

    def __init__(self, settings: Settings, counts: Tally) -> None:
        self._settings, self._counts = settings, counts
        self.streams: dict[str, StreamLearner] = {}
        self._standing = Standing()
        self._pairs = 0
        self._changed: set[str] = set()

    def learn(self, group: Group, times: Sequence[float]) -> list[Alert]:
        """Learn from requests, each with the time at which it arrived."""
        stream = self.streams.get(group.stream) or self._add_stream(group.stream)
        newcomers = [r for r in dict.fromkeys(group.requests.rankers) if r not in stream.slots]
        if newcomers and not self._fits(stream, len(newcomers)) and len(times) > 1:
            # Evictions must not depend on how the requests happened to be batched.
            singles = zip(group.singly(), times, strict=True)
            return [alert for single, time in singles for alert in self.learn(single, [time])]
        if newcomers:
            self._seat(group.stream, newcomers, frozenset(group.requests.rankers))
        stream.learn(group.requests, times)
        self._standing.use(group.stream, len(times))
        self._changed.add(group.stream)
        return []

    def drop(self, name: str) -> None:
        """Forget a stream."""
        if stream := self.streams.pop(name, None):
            self._pairs -= len(stream.slots) ** 2
            self._standing.evict(name)
            self._changed.add(name)

    def _add_stream(self, name: str) -> StreamLearner:
        while len(self.streams) >= self._settings.max_streams:
            self._evict_stream(name)
        self.streams[name] = StreamLearner(self._settings.of(name), Evidence(), Standing())
        return self.streams[name]

    def _evict_stream(self, spared: str) -> bool:
        if (weakest := self._standing.weakest(frozenset([spared]))) is not None:
            self.drop(weakest)
            self._counts["streams_evicted"] += 1
        return weakest is not None

    def _fits(self, stream: StreamLearner, more: int) -> bool:
        before, after = len(stream.slots), len(stream.slots) + more
        pairs = self._pairs + after**2 - before**2
        return after <= self._settings.max_rankers and pairs <= self._settings.max_ranker_pairs

    def _seat(self, name: str, newcomers: list[str], present: frozenset[str]) -> None:
        """Find slots for one request's new rankers, at the cost of the least used names."""
        stream = self.streams[name]
        while newcomers and not self._fits(stream, len(newcomers)):
            weakest = stream.standing.weakest(present)
            is_full = len(stream.slots) + len(newcomers) > self._settings.max_rankers
            if weakest is not None and (is_full or stream.standing.uses[weakest] == 1):
                stream.replace_ranker(weakest, newcomers.pop())
                self._counts["rankers_evicted"] += 1
            elif not self._free_pairs(name):
                break
        if newcomers:
            self._pairs += (len(stream.slots) + len(newcomers)) ** 2 - len(stream.slots) ** 2
            stream.add_rankers(newcomers)

    def _free_pairs(self, spared: str) -> bool:
        """Shrink the widest stream that holds rankers seen only once; failing that, evict one."""
        for name, stream in sorted(self.streams.items(), key=lambda each: -len(each[1].slots)):
            strays = [ranker for ranker, uses in stream.standing.uses.items() if uses == 1]
            if name != spared and strays and stream.evidence.queries > 1:
                self._pairs -= len(stream.slots) ** 2 - (len(stream.slots) - len(strays)) ** 2
                stream.drop_rankers(strays)
                self._counts["rankers_evicted"] += len(strays)
                self._changed.add(name)
                return True
        return self._evict_stream(spared)

    def changes(self) -> Changes:
        """The streams that changed since the last call."""
        changes: Changes = {_STREAMS: seal(self._standing)} if self._changed else {}
        for name in self._changed:
            stream = self.streams.get(name)
            changes[SUMMARY + name] = stream.evidence.to_bytes() if stream else None
            changes[_RANKERS + name] = seal(stream.standing) if stream else None
        self._changed = set()
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint. Call it on a new learner."""
        if _STREAMS not in fields:
            return
        self._standing = unseal(fields[_STREAMS], Standing, _STREAMS)
        for name in self._standing.uses:
            summary, rankers = SUMMARY + name, _RANKERS + name
            evidence = Evidence.from_bytes(fields.get(summary, b""), summary)
            standing = unseal(fields.get(rankers, b""), Standing, rankers)
            self.streams[name] = StreamLearner(self._settings.of(name), evidence, standing)
            self._pairs += len(evidence.rankers) ** 2
