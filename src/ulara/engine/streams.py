"""All that one partition has learned, kept within the limits."""

import logging
from collections.abc import Callable, Container, Iterable, Sequence
from math import inf

from ulara.engine.eviction import BoundedStreams
from ulara.engine.planner import Planner
from ulara.engine.stream import SUMMARY, SWEEP_EVERY, StreamLearner, field_names
from ulara.feedback.example import Example
from ulara.feedback.quality import qualities
from ulara.ingest.intake import RequestGroup
from ulara.learning.eviction import REGULAR, Usage
from ulara.learning.statistics import Statistics
from ulara.monitor.findings import Finding
from ulara.schemas.controls import Control
from ulara.schemas.counts import Counts
from ulara.schemas.errors import StateError
from ulara.schemas.settings import Settings
from ulara.state.format import Changes, Fields, NewerStateError, deserialise, serialise

_STREAMS = "streams"

log = logging.getLogger(__name__)


class Streams(BoundedStreams):
    """All the streams of one partition."""

    def __init__(self, settings: Settings, counts: Counts) -> None:
        super().__init__(settings, counts)
        self._settings = settings
        self.planner = Planner(settings, lambda name: [self.streams[name].statistics])
        """The caller sets its own planner here, so that history shows the weights in force."""
        self.now: Callable[[], float] = lambda: inf
        """A live caller sets its clock here. Arrival times never fall, so after a clock has jumped
        ahead they stay in the future, and history must not follow them there."""

    def learn(self, group: RequestGroup, times: Sequence[float]) -> list[Finding]:
        """Learn from requests, each with the time at which it arrived.

        `incidents.settle` turns the findings into alerts.
        """
        name, findings = group.stream, []
        stream = self.streams.get(name) or self._add_stream(name)
        now = self.now()
        past = times if max(times, default=0) <= now else [min(time, now) for time in times]
        control = self.planner.controls.get(name)
        stream.monitor.exempt(control.exempt if control else frozenset())
        # Sweeps and points of history come at their own requests, however those were batched.
        while past:
            before = stream.statistics.queries
            end = min(SWEEP_EVERY - before % SWEEP_EVERY, len(past))
            due = stream.history.first_due(past[:end], before)
            end = end if due is None else due + 1
            part = group if end == len(past) else group.part(0, end)
            findings += self._learn(stream, part, times[:end])
            if due is not None:
                stream.add_to_history(past[due], self._shares(name))
            if before < stream.statistics.queries and not stream.statistics.queries % SWEEP_EVERY:
                self._retire(name, stream.sweep())
            if end == len(past):
                break
            group, times, past = group.part(end, len(past)), times[end:], past[end:]
        return findings

    def measure(self, name: str, example: Example) -> None:
        """Show the monitor how each ranker did on a request that has just been labelled."""
        if (stream := self.streams.get(name)) and (by_ranker := qualities(example)):
            slots = stream.slots
            by_slot = {slots[ranker]: own for ranker, own in by_ranker.items() if ranker in slots}
            stream.monitor.measure(example.source, example.query_key, by_slot, example.time)
            self._changed.add(name)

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
        for ranker in self.drop_rankers(name, rankers):
            self._counts["rankers_retired"] += 1
            log.info("ranker %r of stream %r is retired", ranker, name)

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
            fit = planner.fits.get(name)
            causes = planner.controls.get(name), fit and fit.revision, planner.degraded.get(name)
            if (stream := self.streams.get(name)) and causes != stream.history.causes:
                stream.history.causes = causes
                if stream.add_to_history(min(time, self.now()), self._shares(name), if_moved=True):
                    self._changed.add(name)
                    has_taken = True
        return has_taken

    def _shares(self, name: str) -> dict[str, float]:
        return self.planner.plan_for(name).fuser.weights.shares()

    def _learn(
        self, stream: StreamLearner, group: RequestGroup, times: Sequence[float]
    ) -> list[Finding]:
        name, requests = group.stream, group.requests
        knows_all = all(map(stream.slots.__contains__, requests.batch.names))
        rankers = () if knows_all else dict.fromkeys(requests.rankers)
        newcomers = [ranker for ranker in rankers if ranker not in stream.slots]
        if newcomers and not self._fits(stream, len(newcomers)) and len(times) > 1:
            # Taking the requests one at a time keeps evictions independent of the batching.
            singles = zip(group.singly(), times, strict=True)
            return [each for one, time in singles for each in self._learn(stream, one, [time])]
        self._use(name, len(times))
        if newcomers and not self._seat(name, newcomers, frozenset(rankers)):
            return []
        return stream.learn(requests, times, group.messages, self.planner.settings_of(name))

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
            if not self._settings.stores_queries(name):
                stream.monitor.forget_queries()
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
