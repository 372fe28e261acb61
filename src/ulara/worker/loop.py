"""The consuming loop of both workers.

There is one way to recover from any passing failure: drop the tasks, stay in the group, and open
them again from their last commit. So no task ever goes on from a state that is in doubt.
"""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from itertools import groupby
from typing import Any, Generic

from confluent_kafka import IsolationLevel, KafkaError, KafkaException
from confluent_kafka import Message as Record
from redis import RedisError

from ulara.kafka.consumer import RequestConsumer
from ulara.kafka.errors import UNREADABLE, raise_if_lasting, server_errors
from ulara.kafka.group import Membership
from ulara.kafka.reader import SpareConsumers
from ulara.kafka.topics import ensure_topics
from ulara.schemas.errors import StateError, UnavailableError
from ulara.stores.checkpoints import FencedError
from ulara.worker.quarantine import Quarantine
from ulara.worker.role import AnyTask, Role
from ulara.worker.until_end import FinishLine

_TICK_SECONDS = 0.01
_RETRY_SECONDS = 1.0
_IDLE_CHECK_SECONDS = 1.0
_LONGEST_RUN_SECONDS = 1.0
_STOP_SECONDS = 3.0
_DONE = object()

log = logging.getLogger(__name__)


def _run_of(record: Record) -> object:
    """Return a key that groups consecutive records of one partition, and keeps each event apart."""
    return record.partition() if record.error() is None else object()


@contextmanager
def _suspecting_records(partition: int) -> Iterator[None]:
    """Turn an unforeseen error into a return to the checkpoint, where `Quarantine` takes over."""
    try:
        yield
    except (KafkaException, RedisError, UnavailableError, StateError):
        raise
    except Exception as error:
        log.exception("a record of partition %d has caused an error", partition)
        raise UnavailableError(f"{type(error).__name__} on partition {partition}") from None


class Worker(Generic[AnyTask]):
    """Feeds a role's tasks with the records of the partitions that the group gives us."""

    def __init__(self, role: Role[AnyTask], *, until_end: bool = False) -> None:
        self.role = role
        self.tasks: dict[int, AnyTask] = {}
        self._quarantines: dict[int, Quarantine] = {}
        config, name = role.config, f"{role.config.prefix}.{role.name}"
        self._readers = SpareConsumers()
        with server_errors():
            self._consumer = RequestConsumer(role.cluster, name, role.fetching)
            # Whatever is slow comes before joining, since partitions then wait for this worker.
            self._consumer.connect()
            self._readers.prepare(config, "checkpoints")
            role.writer.connect("checkpoints")
            self._finish = FinishLine(self._consumer, config) if until_end else None
        self._group = Membership(config, name, self._give_up)
        self._tick_due = self._open_due = self._committed_at = 0.0
        self._asked_at = 0.0
        self._ends: dict[int, Future[Any]] = {}
        self._is_finished = self._has_failed = False

    def run(self, is_stopping: Callable[[], bool]) -> None:
        """Work until told to stop or finished. Raises if the last commit cannot be made."""
        # The group is left first, since our partitions are idle until then.
        with (
            closing(self._consumer),
            closing(self._readers),
            self.role.following(),
            closing(self._group),
        ):
            try:
                while not (self._is_finished or is_stopping()):
                    self._attempt(self._step)
                self._stop_cleanly()
            finally:
                # Leaving the group would commit the tasks, which an error may have left half done.
                self._drop_tasks()

    def _stop_cleanly(self) -> None:
        """Make the last commit. A rebalance would refuse it, so work goes on until that is over."""
        deadline = time.monotonic() + _STOP_SECONDS
        while True:
            is_late = time.monotonic() > deadline
            if is_late or self._is_finished or self._group.is_settled:
                with server_errors():
                    self._release(set(self.tasks))
                if is_late or not any(task.is_dirty for task in self.tasks.values()):
                    return
            self._attempt(self._step)

    @property
    def owned(self) -> set[int] | None:
        """The partitions that the group has given us; None until we have joined it."""
        return set(self._group.owned) if self._group.has_joined else None

    def ask_ends(
        self, partitions: Iterable[int], level: IsolationLevel = IsolationLevel.READ_COMMITTED
    ) -> dict[int, Future[Any]]:
        """Ask where partitions end, unless they are offline. Any thread may call it."""
        online = set(partitions) - self.role.cluster.offline["requests"]
        return self._consumer.ask_ends(online, level) if online else {}

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            with server_errors():
                action()
        except UnavailableError as error:
            level = logging.INFO if isinstance(error, FencedError) else logging.WARNING
            log.log(level, "going back to the last checkpoint: %s", error)
            self._drop_tasks()
            self._readers.close()
            self._open_due, self._has_failed = time.monotonic() + _RETRY_SECONDS, True

    def _drop_tasks(self) -> None:
        self._consumer.stop(self.tasks)
        self.tasks.clear()
        self._quarantines.clear()
        self.role.abandon()

    def _step(self) -> None:
        """Work until the next tick, and then do what is due."""
        while (left := self._tick_due - time.monotonic()) > 0:
            self._take(self._consumer.poll(max(left, 0.001)))
        self._group.poll()
        self._open_tasks()
        self._close_idle_joins()
        self.role.dead_letters.send()
        self._commit_if_due()
        if self._finish and self._group.has_joined and self.tasks.keys() == self._group.owned:
            self._check_finish(self._finish)
        self._tick_due = time.monotonic() + _TICK_SECONDS

    def _commit_if_due(self) -> None:
        waited = time.monotonic() - self._committed_at
        is_dirty = any(task.is_dirty for task in self.tasks.values())
        if waited > max(self.role.commit_seconds, 0 if is_dirty else _IDLE_CHECK_SECONDS):
            self._commit(is_last=False)

    def _take(self, records: list[Record]) -> None:
        moved = set()
        has_events = any(map(Record.error, records))
        for _, grouped in groupby(records, _run_of if has_events else Record.partition):
            run = list(grouped)
            partition, error = run[0].partition(), run[0].error()
            task = None if partition is None or partition in moved else self.tasks.get(partition)
            if error is None:
                if task:
                    self._process(task, run)
            elif task is None:
                raise_if_lasting(error)
            elif error.code() == KafkaError._PARTITION_EOF:
                task.reach(run[0].offset() or 0)
            elif self._step_past(task, error, run[0]):
                moved.add(task.partition)
                self._consumer.stop([task.partition])
                self._consumer.start(task.partition, task.position)

    def _process(self, task: AnyTask, records: list[Record]) -> None:
        times = task.arrivals(records, self._consumer.identity)
        steps = self._quarantines[task.partition].take(records, times)
        while True:
            with _suspecting_records(task.partition):
                if next(steps, _DONE) is _DONE:
                    return
            self.role.make_room(self.tasks.values())
            # Slow records must not outlast a transaction, or they would be tried for ever.
            if time.monotonic() > self._tick_due + _LONGEST_RUN_SECONDS:
                self._commit_if_due()

    def _step_past(self, task: AnyTask, error: KafkaError, event: Record) -> bool:
        """Move the task past what stops its partition from being read, if anything does."""
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._check_topic()
            task.jump(self._consumer.nearest(task.partition, task.position.offset, error))
        elif error.code() in UNREADABLE:
            offset = max(event.offset() or 0, task.position.offset)
            record = Record(self._consumer.name, task.partition, offset)
            task.skip(record, f"its batch cannot be decompressed within the limits: {error.str()}")
        else:
            raise_if_lasting(error)
            log.warning("Kafka: %s", error.str())
            return False
        return True

    def _open_tasks(self) -> None:
        if self.tasks.keys() >= self._group.owned or time.monotonic() < self._open_due:
            return
        self._check_topic()
        if self._has_failed:
            # One of the other topics may have been deleted.
            ensure_topics(self.role.config, report=log.debug, admin=self.role.cluster.admin)
            self._has_failed = False
        waiting = self.role.cluster.offline["requests"] | self.role.dead_letters.blocked
        wanted = sorted(self._group.owned - self.tasks.keys() - waiting)
        self.role.writer.connect("checkpoints")
        with self._readers.in_use():
            opened = self.role.open(wanted, self._group) if wanted else []
        for task in opened:
            self._start(task)
        if opened:
            # If one of the next records crashes this worker, its successor must be able to tell.
            self._commit(is_last=False)
            log.info("working on partitions %s", sorted(self.tasks))
        if not self.tasks.keys() >= self._group.owned:
            self._open_due = time.monotonic() + _RETRY_SECONDS

    def _start(self, task: AnyTask) -> None:
        self.role.totals.track(task.partition, task.intake.counts)
        task.follow(self._consumer.identity)
        quarantine = Quarantine(task)
        if task.position.is_in_use:
            seconds = 2 * self.role.commit_seconds + _LONGEST_RUN_SECONDS
            quarantine = Quarantine(task, self._consumer.end(task.partition), seconds)
        task.mark_in_use(True)
        self._consumer.start(task.partition, task.position)
        self.tasks[task.partition], self._quarantines[task.partition] = task, quarantine

    def _close_idle_joins(self) -> None:
        """Close overdue joins on partitions that have no unread record.

        Only the broker can confirm that, since this worker may have been paused or cut off.
        """
        if not self._ends:
            overdue = [each for each, task in self.tasks.items() if task.has_overdue_join]
            self._asked_at = time.monotonic()
            self._ends = self.ask_ends(overdue, IsolationLevel.READ_UNCOMMITTED)
        if not self._ends or not all(answer.done() for answer in self._ends.values()):
            return
        ends, self._ends = self._ends, {}
        for partition, answer in ends.items():
            task = self.tasks.get(partition)
            if task and not answer.exception() and answer.result().offset <= task.position.offset:
                with _suspecting_records(partition):
                    self._quarantines[partition].close_joins(self._asked_at)

    def _check_topic(self) -> None:
        if not self._consumer.is_same_topic():
            raise UnavailableError(f"{self._consumer.name} was deleted and made again")
        self.role.topic = self._consumer.identity

    def _commit(self, *, is_last: bool) -> None:
        self._committed_at = time.monotonic()
        if self.tasks:
            # Records of a new topic must never be committed under the old one's id.
            self._check_topic()
            self.role.dead_letters.send()
            self.role.commit(list(self.tasks.values()), self._group, is_last=is_last)

    def _release(self, partitions: set[int]) -> None:
        """Commit, noting that the work on these partitions has ended cleanly."""
        for partition in partitions & self.tasks.keys():
            # Suspects that have not been tried yet are left to the next worker.
            self.tasks[partition].mark_in_use(self._quarantines[partition].has_suspects)
        self._commit(is_last=True)

    def _give_up(self, partitions: set[int], is_lost: bool) -> None:
        if is_lost:
            log.warning("the group has put this worker out; it drops its work and joins again")
            self._drop_tasks()
            return
        self._attempt(lambda: self._release(partitions))
        self._consumer.stop(partitions)
        for partition in partitions:
            self.tasks.pop(partition, None)
            self._quarantines.pop(partition, None)

    def _check_finish(self, finish: FinishLine) -> None:
        if finish.is_reached_by(self.tasks.values()):
            self._commit(is_last=True)
            others = finish.partitions - self.tasks.keys()
            positions = self.role.committed(others, self._group) if others else {}
            if not any(task.is_dirty for task in self.tasks.values()) and all(
                finish.is_passed(partition, positions.get(partition)) for partition in others
            ):
                self.role.finish(list(self.tasks.values()))
                self._is_finished = True
