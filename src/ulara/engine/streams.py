"""All that one partition has learned, kept within the limits."""

import logging
from collections.abc import Callable, Container, Iterable, Sequence
from math import inf
from typing import NamedTuple

from ulara.engine.eviction import BoundedStreams
from ulara.engine.planner import Planner
from ulara.engine.reviews import Reviews
from ulara.engine.stream import SUMMARY, SWEEP_EVERY, StreamLearner, field_names
from ulara.feedback.example import Example
from ulara.feedback.quality import qualities
from ulara.ingest.intake import RequestGroup
from ulara.learning.eviction import REGULAR, Usage
from ulara.learning.statistics import Statistics
from ulara.monitor.incidents import Record
from ulara.monitor.monitor import MOST_ROWS
from ulara.schemas.controls import Control
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.errors import StateError
from ulara.schemas.messages import Alert, Message
from ulara.schemas.settings import Settings
from ulara.state.erasure import Unwanted
from ulara.state.format import Changes, Fields, NewerStateError, deserialise, serialise

_STREAMS = "streams"
_LABELS_IN_DOUBT, _LABELS_IN_CALM = 2, 8
"""So many labelled requests make a review due, while an incident is open and while none is."""
_NO_RECORD = Record()

log = logging.getLogger(__name__)


class Streams(BoundedStreams):
    """All the streams of one partition."""

    def __init__(self, settings: Settings, counts: OutcomeCounts) -> None:
        super().__init__(settings, counts)
        self._settings = settings
        self.reviews = Reviews(Planner(settings, lambda name: [self.streams[name].statistics]))
        """The caller sets its own here, with its planner, so that history shows its weights."""
        self.most_rows = MOST_ROWS
        """So many of each stream's latest requests are kept for reviews."""
        self._alerts: list[Alert] = []
        self.now: Callable[[], float] = lambda: inf
        """A live caller sets its clock here. Arrival times never fall, so after a clock has jumped
        ahead they stay in the future, and history must not follow them there."""

    @property
    def planner(self) -> Planner:
        """The planner whose weights and incidents are in force."""
        return self.reviews.planner

    def take_alerts(self) -> list[Alert]:
        """Return the alerts that reviews have raised since the last call."""
        alerts, self._alerts = self._alerts, []
        return alerts

    def learn(self, group: RequestGroup, times: Sequence[float]) -> None:
        """Learn from requests or probes, each with the time at which it arrived."""
        name = group.stream
        stream = self.streams.get(name) or self._add_stream(name)
        stream.monitor.most_rows = self.most_rows
        if group.messages[0].probe:
            self._learn(stream, group, times)
            return
        now = self.now()
        past = times if max(times, default=0) <= now else [min(time, now) for time in times]
        # Sweeps and points of history come at their own requests, however those were batched.
        while past:
            before = stream.statistics.queries
            end = min(SWEEP_EVERY - before % SWEEP_EVERY, len(past))
            due = stream.history.first_due(past[:end], before)
            end = end if due is None else due + 1
            part = group if end == len(past) else group.part(0, end)
            self._learn(stream, part, times[:end])
            if due is not None:
                stream.add_to_history(past[due], self.planner.shares(name))
            if before < stream.statistics.queries and not stream.statistics.queries % SWEEP_EVERY:
                stream.follow_changed_rankers(_Supervisor(self, name))
                self._retire(name, stream.gone_rankers())
            if end == len(past):
                break
            group, times, past = group.part(end, len(past)), times[end:], past[end:]

    def measure(self, name: str, example: Example) -> None:
        """Show the monitor how each ranker did on a request that has just been labelled."""
        if not ((stream := self.streams.get(name)) and (by_ranker := qualities(example))):
            return
        monitor, is_in_doubt = stream.monitor, self.planner.incidents.get(name, _NO_RECORD).open
        monitor.add_labels(example.source, example.query_key % 2**32, by_ranker, example.time)
        self._changed.add(name)
        # Clicks can only overrule an incident, and cannot open one.
        most = (
            _LABELS_IN_DOUBT
            if is_in_doubt
            else inf
            if example.source == "clicks"
            else _LABELS_IN_CALM
        )
        if monitor.unreviewed_labels >= most:
            self.review(name, Message(example.request_id))

    def review(self, name: str, cause: Message | None = None) -> None:
        """Decide on a stream's health now. `take_alerts` returns what comes of it."""
        self._alerts += self.reviews.hold(name, self.streams[name].monitor, cause)

    def retire_by_controls(self) -> bool:
        """Forget the rankers that an operator has retired. Returns whether there were any."""
        is_changed = False
        for name, control in self.planner.controls.items():
            if (stream := self.streams.get(name)) and control.retired != stream.retired:
                self._retire(name, stream.newly_retired(control))
                self._changed.add(name)
                self.planner.stale(name)
                is_changed = True
        return is_changed

    def _retire(self, name: str, rankers: Container[str]) -> None:
        # A flood of names that come only once must not flood the log.
        usage = self.streams[name].usage
        regulars = {ranker for ranker in usage.uses if usage.is_regular(ranker)}
        for ranker in self.drop_rankers(name, rankers):
            if self._counts.is_worth_logging("rankers_retired") or ranker in regulars:
                count = self._counts["rankers_retired"]
                log.info("ranker %r of stream %r is retired (%d so far)", ranker, name, count)
        self._end_incidents_of_dropped(name)

    def _end_incidents_of_dropped(self, name: str) -> None:
        monitor = self.streams[name].monitor
        if monitor.dropped and name in self.planner.incidents:
            self.review(name)
        monitor.dropped.clear()

    def _add_stream(self, name: str) -> StreamLearner:
        stream = super()._add_stream(name)
        stream.retired = self.planner.controls.get(name, Control()).retired
        return stream

    def note_jumps(self, names: Iterable[str], time: float) -> bool:
        """Take a point of history where a control, a fit or an incident has moved the weights.

        Returns whether any was taken.
        """
        planner, has_taken = self.planner, False
        for name in names:
            fit, record = planner.fits.get(name), planner.incidents.get(name)
            causes = (
                planner.controls.get(name),
                fit and fit.revision,
                (record and record.degraded) or None,
            )
            if (stream := self.streams.get(name)) and causes != stream.history.causes:
                stream.history.causes = causes
                if stream.add_to_history(
                    min(time, self.now()), self.planner.shares(name), if_moved=True
                ):
                    self._changed.add(name)
                    has_taken = True
        return has_taken

    def _learn(self, stream: StreamLearner, group: RequestGroup, times: Sequence[float]) -> None:
        name, requests = group.stream, group.requests
        knows_all = all(map(stream.slots.__contains__, requests.batch.names))
        rankers = () if knows_all else dict.fromkeys(requests.rankers)
        newcomers = [ranker for ranker in rankers if ranker not in stream.slots]
        if newcomers and not self._fits(stream, len(newcomers)) and len(times) > 1:
            # Taking the requests one at a time keeps evictions independent of the batching.
            for one, time in zip(group.singly(), times, strict=True):
                self._learn(stream, one, [time])
            return
        self._use(name, len(times))
        if newcomers and not self._seat(name, newcomers, frozenset(rankers)):
            return
        learn = stream.probe if group.messages[0].probe else stream.learn
        self._end_incidents_of_dropped(name)
        learn(
            requests, times, group.messages, self.planner.settings_of(name), _Supervisor(self, name)
        )

    def adopt(self, name: str, statistics: Statistics) -> None:
        """Take a stream's statistics from elsewhere, in place of any that we have."""
        self.drop(name)
        stream = self._add_stream(name)
        self._add_rankers(name, statistics.rankers)
        stream.statistics = statistics
        for ranker in statistics.rankers:
            stream.usage.use(ranker, statistics.queries)
        self._use(name, statistics.queries)
        present = frozenset(statistics.rankers)
        while self._pairs > self._limits.max_ranker_pairs:
            if not self._free_pairs(name, present, REGULAR):
                break

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase queries and contexts from the monitors, and return their number."""
        erased = {name: own.monitor.erase(name, is_unwanted) for name, own in self.streams.items()}
        self._changed.update(name for name, count in erased.items() if count)
        return sum(erased.values())

    def changes(self) -> Changes:
        """Return the streams that changed since the last call."""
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
        """Continue from a checkpoint, less any damaged stream. Call it on a new learner."""
        if _STREAMS not in fields:
            return
        self.usage = deserialise(fields[_STREAMS], Usage, _STREAMS)
        held = {name.removeprefix(SUMMARY) for name in fields if name.startswith(SUMMARY)}
        damaged = dict.fromkeys(sorted(held - self.usage.uses.keys()), "it is not listed")
        for name in self.usage.uses:
            stream = StreamLearner()
            try:
                stream.restore(name, fields)
                if stream.slots.keys() != stream.usage.uses.keys():
                    raise StateError("its rankers are not those that it lists")
            except NewerStateError:
                raise
            except StateError as error:
                damaged[name] = str(error)
                continue
            self.streams[name] = stream
            if stream.monitor.has_outdated:
                self._changed.add(name)
            self._pairs += len(stream.slots) ** 2
        self._checkpointed, self._unswept = {*self.streams, *damaged}, set(self.streams)
        self.usage.uses = {n: uses for n, uses in self.usage.uses.items() if n not in damaged}
        for name, cause in damaged.items():
            self._set_aside(name, fields, cause)

    def _set_aside(self, name: str, fields: Fields, cause: str) -> None:
        """Start a damaged stream afresh, but with its sums if those can be read."""
        self._counts["streams_set_aside"] += 1
        self._changed.add(name)
        try:
            self.adopt(name, Statistics.from_bytes(fields.get(SUMMARY + name, b""), name))
            lost = "its monitor starts"
        except NewerStateError:
            raise
        except StateError:
            lost = "its weights and its monitor start"
        log.error("stream %r is damaged and set aside, so %s afresh: %s", name, lost, cause)


class _Supervisor(NamedTuple):
    streams: Streams
    name: str

    @property
    def record(self) -> Record:
        return self.streams.planner.incidents.get(self.name, _NO_RECORD)

    @property
    def left_out(self) -> Container[str]:
        return self.streams.planner.degraded.get(self.name, ())

    def review(self, cause: Message) -> None:
        self.streams.review(self.name, cause)
