"""When a worker that was given `--until-end` has finished."""

import math
import time
from collections.abc import Collection

from ulara.kafka.clients import KAFKA_TIMEOUT
from ulara.kafka.consumer import RequestConsumer
from ulara.kafka.errors import server_errors
from ulara.schemas.errors import UnavailableError
from ulara.schemas.settings import Settings
from ulara.state.position import Position
from ulara.worker.task import Task

# Joins with a longer deadline than this are left open in the checkpoint.
_MOST_JOIN_SECONDS = 2.0
_RECHECK_SECONDS = 0.25


def _ends_of(consumer: RequestConsumer) -> dict[int, int]:
    """The client fails at once while it knows no leaders, which is often only for a moment."""
    deadline = time.monotonic() + KAFKA_TIMEOUT
    while True:
        try:
            with server_errors():
                asked = consumer.ask_ends(range(consumer.identity.partitions))
                return {partition: int(end.result().offset) for partition, end in asked.items()}
        except UnavailableError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_RECHECK_SECONDS)


class FinishLine:
    """Where each partition ended when the worker started."""

    def __init__(self, consumer: RequestConsumer, settings: Settings) -> None:
        self._topic_id = consumer.identity.id
        self._ends = _ends_of(consumer)
        self.partitions = set(self._ends)
        self._consumer = consumer
        deadline = settings.join_deadline_ms / 1000
        self._patience = 1 + (deadline if deadline <= _MOST_JOIN_SECONDS else 0)
        self._reached_at = math.inf
        self._due = 0.0

    def is_passed(self, partition: int, position: Position | None) -> bool:
        """Whether nothing that was there at the start lies ahead of this position."""
        if self._consumer.identity.id != self._topic_id or not self._ends.get(partition):
            return True
        is_ours = position is not None and position.topic_id == self._topic_id
        return bool(position and is_ours and position.offset >= self._ends[partition])

    def is_reached_by(self, tasks: Collection[Task]) -> bool:
        """Whether these tasks are done, their last joins included.

        It is true at most once in `_RECHECK_SECONDS`, since the loop then commits and asks how far
        the other workers are.
        """
        now = time.monotonic()
        if not all(self.is_passed(task.partition, task.position) for task in tasks):
            self._reached_at = math.inf
            return False
        self._reached_at = min(self._reached_at, now) if tasks else math.inf
        is_joining = any(task.intake.open_joins for task in tasks)
        if now < self._due or (is_joining and now < self._reached_at + self._patience):
            return False
        self._due = now + _RECHECK_SECONDS
        return True
