"""One stream's learning, on one partition."""

from collections.abc import Container, Iterator, Sequence
from operator import mul, sub
from typing import Protocol

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Floats
from ulara.learning import agreement, distinct, presence
from ulara.learning.agreement import Agreement
from ulara.learning.eviction import REGULAR, Usage
from ulara.learning.learner import Step
from ulara.learning.learners import LEARNERS
from ulara.learning.statistics import REMEMBERED_TIMES, Statistics
from ulara.monitor.history import STEPS, History, Tier
from ulara.monitor.incidents import ACCEPTED, REQUESTS, Record
from ulara.monitor.kinds import CHANGED, DEGRADED
from ulara.monitor.monitor import RELEASED_PREFIXES, Monitor
from ulara.monitor.recorder import Compared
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
_FEWEST_USES_LOGGED = 4
"""A name with fewer uses is not taken out of the monitor's logs, which a flood would make slow."""
_PREFIXES = (
    SUMMARY,
    _RANKERS,
    *_HISTORY,
    *Monitor().prefixes,
    *RELEASED_PREFIXES,
    *distinct.FIELDS,
)


def field_names(stream: str) -> list[str]:
    """Return the fields of a checkpoint that may hold this stream."""
    return [prefix + stream for prefix in _PREFIXES]


@section("rankers", lambda old: {"usage": old["standing"]}, lambda old: old)
class _Rankers(Struct):
    """Versions 1 and 2 also held the monitor's own notes. The incidents are in their record."""

    usage: Usage
    retired: dict[str, float] = {}
    learned_from: list[str] = []
    deployments: dict[str, tuple[int, float]] = {}


class Supervisor(Protocol):
    """What a stream asks about its incidents while it learns."""

    @property
    def record(self) -> Record:
        """The stream's incidents."""

    @property
    def left_out(self) -> Container[str]:
        """The rankers from which nothing may be learned."""

    def review(self, cause: Message) -> None:
        """Decide on the stream's health, just after this request."""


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
        self._deployments: dict[str, tuple[int, float]] = {}
        """By ranker, the hash of its main version, and when it last changed for good."""

    def learn(
        self,
        requests: Requests,
        times: Sequence[float],
        messages: Sequence[Message],
        settings: StreamSettings,
        supervisor: Supervisor,
    ) -> None:
        """Update the monitor, and every learner's sums. Each ranker must have a slot."""
        statistics, monitor = self.statistics, self.monitor
        recent, monitor.keeps_texts = (
            np.concatenate((statistics.times, times)),
            settings.store_queries,
        )
        if not statistics.queries:
            self._learned_from = sorted(requests[0].rankers)
        for part, pairs in _within_memory(requests):
            own = slice(part.first - requests.end, part.end - requests.end or None)
            compared, end = self._compared(part, pairs, messages[own], recent[own]), 0
            doubted = _doubted(supervisor.record)
            measured = monitor.measure(compared, statistics.rankers, doubted, self.distinct)
            while (first := end) < len(part):
                left_out = supervisor.left_out
                is_trusted = np.array([r not in left_out for r in statistics.rankers], bool)
                end, is_due = monitor.add_requests(compared, measured, first)
                step = Step(
                    part,
                    compared.slots,
                    compared.agreement,
                    measured.is_distinct,
                    is_trusted,
                    settings,
                )
                step = step if end - first == len(part) else _part_of(step, first, end)
                for name, learner in LEARNERS.items():
                    learner.learn(step, statistics.sums[name])
                if is_due:
                    supervisor.review(compared.messages[end - 1])
            presence.note(
                part, compared.slots, compared.arrivals, statistics.queries, statistics.last_seen
            )
            statistics.queries += len(part)
        self.usage.use_in_turn(requests.rankers, len(self.slots))
        statistics.times = recent[-REMEMBERED_TIMES:].copy()

    def probe(
        self,
        requests: Requests,
        times: Sequence[float],
        messages: Sequence[Message],
        settings: StreamSettings,
        supervisor: Supervisor,
    ) -> None:
        """Show probes to the monitor alone. The arguments are those of `learn`."""
        monitor, doubted = self.monitor, _doubted(supervisor.record)
        monitor.keeps_texts = settings.store_queries
        for position, message in enumerate(messages):
            one, time = requests[position], max(times[position], monitor.time)
            compared = self._compared(one, len(one.rankers) ** 2, [message], np.array([time]))
            monitor.add_probes(
                compared, monitor.measure(compared, self.statistics.rankers, doubted, None), doubted
            )
            supervisor.review(message)
        self.usage.use_in_turn(requests.rankers, len(self.slots))

    def _compared(
        self, requests: Requests, pairs: int, messages: Sequence[Message], arrivals: Floats
    ) -> Compared:
        slots = requests.looked_up(self.slots, 0, np.int32)
        return Compared(requests, messages, slots, agreement.measure(requests, pairs), arrivals)

    def gone_rankers(self) -> frozenset[str]:
        """Return the rankers to retire. One that never became a regular goes sooner."""
        statistics, uses = self.statistics, self.usage.uses
        passing = {r for r in statistics.unseen_for(SWEEP_EVERY) if uses[r] < REGULAR}
        return statistics.unseen_for(presence.RETIRED_AFTER) | passing

    def follow_changed_rankers(self, supervisor: Supervisor) -> None:
        """If a ranker is new, mended or redeployed, let repeated queries be learned from again.

        Otherwise a stream whose queries all repeat would never learn that ranker's weight.
        """
        regulars = (r for r in self.statistics.rankers if self.usage.is_regular(r))
        learned_from = sorted(r for r in regulars if r not in supervisor.left_out)
        has_newcomer = not {*learned_from} <= {*self._learned_from}
        if self._forget_old_deployments(supervisor.record) or has_newcomer:
            self.distinct.clear()
        self._learned_from = learned_from

    def _forget_old_deployments(self, record: Record) -> bool:
        """Clear the sums of rankers with a new version or an accepted change. Say if any has."""
        before, now = self._deployments, dict.fromkeys(self.slots, (0, 0.0)) | self._deployments
        for ranker, version in (
            self.monitor.versions().items() if self.monitor.names.known.versions else ()
        ):
            now[ranker] = version, now.get(ranker, (0, 0.0))[1]
        for each in record.ended:
            if each.how == ACCEPTED and (ranker := each.incident.ranker) in now:
                now[ranker] = now[ranker][0], max(now[ranker][1], each.time)
        self._deployments = {ranker: now[ranker] for ranker in self.slots}
        renewed = [r for r, own in self._deployments.items() if before.get(r, own) != own]
        for name, learner in LEARNERS.items():
            for ranker in () if learner.is_exact else renewed:
                self.statistics.sums[name].clear(self.slots[ranker])
        return bool(renewed)

    def newly_retired(self, control: Control) -> set[str]:
        """Return the rankers that an operator has retired since the last call."""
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
        values = np.column_stack((weights, self.monitor.figures(rankers)))
        self.history.add(time, self.statistics.queries, rankers, values)
        return True

    def add_rankers(self, rankers: Sequence[str]) -> None:
        """Give these rankers new slots."""
        self._take(self.statistics.extended(rankers))

    def replace_ranker(self, old: str, new: str) -> None:
        """Forget a ranker, and give its slot to another."""
        self.slots[new] = slot = self._vacate(old)
        self.statistics.rankers[slot] = new
        for sums in self.statistics.sums.values():
            sums.clear(slot)

    def drop_rankers(self, rankers: Sequence[str]) -> None:
        """Forget these rankers, and free their room."""
        for ranker in rankers:
            self._vacate(ranker)
        self._take(self.statistics.only(self.statistics.slots_without(set(rankers))))

    def _vacate(self, ranker: str) -> int:
        if self.usage.uses.get(ranker, 0) >= _FEWEST_USES_LOGGED:
            self.monitor.drop([ranker])
        self.usage.evict(ranker)
        self._deployments.pop(ranker, None)
        return self.slots.pop(ranker)

    def _take(self, statistics: Statistics) -> None:
        self.statistics = statistics
        self.slots = {ranker: slot for slot, ranker in enumerate(statistics.rankers)}

    def changes(self, name: str) -> Changes:
        """Return the stream's fields, less those that have not changed since the last call."""
        rankers = _Rankers(self.usage, self.retired, self._learned_from, self._deployments)
        tiers, levels, self.history.changed = self.history.tiers, self.history.changed, set()
        return {
            SUMMARY + name: self.statistics.to_bytes(),
            _RANKERS + name: serialise(rankers),
            **self.monitor.changes(name),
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
        self._learned_from, self._deployments = rankers.learned_from, rankers.deployments
        self.monitor.restore(name, fields)
        # State from before the monitor's logs has none, and its incidents must stay in the past.
        log = self.monitor.logs[REQUESTS]
        log.last_time = max(log.last_time, float(self.statistics.times.max(initial=0)))
        self.history = History([deserialise(fields.get(tier, b""), Tier, tier) for tier in tiers])


def _doubted(record: Record) -> set[str]:
    """Return the rankers whose results are not their usual ones."""
    return {each.ranker for each in record.open if each.kind in (CHANGED, DEGRADED)}


def _part_of(whole: Step, first: int, end: int) -> Step:
    """Return some of a step's requests, between two reviews."""
    requests = whole.requests
    starts = np.array(requests.batch.first_lists[requests.first : requests.first + end + 1])
    lists, squares = starts - starts[0], np.diff(starts) ** 2
    pairs = slice(squares[:first].sum(), squares.sum())
    return replace(
        whole,
        requests=Requests(requests.batch, requests.first + first, requests.first + end),
        slots=whole.slots[lists[first] : lists[end]],
        agreement=Agreement(whole.agreement.overlap[pairs], whole.agreement.order[pairs]),
        is_distinct=whole.is_distinct[first:end],
    )


def _within_memory(requests: Requests) -> Iterator[tuple[Requests, int]]:
    """Yield the requests in parts, each with its number of pairs of lists, which stays moderate."""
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
