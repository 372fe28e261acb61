"""A learner's reviews, which read every partition's rows and share their records through Redis.

A verdict takes effect in this process at once, and goes to Redis at the next commit. If another
learner has changed the record meanwhile, that one stands and our alerts are dropped.
"""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ulara.engine.planner import Planner
from ulara.engine.reviews import Reviews
from ulara.engine.streams import Streams
from ulara.monitor.incidents import Record
from ulara.monitor.monitor import Monitor
from ulara.schemas.messages import Alert, Message
from ulara.stores.incidents import Incidents, IncidentStore
from ulara.stores.live import LiveState

_REST = 20
"""After reviews of its own accord, a learner goes without them for so many times as long."""
_LONGEST_ROUND_SECONDS = 0.02
_MOST_FETCHED = 16
"""The other learners' monitors are kept for so many streams."""


class Owned(NamedTuple):
    """A partition that this learner owns."""

    streams: Streams
    incidents: Incidents


class SharedReviews(Reviews):
    """Reviews streams over all their partitions."""

    def __init__(self, planner: Planner, store: IncidentStore, live: LiveState) -> None:
        super().__init__(planner)
        self._store, self._live = store, live
        self._owned: Mapping[int, Owned] = {}
        self._fetched: dict[str, dict[int, Monitor]] = {}
        self._unstored: dict[str, tuple[bytes | None, list[Alert]]] = {}
        """By stream, the record that Redis had, and the alerts that have come of changing it."""
        self._due: dict[str, None] = {}
        """These streams have had requests since their last review of all partitions, in turn."""
        self._next_round = 0.0

    def take_over(self, owned: Mapping[int, Owned]) -> None:
        """Go on with these partitions too, from the records in Redis."""
        self._owned, self._fetched = {**self._owned, **owned}, {}
        stored = self._store.records()
        for stream in (stored.keys() | self.records.keys()) - self._unstored.keys():
            self.follow(stream, stored.get(stream))

    def note_work(self, stream: str) -> None:
        """Note that the stream has new rows."""
        self._due.setdefault(stream)

    def hold(self, stream: str, own: Monitor, cause: Message | None = None) -> list[Alert]:
        """Decide, and keep the alerts for `commit`."""
        before = self.records.get(stream)
        # A partition that is behind the record would only tell its story again.
        if own.time < Record.from_bytes(before, stream).as_of and not own.dropped:
            own.screen.postpone()
            return []
        alerts = super().hold(stream, own, cause)
        if self.records.get(stream) != before:
            self._unstored.setdefault(stream, (before, []))[1].extend(alerts)
        return []

    def _monitors(self, stream: str, own: Monitor) -> Sequence[Monitor]:
        fetched = self._fetched.get(stream, {})
        others = [monitor for number, monitor in fetched.items() if number not in self._owned]
        return list(dict.fromkeys([own, *self._held(stream).values(), *others]))

    def _held(self, stream: str) -> dict[int, Monitor]:
        return {
            number: learner.monitor
            for number, each in self._owned.items()
            if (learner := each.streams.streams.get(stream))
        }

    def commit(self, owned: Mapping[int, Owned], partitions: int, *, is_last: bool) -> None:
        """Review what no one partition has seen enough of, and store the verdicts and alerts."""
        self._owned = owned
        self._store_verdicts()
        started = time.monotonic()
        streams = [*self._due, *(self.records.keys() - self._due.keys())]
        for stream, stored in zip(streams, self._store.records_of(streams), strict=True):
            if stored != self.records.get(stream):
                self.follow(stream, stored)
        if partitions == 1:
            self._due.clear()
        if not (self._due and (is_last or started >= self._next_round)):
            return
        while self._due and (is_last or time.monotonic() < started + _LONGEST_ROUND_SECONDS):
            del self._due[stream := next(iter(self._due))]
            self._review_whole(stream, partitions)
        self._store_verdicts()
        self._next_round = started + _REST * (time.monotonic() - started)

    def _review_whole(self, stream: str, partitions: int) -> None:
        if not (held := self._held(stream)):
            return
        others = [number for number in range(partitions) if number not in self._owned]
        self._fetched.pop(stream, None)
        self._fetched[stream] = self._live.monitors(stream, others)
        if len(self._fetched) > _MOST_FETCHED:
            del self._fetched[next(iter(self._fetched))]
        self.hold(stream, max(held.values(), key=lambda monitor: monitor.time))

    def _store_verdicts(self) -> None:
        for stream in list(self._unstored):
            (stored, alerts), ours = self._unstored.pop(stream), self.records[stream]
            try:
                if held := self._held(stream):
                    stored = self._owned[min(held)].incidents.replace(stream, stored, ours, alerts)
            finally:
                # A verdict that Redis has not taken is given up, so that it can be reached again.
                if stored != ours:
                    self.follow(stream, stored)
                    self.note_work(stream)
