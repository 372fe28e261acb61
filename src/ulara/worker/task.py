"""The work on one partition: from its records to admitted requests."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from confluent_kafka import Message as Record
from msgspec.structs import replace

from ulara.ingest.intake import BATCH_BYTES, Admitted, Intake
from ulara.kafka.cluster import TopicIdentity
from ulara.kafka.dead_letter_sender import DeadLetterSender
from ulara.kafka.records import decode_record
from ulara.schemas.codec import encode
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.state.position import BEGINNING, Position
from ulara.worker.clock import PartitionClock
from ulara.worker.misplaced import MisplacedParts

# An explained request can take many times longer, so fewer of them come between two commits.
_EXPLAIN_COST = 384

log = logging.getLogger(__name__)


class Decoding(NamedTuple):
    """How all of a worker's tasks read records, and where they send those that they cannot."""

    decoder: Decoder
    dead_letters: DeadLetterSender


class Task(ABC):
    """One partition's state. It always reflects exactly the records before `position`."""

    always_explains = False
    is_trial = False
    """Set in a forked copy of the worker, which must send nothing."""
    fork_lock: AbstractContextManager[object] = nullcontext()
    """The lock that `handle` shares with other threads, if any."""

    def __init__(
        self, decoding: Decoding, partition: int, position: Position, intake: Intake
    ) -> None:
        self.partition, self.position, self.intake = partition, position, intake
        self.is_dirty = False
        self._decoder, self._dead_letters = decoding
        self._clock = PartitionClock(position.clock)
        self.misplaced = MisplacedParts(partition, intake.counts)

    @abstractmethod
    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Use what the intake admitted. Joins that closed while idle have a time but no record."""

    def arrivals(self, records: list[Record], topic: TopicIdentity) -> list[float]:
        """Advance the partition's clock over its next records, and return their times."""
        times = self._clock.read(list(map(Record.timestamp, records)))
        self.misplaced.partitions, self.misplaced.now = topic.partitions, times[-1]
        return times

    def take(self, records: list[Record], times: list[float]) -> Iterator[None]:
        """Decode, admit and handle records, pausing wherever the task may be committed."""
        messages: list[Message] = []
        usable: list[Record] = []
        arrivals: list[float] = []
        size, last = 0, records[-1]
        for record, arrival in zip(records, times, strict=True):
            if message := self.decode(record):
                messages.append(message)
                usable.append(record)
                arrivals.append(arrival)
                explains = message.explain or self.always_explains
                size += len(record) * _EXPLAIN_COST if explains else len(record)
            if size >= BATCH_BYTES or record is last:
                if messages:
                    self.handle(self.admit(messages, usable, arrivals), usable, arrivals)
                self.move_past(record, arrival)
                yield
                messages, usable, arrivals, size = [], [], [], 0

    def decode(self, record: Record) -> Message | None:
        """Return a record's message. A tombstone has none, and an unusable record is rejected."""
        if (value := record.value()) is None:
            return None
        try:
            message = decode_record(record, value, self._decoder)
        except InvalidMessageError as error:
            self.reject(record, str(error))
            return None
        if message.expected or message.is_feedback:
            self.misplaced.check(message)
        return message

    def admit(self, messages: list[Message], records: list[Record], times: list[float]) -> Admitted:
        """Pass messages through the intake, and reject the records of those that it refuses."""
        admitted = self.intake.admit(messages, times)
        for position, cause in admitted.rejections:
            self.reject(records[position], cause)
        return admitted

    def move_past(self, record: Record, arrival: float) -> None:
        """Note that the state now reflects this record and all before it."""
        offset, epoch = record.offset() or 0, record.leader_epoch()
        self._move(offset=offset + 1, leader_epoch=-1 if epoch is None else epoch, clock=arrival)

    def reject(self, record: Record, cause: str) -> None:
        """Send a record to the dead-letter topic."""
        self.intake.counts["dead_letters"] += 1
        if not self.is_trial:
            self._dead_letters.add(record, cause, self.position.topic_id)

    def reject_request(self, request: Message, last: Record | None, cause: str) -> None:
        """Reject a whole request, given the record that completed it or closed its join.

        A joined request is in no one record, so its letter holds all its lists together.
        The request is forgotten, so that it is no repeat when its letter is sent again.
        """
        if not request.is_feedback:
            self.intake.forget(request)
        if last is None or (request.expected and not request.is_feedback):
            offset = self.position.offset - 1 if last is None else last.offset()
            topic, key = self._dead_letters.source, request.request_id.encode()
            last = Record(topic, self.partition, offset, key, encode(request))
        self.reject(last, cause)

    def note_crash(self, offset: int) -> None:
        """Note that the record at this offset would crash a worker that read it again."""
        self._move(last_crash=offset)

    def mark_in_use(self, is_in_use: bool) -> None:
        """Have the next commit say whether the work on the partition goes on after it."""
        if is_in_use != self.position.is_in_use:
            self._move(is_in_use=is_in_use)

    def expire(self, moment: float) -> tuple[Admitted, float]:
        """Close the joins that were due at this monotonic moment, when all had been read.

        Returns them for `handle`, with the partition's time at that moment.
        """
        now, before = self._clock.when_idle(moment), self.intake.open_joins
        admitted = self.intake.expire(now)
        self.is_dirty |= self.intake.open_joins != before
        return admitted, now

    @property
    def has_overdue_join(self) -> bool:
        """Whether a join's deadline has passed, if the partition has no unread record."""
        return self.intake.next_deadline <= self._clock.when_idle(time.monotonic())

    def reach(self, end: int) -> None:
        """Step over what is left before the partition's end, such as transactions' markers."""
        if end > self.position.offset:
            self._move(offset=end)

    def follow(self, topic: TopicIdentity) -> None:
        """If the topic was deleted and made again, read it from its start, and keep the state."""
        if not self.position.topic_id:
            self._move(topic_id=topic.id)
        elif self.position.topic_id != topic.id:
            log.warning(
                "partition %d is of a new topic, and is read from its start", self.partition
            )
            era = self.position.era + 1
            self._move(topic_id=topic.id, offset=BEGINNING, leader_epoch=-1, era=era, last_crash=-1)

    def jump(self, offset: int) -> None:
        """Go on from another offset, because the broker does not have ours."""
        ours, era = self.position.offset, self.position.era
        if offset > ours >= 0:
            self.intake.counts["records_lost"] += offset - ours
            log.error(
                "partition %d: %d records from offset %d were deleted before they were read",
                *(self.partition, offset - ours, ours),
            )
        elif offset < ours:
            self.intake.counts["log_truncations"] += 1
            log.error("partition %d: Kafka has lost offsets %d to %d", self.partition, offset, ours)
            era += 1
        self._move(offset=offset, leader_epoch=-1, era=era)

    def skip(self, record: Record, cause: str) -> None:
        """Reject a record that could not be fetched, and go on after it."""
        self.reject(record, cause)
        self._move(offset=(record.offset() or 0) + 1, leader_epoch=-1)

    def _move(self, **changes: object) -> None:
        self.position, self.is_dirty = replace(self.position, **changes), True
