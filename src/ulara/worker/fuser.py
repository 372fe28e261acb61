"""The fuser: emits each request's ranking, with the latest weights."""

import logging
from collections.abc import Iterable, Sequence

from confluent_kafka import KafkaException
from confluent_kafka import Message as Record

from ulara.engine.output import fuse_encoded
from ulara.ingest.intake import Admitted, Intake
from ulara.kafka.consumer import LARGEST_FETCH_BYTES
from ulara.kafka.errors import raise_if_lasting
from ulara.kafka.group import Membership
from ulara.kafka.join_changelog import JoinChangelog, read_commits
from ulara.kafka.transactions import Transactions
from ulara.kafka.writer import RecordWriter
from ulara.schemas.codec import encode
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.messages import Message
from ulara.state.position import Position
from ulara.stores.weights import WeightsReader
from ulara.worker.role import Role
from ulara.worker.task import Task

_BATCH_BYTES = 10**6
_FRAMING = 1024

log = logging.getLogger(__name__)


class FuserTask(Task):
    """Fuses one partition."""

    def __init__(self, role: "FuserRole", joins: JoinChangelog) -> None:
        intake = Intake(role.config, role.batch)
        intake.restore(joins.fields)
        super().__init__(joins.partition, joins.position, intake, role.decoder, role.dead_letters)
        self.joins, self._role = joins, role

    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Fuse, and queue the fused messages."""
        role = self._role
        topic, room, producer = role.topics["fused"].name, role.room, role.output.producer
        for group in admitted.groups:
            values = fuse_encoded(group, role.weights.plan(group.stream))
            for value, message, position in zip(values, *group[2:], strict=True):
                if len(value) > room:
                    self._too_large(message, len(value), records[position] if records else None)
                    continue
                try:
                    producer.produce(topic, value, message.request_id)
                except BufferError:
                    role.output.send(topic, value, message.request_id)
        producer.poll(0)

    def _too_large(self, message: Message, size: int, last: Record | None) -> None:
        """Reject a request. The letter holds it whole, since a joined one is in no one record."""
        offset = last.offset() if last is not None else self.position.offset - 1
        topic, key = self._role.topics["requests"].name, message.request_id.encode()
        self.reject(
            Record(topic, self.partition, offset, key, encode(message)),
            f"its fused message has {size} bytes, and {self._role.topics['fused'].name} takes "
            f"{self._role.room}: set `top`, or leave out `explain`",
        )


class FuserRole(Role[FuserTask]):
    """The fuser. Its own state is all in Kafka, so it keeps working while Redis is away."""

    name = "fusers"
    # Only one fetch is under way at a time, so small fetches would limit the throughput.
    fetching = {"fetch.wait.max.ms": 100, "fetch.max.bytes": LARGEST_FETCH_BYTES}  # noqa: RUF012

    def __init__(self, config: Config) -> None:
        super().__init__(config, waits_for_redis=False)
        self.weights = WeightsReader(config)
        try:
            self.weights.refresh()
        except UnavailableError as error:
            log.warning("starting without the latest weights: %s", error)
        limit = self.topics["fused"].max_bytes
        self.room = limit - limit // 128 - 4 * config.max_id_bytes - _FRAMING
        self._options: dict[str, object] = {
            "delivery_report_only_error": True,
            # Scores hardly shrink, and trying takes a tenth of a fuser's time.
            "compression_type": "none",
            "batch_size": max(1, min(self.room, _BATCH_BYTES)),
        }
        self.output = RecordWriter(config, **self._options)
        # Consumers see nothing until a transaction commits, so those are frequent. Without
        # transactions, a commit only limits how much output a crash repeats.
        self.commit_seconds = 0.1 if config.exactly_once else 3.0

    def open(self, partitions: Sequence[int], group: Membership) -> list[FuserTask]:
        """Go on from the group's offsets, with the joins that were open there."""
        if self.config.exactly_once:
            for partition in partitions:
                taken = Transactions(self.config, partition, group, **self._options)
                if not isinstance(self.output, Transactions):
                    self.output = taken
        else:
            self.output.connect(self.topics["fused"].name)
        commits = read_commits(partitions, group)
        return [
            FuserTask(self, JoinChangelog(self.changelog, each, commits[each]))
            for each in partitions
        ]

    def commit(self, tasks: Sequence[FuserTask], group: Membership, *, is_last: bool) -> None:
        """Store the joins, and commit offsets that point to them."""
        if dirty := [task for task in tasks if task.is_dirty]:
            self._commit(dirty, group)
        if is_last:
            self.writer.confirm()
        if isinstance(self.output, Transactions) and self.output.partition not in group.owned:
            # The partition whose transactional id we use has moved to another fuser.
            self._discard_output()
            if kept := [task.partition for task in tasks if task.partition in group.owned]:
                self.output = Transactions(self.config, min(kept), group, **self._options)

    def _commit(self, tasks: Sequence[FuserTask], group: Membership) -> None:
        places = [
            task.joins.record(group.topic, task.position, task.intake.changes()) for task in tasks
        ]
        # Fusing pauses during a commit, so everything is queued before we wait for any of it.
        self.output.confirm()
        self.writer.confirm()
        if isinstance(self.output, Transactions):
            self.output.commit(places, group)
        else:
            try:
                group.commit(places)
            except KafkaException as error:
                # A rebalance refuses commits for a moment. Going back would only repeat output.
                raise_if_lasting(error.args[0])
                log.info("the commit is put off: %s", error.args[0].str())
                return
        for task in tasks:
            task.joins.forget_replaced()
            task.is_dirty = False

    def committed(self, partitions: Iterable[int], group: Membership) -> dict[int, Position]:
        """The positions that the group has committed."""
        return {each: commit.position for each, commit in read_commits(partitions, group).items()}

    def abandon(self) -> None:
        """Also give up on the output that is queued, or not yet committed."""
        super().abandon()
        self._discard_output()

    def _discard_output(self) -> None:
        self.output.discard()
        self.output = RecordWriter(self.config, **self._options)
