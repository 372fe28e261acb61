"""The learner: updates each partition's sums, and checkpoints them to Redis."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from confluent_kafka import Message as Record
from confluent_kafka import TopicPartition
from msgspec.structs import replace

from ulara.engine.partition import Partition, make_room
from ulara.engine.planner import check_methods
from ulara.engine.stream import SUMMARY
from ulara.ingest.intake import Admitted
from ulara.kafka import orphans
from ulara.kafka.checkpoint_backups import Backups
from ulara.kafka.group import Membership
from ulara.kafka.size_limits import TooLargeError
from ulara.monitor.monitor import FEWEST_ROWS, MOST_ROWS
from ulara.schemas.config import Config
from ulara.schemas.errors import StateError, UnavailableError
from ulara.schemas.messages import Alert, Message
from ulara.state.erasure import Unwanted, erased_alert
from ulara.state.format import Changes, serialise
from ulara.state.position import Checkpoint, Position, applied
from ulara.stores.checkpoints import COPY, CheckpointStore, FencedWriter, redis_errors
from ulara.stores.incidents import Incidents, IncidentStore
from ulara.stores.live import LiveState
from ulara.stores.partition_counts import note_partitions
from ulara.stores.redis_client import check_redis
from ulara.stores.shared_records import erase_shared, erased_copies, open_incidents
from ulara.stores.weights import WeightsReader
from ulara.telemetry.alerts import AlertLog, announced
from ulara.telemetry.webhook import Webhook
from ulara.worker import refill
from ulara.worker.fitter import Fits, Fitter
from ulara.worker.forgetting import Sweeper
from ulara.worker.reviews import Owned, SharedReviews
from ulara.worker.role import Role
from ulara.worker.task import Task
from ulara.worker.visit_reader import HOME, VisitReader

# A backup is the whole state, so a larger one is made less often.
_BACKUP_BYTES_PER_SECOND = 100_000
_BACKUP_SECONDS = (2, 60)
_BUCKETS_AT_ONCE = 4
"""A checkpoint writes at most so many buckets of the queries' evidence, and the last one all."""
_ROOM_SECONDS = 0.05
_REPORT_SECONDS = 5.0
_ORPHANS_SECONDS = 600

log = logging.getLogger(__name__)


class LearnerTask(Task):
    """Learns from one partition."""

    def __init__(self, role: "LearnerRole", writer: FencedWriter, checkpoint: Checkpoint) -> None:
        self.state = Partition(role.config, role.batch, checkpoint.fields)
        self._reviews = self.state.learner.reviews = role.reviews
        self.state.learner.now = time.time
        # Together the partitions hold twice what a review reads, since they are seldom even.
        self.state.learner.most_rows = max(2 * MOST_ROWS // role.topic.partitions, FEWEST_ROWS)
        self.latest: float | None = None
        """This is the time of the last record, if any has come since the last commit."""
        super().__init__(role.decoding, writer.partition, checkpoint.position, self.state.intake)
        self.intake.leave_out_fragments(self.misplaced.is_fragment)
        self.incidents = Incidents(role.incidents, writer, checkpoint.fields)
        self.fits = Fits(checkpoint.fields, partial(setattr, self, "is_dirty", True))
        self.visit_reader = VisitReader(role.store, self.state.memory)
        self.writer, self.checkpoint = writer, checkpoint
        self.backed_up_at, self.needs_backup = time.monotonic(), False
        self.sweeper = Sweeper(role.config, checkpoint.fields)
        self._unwanted: Unwanted | None = None
        """What is still to be erased from the checkpoint's copies of the incident records."""

    def admit(self, messages: list[Message], records: list[Record], times: list[float]) -> Admitted:
        """Admit the messages without any text that was forgotten while they waited."""
        self.sweeper.strip(messages, times)
        return super().admit(messages, records, times)

    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Learn from the requests. Any alerts wait for the next commit."""
        self.state.learn(admitted, times)
        for group in admitted.groups + admitted.probes + admitted.feedback:
            self._reviews.note_work(group.stream)
        self.latest = times[-1] if records else self.latest

    def changes(self, *, is_last: bool) -> Changes:
        """Return what the next checkpoint must write."""
        own = self.incidents.changes(self.state.learner.streams) | self.fits.changes()
        changes = (
            self.state.changes(None if is_last else _BUCKETS_AT_ONCE) | own | self.sweeper.changes()
        )
        if is_unwanted := self._unwanted:
            changes |= erased_copies(applied(self.checkpoint.fields, changes), is_unwanted)
            self._unwanted = None
        return changes

    def erase(self, is_unwanted: Unwanted) -> None:
        """Erase texts from the state, and have the next checkpoint and backup leave them out."""
        has_copies = bool(erased_copies(self.checkpoint.fields, is_unwanted))
        self._unwanted = is_unwanted
        if self.state.erase(is_unwanted) or has_copies:
            self.is_dirty = self.needs_backup = True

    @property
    def is_backup_due(self) -> bool:
        """Whether enough time has passed since the last backup."""
        soonest, latest = _BACKUP_SECONDS
        seconds = sum(map(len, self.checkpoint.fields.values())) / _BACKUP_BYTES_PER_SECOND
        return time.monotonic() > self.backed_up_at + min(max(seconds, soonest), latest)


class LearnerRole(Role[LearnerTask]):
    """The learner. Its checkpoints are in Redis, with copies in Kafka and in this process."""

    name = "learners"
    # Nobody waits for a single update, and a larger batch costs less for each request.
    fetching = {"fetch.min.bytes": 2**20, "fetch.max.bytes": 2**20, "fetch.wait.max.ms": 50}  # noqa: RUF012
    commit_seconds = 0.2

    def __init__(self, config: Config) -> None:
        check_methods(config)
        check_redis(config).close()
        super().__init__(config, waits_for_redis=True)
        self.store = CheckpointStore(self.redis, config.prefix)
        self._backups = Backups(config)
        self._latest: dict[int, Checkpoint] = {}
        self.live, self.incidents = LiveState(self.store, config), IncidentStore(self.store)
        self.weights = WeightsReader(config)
        """History and experiments need the weights that the fusers use."""
        self.reviews = SharedReviews(self.weights.planner, self.incidents, self.live)
        self.fitter, self.alert_log = Fitter(config, self.live), AlertLog()
        self.webhook: Webhook | None = None
        if config.webhook:
            self.webhook = Webhook(config, self._open_incidents)
        self._orphans_due = time.monotonic() + _ORPHANS_SECONDS
        # Redis may still list these alerts when a task is opened again.
        self._sent: set[bytes] = set()
        self._posted: set[bytes] = set()
        self._committed_at = self._room_due = self._report_due = time.monotonic()

    @property
    def age(self) -> float:
        """Seconds since Redis was known to hold all that we had learned."""
        return time.monotonic() - self._committed_at

    @contextmanager
    def following(self) -> Iterator[None]:
        """Also post to the webhook for as long as the block lasts."""
        try:
            with super().following():
                yield
        finally:
            if self.webhook:
                self.webhook.close()

    def _open_incidents(self) -> list[Alert]:
        with redis_errors():
            return open_incidents(self.incidents)

    def open(self, partitions: Sequence[int], group: Membership) -> list[LearnerTask]:
        """Take the partitions over, and restore Redis wherever a copy is further on than it is."""
        if is_offline := bool(self.cluster.offline["checkpoints"]):
            # Any checkpoint leads to the same result, so only a partition with none has to wait.
            partitions = [p for p in partitions if p in self._latest or self.store.read(p)]
        writers = [self.store.take_over(partition) for partition in partitions]
        if is_offline:
            self._backups.clear()
        else:
            self._backups.scan()
        tasks = []
        added = note_partitions(self.redis, self.config.prefix, self.topic.partitions)
        for writer in writers:
            remembered = self._latest.get(writer.partition)
            position, fields = self._backups.best(writer.partition, writer.stored, remembered)
            checkpoint = Checkpoint(replace(position, partitions=self.topic.partitions), fields)
            tasks.append(LearnerTask(self, writer, checkpoint))
            tasks[-1].misplaced.added_at = added.get(writer.partition)
            writer.replace(checkpoint)
            self._latest[writer.partition] = checkpoint
        deadline = time.monotonic() + refill.SECONDS
        for done, task in enumerate(tasks):
            if task.position.topic_id == self.topic.id:
                seconds = (deadline - time.monotonic()) / (len(tasks) - done)
                refill.refill(self.config, task.state, task.partition, task.position, seconds)
                self.make_room(tasks)
        self.weights.owned |= {task.partition: task.state.learner.streams for task in tasks}
        self._refresh_weights()
        self.reviews.take_over(_owned(tasks))
        return tasks

    def commit(self, tasks: Sequence[LearnerTask], group: Membership, *, is_last: bool) -> None:
        """Deliver the alerts, checkpoint to Redis, and back the checkpoints up to Kafka."""
        self._send_alerts(tasks, is_last=is_last)
        self._erase(tasks)
        self._evict_now(tasks)
        self._add_up_visits(tasks)
        changed = self._write_checkpoints(tasks, group, is_last=is_last)
        self._follow_weights(tasks, is_last=is_last)
        if not is_last:
            self.fitter.start(_fits_of(tasks), self.topic.partitions)
        self._report_offsets(tasks, changed, group)
        if not self.cluster.offline["checkpoints"]:
            self._back_up(tasks, is_last=is_last)

    def _erase(self, tasks: Sequence[LearnerTask]) -> None:
        """Erase the texts that are too old, or that were forgotten and have been read again."""
        shared = None
        for task in tasks:
            # Kafka compacts only once a later record comes, so each sweep ends with a backup.
            task.needs_backup |= task.sweeper.is_hourly
            if is_unwanted := task.sweeper.due():
                task.erase(shared := is_unwanted)
        if shared:
            tasks[0].incidents.add(erase_shared(self.incidents, shared)[1])
            if self.webhook:
                self.webhook.rewrite(partial(erased_alert, is_unwanted=shared))

    def _add_up_visits(self, tasks: Sequence[LearnerTask]) -> bool:
        """If the memory of queries is ours, add new visits to it. Returns whether any were new."""
        if not (home := next((task for task in tasks if task.partition == HOME), None)):
            return False
        memory, frozen = home.state.memory, self.weights.planner.frozen
        has_read = home.visit_reader.read(self.topic.partitions, frozen)
        memory.age(time.time(), frozen)
        memory.revised.clear()
        home.is_dirty |= memory.has_changes
        return has_read

    def _follow_weights(self, tasks: Sequence[LearnerTask], *, is_last: bool) -> None:
        """Read the controls and fits that are in force, and note in history what they changed."""
        self.weights.owned = {task.partition: task.state.learner.streams for task in tasks}
        planner = self.weights.planner
        before = {*planner.controls, *planner.fits, *planner.incidents}
        self._refresh_weights()
        streams = before.union(planner.controls, planner.fits, planner.incidents)
        for task in tasks:
            # A task that works through a backlog keeps to its records' times.
            now, task.latest = task.latest or time.time(), None
            has_retired = task.state.learner.retire_by_controls()
            if task.state.learner.note_jumps(streams, now) or has_retired:
                task.is_dirty = True
                if is_last:
                    self._write_checkpoint(task, is_last=True)

    def _refresh_weights(self) -> None:
        """Refresh the weights, ignoring errors. A lasting fault of Redis stops the next commit."""
        with suppress(StateError, UnavailableError):
            self.weights.refresh()

    def _evict_now(self, tasks: Sequence[LearnerTask]) -> None:
        """Evict first, so that state which is about to be dropped is not written at all."""
        self._room_due = 0.0
        self.make_room(tasks)

    def _write_checkpoints(
        self, tasks: Sequence[LearnerTask], group: Membership, *, is_last: bool
    ) -> list[LearnerTask]:
        """Write and return the tasks that changed. For the others, check that Redis has them."""
        self._latest = {each: kept for each, kept in self._latest.items() if each in group.owned}
        changed = []
        for task in tasks:
            if task.is_dirty:
                self._write_checkpoint(task, is_last=is_last)
                changed.append(task)
            else:
                task.writer.verify()
        self._committed_at = time.monotonic()
        return changed

    def _write_checkpoint(self, task: LearnerTask, *, is_last: bool) -> None:
        # The flag is cleared first, because the fitter's thread may set it again at any moment.
        task.is_dirty = False
        changes = task.changes(is_last=is_last)
        task.checkpoint = Checkpoint(task.position, applied(task.checkpoint.fields, changes))
        self._latest[task.partition] = task.checkpoint
        task.writer.write(task.position, changes)
        if evicted := _evicted(changes):
            task.incidents.add(self.incidents.drop_if_unheld(evicted))

    def _report_offsets(
        self, tasks: Sequence[LearnerTask], changed: Sequence[LearnerTask], group: Membership
    ) -> None:
        """Commit offsets to the group, only for the tools that show its lag."""
        # A rebalance refuses commits, and an idle partition would then seem to lag for ever.
        if is_due := time.monotonic() > self._report_due:
            self._report_due = time.monotonic() + _REPORT_SECONDS
        places = [
            TopicPartition(group.topic, task.partition, task.position.offset)
            for task in (tasks if is_due else changed)
            if task.position.offset >= 0
        ]
        if places:
            group.consumer.commit(offsets=places, asynchronous=True)

    def _back_up(self, tasks: Sequence[LearnerTask], *, is_last: bool) -> None:
        for task in tasks:
            is_wanted = task.needs_backup or not self._backups.has(task.partition, task.position)
            if is_wanted and (is_last or task.is_backup_due):
                self._backups.save(self.changelog, task.partition, task.checkpoint)
                task.backed_up_at, task.needs_backup = time.monotonic(), False
        if time.monotonic() > self._orphans_due and any(task.partition == 0 for task in tasks):
            self._orphans_due = time.monotonic() + orphans.LEAST_AGE_SECONDS
            orphans.delete_orphans(self.changelog)

    def make_room(self, tasks: Collection[LearnerTask]) -> None:
        """Evict until the partitions together fit the limits. It takes at most 10% of the time."""
        if time.monotonic() > self._room_due:
            started = time.thread_time()
            changed = make_room([task.state for task in tasks], self.config)
            for task in tasks:
                if task.state in changed:
                    task.is_dirty = True
            rest = max(_ROOM_SECONDS, 10 * (time.thread_time() - started))
            self._room_due = time.monotonic() + rest

    def _send_alerts(self, tasks: Sequence[LearnerTask], *, is_last: bool) -> None:
        """Store the reviews' verdicts, and deliver every alert that is still unsent."""
        self.reviews.commit(_owned(tasks), self.topic.partitions, is_last=is_last)
        unposted = [alert for task in tasks for alert in task.incidents.unposted]
        unsent = [alert for task in tasks for alert in task.incidents.unsent]
        # While their topic is offline the alerts stay in Redis, and the webhook gets them anyway.
        if is_online := bool(self.cluster.online("alerts")):
            self._write_alerts([a for a in announced(unsent) if serialise(a) not in self._sent])
            self._sent = set(map(serialise, unsent))
        late, fresh = (
            [alert for alert in alerts if serialise(alert) not in self._posted]
            for alerts in (unposted, unsent)
        )
        self._posted = set(map(serialise, unposted + unsent))
        for alert in announced(fresh):
            self.alert_log(alert)
        if webhook := self.webhook:
            webhook.add(late, is_late=True)
            webhook.add(fresh)
            if is_last:
                webhook.flush()
        for task in tasks:
            task.is_dirty |= task.incidents.has_changes
            if is_online:
                task.incidents.mark_sent(is_posted=not (webhook and webhook.waiting))

    def _write_alerts(self, alerts: list[Alert]) -> None:
        output = self.output_format
        for alert in alerts:
            try:
                self.writer.send("alerts", output.encode(alert), alert.stream, output.headers)
            except TooLargeError as error:
                log.error("an alert about %r is left out of its topic: %s", alert.ranker, error)
        self.writer.confirm()

    def finish(self, tasks: Sequence[LearnerTask]) -> None:
        """Fit all labels and add up all visits, so that the final state includes them."""
        while self._add_up_visits(tasks):
            pass
        self.fitter.finish(_fits_of(tasks), self.topic.partitions)

    def committed(self, partitions: Iterable[int], group: Membership) -> dict[int, Position]:
        """Return the positions in Redis."""
        return self.store.positions(partitions)


def _owned(tasks: Sequence[LearnerTask]) -> dict[int, Owned]:
    return {task.partition: Owned(task.state.learner, task.incidents) for task in tasks}


def _fits_of(tasks: Sequence[LearnerTask]) -> dict[int, Fits]:
    return {task.partition: task.fits for task in tasks}


def _evicted(changes: Changes) -> set[str]:
    gone = [name for name, value in changes.items() if value is None]
    return {name.partition(":")[2] for name in gone if name.startswith((SUMMARY, COPY))}
