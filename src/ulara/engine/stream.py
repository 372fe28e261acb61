"""One stream's learning, on one partition."""

from collections import Counter
from collections.abc import Iterator, Sequence
from operator import mul, sub

import numpy as np
from msgspec import Struct, field

from ulara.fusion.batch import Requests
from ulara.learning import agreement, distinct, presence
from ulara.learning.eviction import Usage
from ulara.learning.learner import Step
from ulara.learning.learners import LEARNERS
from ulara.learning.statistics import REMEMBERED_TIMES, Statistics
from ulara.learning.sums import Sums
from ulara.monitor import state
from ulara.monitor.figures import figures
from ulara.monitor.findings import Finding
from ulara.monitor.history import STEPS, History, Tier
from ulara.monitor.monitor import Monitor, Notes
from ulara.schemas.errors import StateError
from ulara.schemas.messages import Message
from ulara.schemas.settings import StreamSettings
from ulara.state.format import Changes, Fields, deserialise, serialise

SUMMARY = "summary:"
"""Begins the name of each field that readers of weights need. The stream's name follows."""
_RANKERS = "rankers:"
_HISTORY = tuple(f"history-{step}s:" for step in STEPS)
_MOST_PAIRS_AT_ONCE = 2**15


def field_names(stream: str) -> list[str]:
    """The fields of a checkpoint that hold this stream."""
    return [prefix + stream for prefix in (SUMMARY, _RANKERS, *_HISTORY, *distinct.FIELDS)]


class _Rankers(Struct):
    usage: Usage = field(name="standing")
    monitor: bytes
    notes: Notes


class StreamLearner:
    """Keeps a stream's evidence and health, and the slots of its rankers."""

    def __init__(self) -> None:
        self.distinct = distinct.DistinctQueries()
        self.statistics, self.usage = Statistics(), Usage()
        self.monitor, self.history = Monitor(), History()
        self.slots: dict[str, int] = {}

    def learn(
        self,
        requests: Requests,
        times: Sequence[float],
        messages: Sequence[Message],
        settings: StreamSettings,
        partitions: int,
    ) -> list[Finding]:
        """Update every method's sums, and the monitor. Each ranker must have a slot."""
        statistics, sums, findings = self.statistics, self.statistics.sums, []
        recent = np.concatenate((statistics.times, times))
        for part, pairs in _within_memory(requests):
            slots = part.looked_up(self.slots, 0, np.int32)
            agreed = agreement.measure(part, pairs)
            own = slice(part.first - requests.end, part.end - requests.end or None)
            keys = distinct.query_keys(part, messages[own])
            is_distinct = self.distinct.admit(keys, np.ones(len(part), bool))
            is_trusted = np.ones(len(self.slots), bool)
            step = Step(part, slots, agreed, is_distinct, is_trusted, settings, partitions)
            for name, learner in LEARNERS.items():
                learner.learn(step, sums[name])
            presence.note(part, slots, recent[own], statistics.queries, statistics.last_seen)
            statistics.queries += len(part)
            findings += self.monitor.observe(
                part, slots, agreed, recent[own], messages[own], statistics.rankers
            )
        # In the order of last use, which does not depend on the batching.
        for ranker, uses in reversed(Counter(reversed(requests.rankers)).items()):
            self.usage.use(ranker, uses)
        statistics.times = recent[-REMEMBERED_TIMES:].copy()
        return findings

    def add_to_history(
        self, time: float, shares: dict[str, float], *, if_moved: bool = False
    ) -> bool:
        """Note these weights and the rankers' present figures, and return whether that was done."""
        rankers = self.statistics.rankers
        weights = [shares.get(ranker, 0.0) for ranker in rankers]
        if if_moved and not self.history.differs(rankers, weights):
            return False
        values = np.column_stack((weights, figures(self.monitor.sums.own)))
        self.history.add(time, self.statistics.queries, rankers, values)
        return True

    def add_rankers(self, rankers: Sequence[str]) -> None:
        """Give these rankers new slots."""
        self._take(self.statistics.extended(rankers))
        self.monitor.sums = self.monitor.sums.resized(len(self.slots))

    def replace_ranker(self, old: str, new: str) -> None:
        """Forget a ranker, and give its slot to another."""
        self.slots[new] = slot = self._vacate(old)
        self.statistics.rankers[slot] = new
        for sums in (*self.statistics.sums.values(), self.monitor.sums):
            sums.clear(slot)

    def drop_rankers(self, rankers: Sequence[str]) -> None:
        """Forget these rankers, and free their room."""
        for ranker in rankers:
            self._vacate(ranker)
        kept = self.statistics.slots_without(set(rankers))
        self.monitor.sums = self.monitor.sums.only(kept)
        self._take(self.statistics.only(kept))

    def _vacate(self, ranker: str) -> int:
        self.usage.evict(ranker)
        self.monitor.forget(ranker, self.slots)
        return self.slots.pop(ranker)

    def _take(self, statistics: Statistics) -> None:
        self.statistics = statistics
        self.slots = {ranker: slot for slot, ranker in enumerate(statistics.rankers)}

    def changes(self, name: str) -> Changes:
        """The stream's fields, less the tiers of history that have gained no point."""
        rankers = _Rankers(self.usage, self.monitor.sums.to_bytes(), self.monitor.notes)
        tiers, levels, self.history.changed = self.history.tiers, self.history.changed, set()
        return {
            SUMMARY + name: self.statistics.to_bytes(),
            _RANKERS + name: serialise(rankers),
            **self.distinct.changes(name),
            **{_HISTORY[level] + name: serialise(tiers[level]) for level in sorted(levels)},
        }

    def restore(self, name: str, fields: Fields) -> None:
        """Continue from a checkpoint, or raise a `StateError` that names the field."""
        summary, place, tiers = SUMMARY + name, _RANKERS + name, [each + name for each in _HISTORY]
        self._take(Statistics.from_bytes(fields.get(summary, b""), summary))
        self.distinct.restore(name, fields)
        rankers = deserialise(fields.get(place, b""), _Rankers, place)
        try:
            sums = Sums.from_bytes(state.SHAPE, len(self.slots), rankers.monitor)
        except ValueError:
            raise StateError(f"{place} is corrupt: it does not fit {summary}") from None
        self.usage, self.monitor = rankers.usage, Monitor(sums, rankers.notes)
        self.history = History([deserialise(fields.get(tier, b""), Tier, tier) for tier in tiers])


def _within_memory(requests: Requests) -> Iterator[tuple[Requests, int]]:
    """The requests in parts, each with its number of pairs of lists, which stays moderate."""
    if len(requests) == 1:
        yield requests, len(requests.rankers) ** 2
        return
    first_lists = requests.batch.first_lists[requests.first : requests.end + 1]
    counts = list(map(sub, first_lists[1:], first_lists))
    pairs = sum(map(mul, counts, counts))
    if pairs <= _MOST_PAIRS_AT_ONCE:
        yield requests, pairs
        return
    middle = (requests.first + requests.end) // 2
    yield from _within_memory(Requests(requests.batch, requests.first, middle))
    yield from _within_memory(Requests(requests.batch, middle, requests.end))
