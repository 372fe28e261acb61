"""The work on one partition: from its records to admitted requests."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence

from confluent_kafka import Message as Record
from confluent_kafka import murmur2
from msgspec.structs import replace

from ulara.ingest.intake import Admitted, Intake
from ulara.kafka.consumer import TopicIdentity
from ulara.kafka.dead_letter_sender import DeadLetterSender
from ulara.kafka.records import decode_record
from ulara.schemas.codec import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.state.position import BEGINNING, Position
from ulara.worker.clock import PartitionClock

# The arrays of this much input stay in the processor's cache.
_ADMIT_BYTES = 2**19

log = logging.getLogger(__name__)


class Task(ABC):
    """One partition's state. It always reflects exactly the records before `position`."""

    def __init__(
        self,
        partition: int,
        position: Position,
        intake: Intake,
        decoder: Decoder,
        dead_letters: DeadLetterSender,
    ) -> None:
        self.partition, self.position, self.intake = partition, position, intake
        self.is_dirty = False
        self._decoder, self._dead_letters = decoder, dead_letters
        self._clock = PartitionClock(position.clock)

    @abstractmethod
    def handle(self, admitted: Admitted, records: Sequence[Record], times: Sequence[float]) -> None:
        """Use what the intake admitted. Joins that closed while idle have a time but no record."""

    def process(self, records: list[Record], topic: TopicIdentity) -> None:
        """Take the partition's next records."""
        times = self._clock.read(list(map(Record.timestamp, records)))
        messages: list[Message] = []
        usable: list[Record] = []
        arrivals: list[float] = []
        size, decoder = 0, self._decoder
        for record, arrival in zip(records, times, strict=True):
            if (value := record.value()) is None:
                continue
            try:
                message = decode_record(record, value, decoder)
            except InvalidMessageError as error:
                self.reject(record, str(error))
                continue
            if message.expected or message.is_feedback:
                self._check_partition(message, topic.partitions)
            messages.append(message)
            usable.append(record)
            arrivals.append(arrival)
            if (size := size + len(value)) >= _ADMIT_BYTES:
                self._admit(messages, usable, arrivals)
                messages, usable, arrivals, size = [], [], [], 0
        if messages:
            self._admit(messages, usable, arrivals)
        offset, epoch = records[-1].offset() or 0, records[-1].leader_epoch()
        self._move(offset=offset + 1, leader_epoch=-1 if epoch is None else epoch, clock=times[-1])

    def reject(self, record: Record, cause: str) -> None:
        """Send a record to the dead-letter topic."""
        self.intake.counts["dead_letters"] += 1
        self._dead_letters.add(record, cause, self.position.topic_id)

    def idle(self, moment: float) -> None:
        """Close the joins that were due at this monotonic moment, when all had been read."""
        now, before = self._clock.when_idle(moment), self.intake.open_joins
        self.handle(self.intake.expire(now), (), [now])
        self.is_dirty |= self.intake.open_joins != before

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
            self._move(topic_id=topic.id, offset=BEGINNING, leader_epoch=-1, era=era)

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

    def _admit(self, messages: list[Message], records: list[Record], times: list[float]) -> None:
        admitted = self.intake.admit(messages, times)
        for position, cause in admitted.rejections:
            self.reject(records[position], cause)
        self.handle(admitted, records, times)

    def _check_partition(self, message: Message, partitions: int) -> None:
        if (proper := murmur2(message.request_id.encode(), partitions)) == self.partition:
            return
        counts = self.intake.counts
        if counts.is_worth_logging("misplaced_parts"):
            log.warning(
                "part of request %r is on partition %d, not %d, and may miss its other parts "
                "(%d such so far). Unless partitions were just added, key it by request_id with "
                "the murmur2 partitioner.",
                *(message.request_id, self.partition, proper, counts["misplaced_parts"]),
            )
