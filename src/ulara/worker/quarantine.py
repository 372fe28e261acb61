"""Finding the record that crashed a partition's last worker, so that it crashes no other.

A checkpoint says whether its worker stopped cleanly. If it did not, the records that it may have
been working on are first tried in a copy of this process. One that fails there is a dead letter.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from confluent_kafka import Message as Record

from ulara.ingest.intake import Admitted
from ulara.worker.task import Task
from ulara.worker.trial import failure_of

# A group of records that overruns its trial is only split, but a single record is rejected.
_SECONDS_FOR_SEVERAL = 4
_SECONDS_FOR_ONE = 120


class Quarantine:
    """Passes a task its work. After an unclean stop, the first of it is tried beforehand."""

    def __init__(self, task: Task, end: int = 0, seconds: float = 0) -> None:
        """The last worker saw no offset past `end`, and worked under `seconds` past its commit."""
        self._task, self._end, self._seconds_left = task, end, seconds

    @property
    def has_suspects(self) -> bool:
        """Whether the task's next record may be the one that crashed the last worker."""
        return self._seconds_left > 0 and max(self._task.position.offset, 0) < self._end

    def take(self, records: list[Record], times: list[float]) -> Iterator[None]:
        """As `Task.take`, but suspects that fail their trial are halved until one is left."""
        return (self._take_suspects if self.has_suspects else self._task.take)(records, times)

    def _take_suspects(self, records: list[Record], times: list[float]) -> Iterator[None]:
        task = self._task
        if not self._failure_of(lambda: list(task.take(records, times)), _SECONDS_FOR_SEVERAL):
            started = time.thread_time()
            yield from task.take(records, times)
            self._seconds_left -= time.thread_time() - started
        elif len(records) == 1:
            self._take_one(records[0], times)
            yield
        else:
            yield
            half = len(records) // 2
            yield from self._take_suspects(records[:half], times[:half])
            yield from self._take_suspects(records[half:], times[half:])

    def close_joins(self, moment: float) -> None:
        """Handle the joins that were due at a monotonic moment when the partition was idle."""
        admitted, now = self._task.expire(moment)
        times = [now]
        if self._seconds_left <= 0:
            self._task.handle(admitted, (), times)
        elif admitted.groups:
            started = time.monotonic()
            self._handle_singly(admitted, (), times)
            self._seconds_left -= time.monotonic() - started

    def _take_one(self, record: Record, times: list[float]) -> None:
        """A record can close other requests' joins, so each request has a trial of its own."""
        task = self._task

        def admit() -> Admitted:
            message = task.decode(record)
            return task.admit([message], [record], times) if message else Admitted()

        if cause := self._failure_of(admit, _SECONDS_FOR_ONE):
            task.reject(record, _described(cause))
            task.note_crash(record.offset() or 0)
        else:
            self._handle_singly(admit(), [record], times)
        task.move_past(record, times[0])

    def _handle_singly(
        self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]
    ) -> None:
        task = self._task
        singles = [Admitted([one]) for group in admitted.groups for one in group.singly()]
        for single in singles + [Admitted([], [each]) for each in admitted.feedback]:
            handle = partial(task.handle, single, records, times)
            if cause := self._failure_of(handle, _SECONDS_FOR_ONE):
                [group] = single.groups or single.feedback
                record = records[0] if records else None
                task.reject_request(group.messages[0], record, _described(cause))
                task.note_crash(task.position.offset if record is None else record.offset() or 0)
            else:
                handle()

    def _failure_of(self, work: Callable[[], object], seconds: int) -> str | None:
        def without_output() -> None:
            self._task.is_trial = True
            work()

        return failure_of(without_output, seconds, self._task.fork_lock)


def _described(cause: str) -> str:
    return f"it would crash the worker: {cause}"
