"""One stream's learning, on one partition."""

from collections.abc import Iterator, Sequence
from operator import mul, sub
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Flags
from ulara.learning import agreement, distinct, presence
from ulara.learning.agreement import Agreement
from ulara.learning.eviction import REGULAR, Usage
from ulara.learning.learner import Step
from ulara.learning.learners import LEARNERS
from ulara.learning.statistics import REMEMBERED_TIMES, Statistics
from ulara.monitor import checkpoint
from ulara.monitor.findings import Finding
from ulara.monitor.history import STEPS, History, Tier
from ulara.monitor.monitor import Monitor, Notes, Watched
from ulara.monitor.observations import Observations
from ulara.schemas.controls import Control
from ulara.schemas.messages import Message
from ulara.schemas.settings import StreamSettings
from ulara.state.format import Changes, Fields, deserialise, section, serialise

SUMMARY = "summary:"
"""A stream's field for readers of weights has this prefix, followed by the stream's name."""
_RANKERS = "rankers:"
_HISTORY = tuple(f"history-{step}s:" for step in STEPS)
_MOST_PAIRS_AT_ONCE = 2**15
SWEEP_EVERY = 256
"""After so many requests, a stream is searched for rankers that have gone."""
_PROBATION = 128
"""A condition that 0.1.0 stored stays open for so many requests, while the detectors warm up."""


def field_names(stream: str) -> list[str]:
    """The fields of a checkpoint that hold this stream."""
    return [
        prefix + stream
        for prefix in (SUMMARY, _RANKERS, *_HISTORY, *checkpoint.FIELDS, *distinct.FIELDS)
    ]


def _without_the_first_monitor(old: Any) -> Any:
    """The conditions of version 1's monitor are kept, and its running statistics are not."""
    notes = old["notes"]
    kept = {"conditions": {"open": notes["conditions"]}, "time": notes["time"]}
    return {"usage": old["standing"], "notes": kept}


@section("rankers", _without_the_first_monitor)
class _Rankers(Struct):
    usage: Usage
    notes: Notes
    retired: dict[str, float] = {}
    learned_from: list[str] = []


class StreamLearner:
    """Keeps a stream's statistics and health, and the slots of its rankers."""

    def __init__(self) -> None:
        self.statistics, self.usage = Statistics(), Usage()
        self.distinct = distinct.DistinctQueries()
        self.monitor, self.history = Monitor(), History()
        self.slots: dict[str, int] = {}
        self.retired: dict[str, float] = {}
        """The operator's retirements that have been acted on, as in `Control.retired`."""
        self._learned_from: list[str] = []
        """The rankers whose lists could be learned from at the last sweep."""
        self._monitor_fields = checkpoint.MonitorFields()

    def learn(
        self,
        requests: Requests,
        times: Sequence[float],
        messages: Sequence[Message],
        settings: StreamSettings,
    ) -> list[Finding]:
        """Update the monitor, and then every learner's sums. Each ranker must have a slot."""
        statistics, monitor, findings = self.statistics, self.monitor, []
        recent = np.concatenate((statistics.times, times))
        if not statistics.queries:
            self._learned_from = sorted(requests[0].rankers)
        for part, pairs in _within_memory(requests):
            own = slice(part.first - requests.end, part.end - requests.end or None)
            slots, agreed = part.looked_up(self.slots, 0, np.int32), agreement.measure(part, pairs)
            count, arrivals, size = statistics.queries, recent[own], part.end - part.first
            seen, is_distinct = monitor.observer.observe(
                part, messages[own], slots, agreed, arrivals, count, self.distinct
            )
            watched = Watched(part, messages[own], statistics.rankers, settings.store_queries)
            whole, end = Step(part, slots, agreed, is_distinct, monitor.is_trusted, settings), 0
            while (first := end) < size:
                is_trusted = monitor.is_trusted
                end, finding = monitor.watch(seen, first, watched)
                findings += [finding] if finding else []
                is_whole = end - first == size
                step = whole if is_whole else _part_of(whole, seen, first, end, is_trusted)
                for name, learner in LEARNERS.items():
                    learner.learn(step, statistics.sums[name])
                    # What was learned of a ranker before it changed does not describe it now.
                    for slot in () if learner.is_exact else monitor.settled:
                        statistics.sums[name].clear(slot)
            presence.note(part, slots, arrivals, count, statistics.last_seen)
            statistics.queries += size
        self.usage.use_in_turn(requests.rankers, len(self.slots))
        statistics.times = recent[-REMEMBERED_TIMES:].copy()
        return findings

    def sweep(self) -> frozenset[str]:
        """Return the rankers that have gone. If one has joined or mended, count queries afresh."""
        statistics, uses = self.statistics, self.usage.uses
        trusted = zip(statistics.rankers, self.monitor.is_trusted.tolist(), strict=True)
        learned_from = sorted(r for r, is_trusted in trusted if is_trusted and uses[r] == REGULAR)
        if not set(learned_from).issubset(self._learned_from):
            self.distinct.clear()
        self._learned_from = learned_from
        passing = {r for r in statistics.unseen_for(SWEEP_EVERY) if uses[r] < REGULAR}
        return statistics.unseen_for(presence.RETIRED_AFTER) | passing

    def newly_retired(self, control: Control) -> set[str]:
        """The rankers that an operator has retired since the last call."""
        before, self.retired = self.retired, control.retired
        return {ranker for ranker, time in control.retired.items() if time != before.get(ranker)}

    def add_to_history(
        self, time: float, shares: dict[str, float], *, if_moved: bool = False
    ) -> bool:
        """Note these weights and the rankers' present figures, and return whether that was done."""
        rankers = self.statistics.rankers
        weights = [shares.get(ranker, 0.0) for ranker in rankers]
        if if_moved and not self.history.differs(rankers, weights):
            return False
        values = np.column_stack((weights, self.monitor.figures.current()))
        self.history.add(time, self.statistics.queries, rankers, values)
        return True

    def add_rankers(self, rankers: Sequence[str]) -> None:
        """Give these rankers new slots."""
        self._take(self.statistics.extended(rankers))
        self.monitor.resize(len(self.slots))

    def replace_ranker(self, old: str, new: str) -> None:
        """Forget a ranker, and give its slot to another."""
        self.slots[new] = slot = self._vacate(old)
        self.statistics.rankers[slot] = new
        self.monitor.clear(slot)
        for sums in self.statistics.sums.values():
            sums.clear(slot)

    def drop_rankers(self, rankers: Sequence[str]) -> None:
        """Forget these rankers, and free their room."""
        for ranker in rankers:
            self._vacate(ranker)
        kept = self.statistics.slots_without(set(rankers))
        self.monitor.keep_only(kept)
        self._take(self.statistics.only(kept))

    def _vacate(self, ranker: str) -> int:
        self.usage.evict(ranker)
        self.monitor.forget(ranker)
        return self.slots.pop(ranker)

    def _take(self, statistics: Statistics) -> None:
        self.statistics = statistics
        self.slots = {ranker: slot for slot, ranker in enumerate(statistics.rankers)}

    def changes(self, name: str) -> Changes:
        """The stream's fields, less those that have not changed since the last call."""
        rankers = _Rankers(self.usage, self.monitor.notes, self.retired, self._learned_from)
        tiers, levels, self.history.changed = self.history.tiers, self.history.changed, set()
        return {
            SUMMARY + name: self.statistics.to_bytes(),
            _RANKERS + name: serialise(rankers),
            **self._monitor_fields.changes(self.monitor, name),
            **self.distinct.changes(name),
            **{_HISTORY[level] + name: serialise(tiers[level]) for level in sorted(levels)},
        }

    def restore(self, name: str, fields: Fields) -> None:
        """Continue from a checkpoint, or raise a `StateError` that names the field."""
        summary, place, tiers = SUMMARY + name, _RANKERS + name, [each + name for each in _HISTORY]
        self._take(Statistics.from_bytes(fields.get(summary, b""), summary))
        self.distinct.restore(name, fields)
        rankers = deserialise(fields.get(place, b""), _Rankers, place)
        self.usage, self.retired = rankers.usage, rankers.retired
        self._learned_from, self.monitor.notes = rankers.learned_from, rankers.notes
        conditions = rankers.notes.conditions
        for key in conditions.open:
            conditions.opened_at.setdefault(key, self.statistics.queries + _PROBATION)
        self.monitor.resize(len(self.slots))
        self.monitor.trust(self.statistics.rankers)
        checkpoint.restore(self.monitor, name, fields)
        self.history = History([deserialise(fields.get(tier, b""), Tier, tier) for tier in tiers])


def _part_of(whole: Step, seen: Observations, first: int, end: int, is_trusted: Flags) -> Step:
    """Some of a step's requests, over which the monitor's trust did not change."""
    start, last = seen.requests[first], seen.requests[end - 1]
    lists = slice(start["first_list"], last["first_list"] + last["lists"])
    pairs = slice(start["first_pair"], last["first_pair"] + last["lists"] ** 2)
    requests = whole.requests
    return replace(
        whole,
        requests=Requests(requests.batch, requests.first + first, requests.first + end),
        slots=whole.slots[lists],
        agreement=Agreement(whole.agreement.overlap[pairs], whole.agreement.order[pairs]),
        is_distinct=whole.is_distinct[first:end],
        is_trusted=is_trusted,
    )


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
