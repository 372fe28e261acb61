"""Partitions in one process, which share an incident record as a deployment's learners do."""

import zlib

from benchmarks.traffic.drivers.driver import Driver
from ulara.engine.partition import Partition
from ulara.engine.planner import Planner
from ulara.engine.reviews import Reviews
from ulara.fusion.batch import Batch
from ulara.schemas.messages import CLOSED, DEFAULT_STREAM

_SECONDS_APART = 0.01


class _OverAll(Reviews):
    def __init__(self, planner, partitions):
        super().__init__(planner)
        self._partitions = partitions

    def _monitors(self, stream, own):
        learners = (partition.learner.streams.get(stream) for partition in self._partitions)
        return [learner.monitor for learner in learners if learner]


class Partitions(Driver):
    """Each request goes to the partition that its id gives, or all to the first if `is_keyed`."""

    def __init__(self, settings, partitions, is_keyed):
        super().__init__(settings)
        self._used = 1 if is_keyed else partitions
        self._planner, batch = Planner(settings, self._statistics), Batch(settings)
        self._partitions = [Partition(settings, batch) for _ in range(partitions)]
        reviews = _OverAll(self._planner, self._partitions)
        for partition in self._partitions:
            partition.learner.reviews = reviews

    @property
    def block(self):
        """A young stream's weights move with each request."""
        return 1 if self.sent < 100 else 10

    def plan(self):
        return self._planner.plan(DEFAULT_STREAM)

    def _statistics(self, stream):
        learners = (partition.learner.streams.get(stream) for partition in self._partitions)
        return [learner.statistics for learner in learners if learner]

    def _learn(self, messages):
        """As a learner does at a commit, it ends with a review of all the partitions."""
        alerts, last = [], None
        for number, partition in enumerate(self._partitions):
            own = [m for m in messages if zlib.crc32(m.request_id.encode()) % self._used == number]
            if times := [(1 + int(message.request_id)) * _SECONDS_APART for message in own]:
                alerts += partition.learn(partition.intake.admit(own, times), times)
                last = partition.learner if own[-1] is messages[-1] else last
        if last and self._used > 1:
            last.review(DEFAULT_STREAM)
            alerts += last.take_alerts()
        self.alerts += [alert for alert in alerts if alert.kind != CLOSED]
        self._planner.stale(DEFAULT_STREAM)
