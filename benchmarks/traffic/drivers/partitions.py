"""Partitions in one process, which share an incident record as a deployment's learners do."""

import zlib

from benchmarks.traffic.drivers.driver import Driver
from ulara.engine.partition import Partition
from ulara.engine.planner import Planner
from ulara.fusion.batch import Batch
from ulara.monitor.incidents import Record, settle
from ulara.schemas.messages import DEFAULT_STREAM

_SECONDS_APART = 0.01


class Partitions(Driver):
    """Each request goes to the partition that its id gives, or all to the first if `is_keyed`."""

    def __init__(self, settings, partitions, is_keyed):
        super().__init__(settings)
        self._used, self._record = 1 if is_keyed else partitions, None
        self._planner, batch = Planner(settings, self._statistics), Batch(settings)
        self._partitions = [Partition(settings, batch) for _ in range(partitions)]
        for partition in self._partitions:
            partition.learner.planner = self._planner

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
        findings = []
        for number, partition in enumerate(self._partitions):
            own = [m for m in messages if zlib.crc32(m.request_id.encode()) % self._used == number]
            if times := [(1 + int(message.request_id)) * _SECONDS_APART for message in own]:
                found = partition.learn(partition.intake.admit(own, times), times)
                findings += [(finding, number) for finding in found]
        for finding, number in sorted(findings, key=lambda pair: pair[0].time):
            self._record, alerts = settle(self._record, number, finding)
            self.alerts += alerts
        degraded = Record.from_bytes(self._record, DEFAULT_STREAM).degraded
        self._planner.set_degraded(DEFAULT_STREAM, degraded)
        self._planner.stale(DEFAULT_STREAM)
