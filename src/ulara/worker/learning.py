"""The learner: updates each partition's sums, and checkpoints them to Redis."""

import time
from collections.abc import Iterable, Sequence

from confluent_kafka import Message as Record
from confluent_kafka import TopicPartition

from ulara.engine.incidents import settle_alone
from ulara.engine.intake import Admitted
from ulara.engine.partition import Partition
from ulara.schemas.codec import encode
from ulara.schemas.config import Config
from ulara.worker.backups import Backups
from ulara.worker.checkpoints import CheckpointStore, Claim
from ulara.worker.group import Membership
from ulara.worker.position import Checkpoint, Position, applied
from ulara.worker.role import Role
from ulara.worker.task import Task

# A backup is the whole state, so a larger one is made less often.
_BACKUP_BYTES_PER_SECOND = 100_000
_BACKUP_SECONDS = (2, 60)


class LearnerTask(Task):
    """Learns from one partition."""

    def __init__(self, role: "Learning", claim: Claim, checkpoint: Checkpoint) -> None:
        self.state = Partition(role.config, role.batch, checkpoint.fields)
        intake = self.state.intake
        super().__init__(claim.partition, checkpoint.position, intake, role.decoder, role.rejects)
        self._outbox, self._alerts = role.outbox, role.topics["alerts"].name
        self._incidents: dict[str, bytes] = {}
        self.claim, self.checkpoint = claim, checkpoint
        self.backed_up_at = time.monotonic()

    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Learn, and queue any alerts."""
        findings = self.state.learn(admitted, times)
        for alert in settle_alone(self._incidents, findings, self.state.learner.streams):
            self._outbox.send(self._alerts, encode(alert), alert.stream)

    @property
    def is_backup_due(self) -> bool:
        """Whether enough time has passed since the last one."""
        soonest, latest = _BACKUP_SECONDS
        seconds = sum(map(len, self.checkpoint.fields.values())) / _BACKUP_BYTES_PER_SECOND
        return time.monotonic() > self.backed_up_at + min(max(seconds, soonest), latest)


class Learning(Role[LearnerTask]):
    """Redis holds the state that counts. Kafka and this process hold copies, to mend it from."""

    name = "learners"
    # Nobody waits for a single update, and a larger batch costs less for each request.
    fetching = {"fetch.min.bytes": 2**17, "fetch.wait.max.ms": 50}  # noqa: RUF012
    commit_seconds = 0.2

    def __init__(self, config: Config) -> None:
        super().__init__(config, waits_for_redis=True)
        self._store = CheckpointStore(self.redis, config.prefix)
        self._backups = Backups(self.archive)
        self._latest: dict[int, Checkpoint] = {}

    def open(self, partitions: Sequence[int], group: Membership) -> list[LearnerTask]:
        """Claim the partitions, and mend Redis wherever a copy has come further than it has."""
        claims = [self._store.claim(partition) for partition in partitions]
        self._backups.scan()
        tasks = []
        for claim in claims:
            remembered = self._latest.get(claim.partition)
            checkpoint = self._backups.best(claim.partition, claim.stored, remembered)
            tasks.append(LearnerTask(self, claim, checkpoint))
            claim.replace(checkpoint)
            self._latest[claim.partition] = checkpoint
        return tasks

    def commit(self, tasks: Sequence[LearnerTask], group: Membership, *, is_last: bool) -> None:
        """Checkpoint what has changed, check that Redis still has the rest, and back up."""
        self.outbox.confirm()
        self._latest = {each: kept for each, kept in self._latest.items() if each in group.owned}
        places = []
        for task in tasks:
            if not task.is_dirty:
                task.claim.verify()
                continue
            changes = task.state.changes()
            task.checkpoint = Checkpoint(task.position, applied(task.checkpoint.fields, changes))
            self._latest[task.partition] = task.checkpoint
            task.claim.write(task.position, changes)
            task.is_dirty = False
            if task.position.offset >= 0:
                places.append(TopicPartition(group.topic, task.partition, task.position.offset))
        if places:
            # Only for the tools that show a group's lag.
            group.consumer.commit(offsets=places, asynchronous=True)
        for task in tasks:
            is_due = is_last or task.is_backup_due
            if is_due and not self._backups.has(task.partition, task.position):
                self._backups.save(task.partition, task.checkpoint)
                task.backed_up_at = time.monotonic()

    def committed(self, partitions: Iterable[int], group: Membership) -> dict[int, Position]:
        """The positions in Redis."""
        return self._store.positions(partitions)
