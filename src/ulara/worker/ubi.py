"""The worker that copies User Behavior Insights records to the requests topic, as feedback.

Each goes under its `query_id`, and so reaches the learner that has its request. Offsets are
committed after delivery, and an action that comes twice counts once.
"""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing

from confluent_kafka import Consumer, KafkaError, KafkaException
from confluent_kafka import Message as Record

from ulara.kafka.errors import raise_if_lasting, server_errors
from ulara.kafka.group import member_options
from ulara.kafka.topics import ensure_topic
from ulara.producer import Producer
from ulara.schemas.config import Config
from ulara.schemas.errors import InvalidMessageError, SettingsError, UnavailableError
from ulara.schemas.modes import used_by
from ulara.schemas.topics import own_topic
from ulara.schemas.ubi import UbiReader, json_values, records_in
from ulara.telemetry.metrics import Metrics
from ulara.telemetry.probes import probes
from ulara.telemetry.reading import Reading

_POLL_SECONDS, _RECORDS_AT_ONCE = 0.2, 2000
_CLOSE_SECONDS = 10

log = logging.getLogger(__name__)


class UbiWorker:
    """Several may share the topics."""

    def __init__(self, config: Config, topics: Sequence[str], stream: str) -> None:
        ensure_topic(config, own_topic(config, "requests"))
        self._config, self._topics, self._stream = config, list(topics), stream
        self._reader = UbiReader(config)
        self._producer = Producer(**used_by("producer", config), max_block=None)
        self._at_end: set[tuple[str | None, int | None]] = set()
        self._has_joined = False

    def probes(self) -> AbstractContextManager[None]:
        """Answer probes for as long as the block lasts, if `metrics_port` is set."""
        counts = Reading("ubi_records_total", "UBI records.", self._reader.counts.copy, "outcome")
        return probes(
            self._config,
            Metrics(more=[counts]),
            lambda: None if self._has_joined else "it has not joined its group yet",
        )

    def run(self, is_stopping: Callable[[], bool], *, until_end: bool = False) -> None:
        """Work until told to stop or, with `until_end`, until its partitions are all read."""
        options = member_options(self._config, f"{self._config.prefix}.ubi") | {
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
        }
        try:
            with server_errors(), closing(Consumer(options)) as consumer:
                consumer.subscribe(self._topics, on_assign=self._assigned)
                while not (is_stopping() or (until_end and self._has_read_all(consumer))):
                    if sum(map(self._take, consumer.consume(_RECORDS_AT_ONCE, _POLL_SECONDS))):
                        self._commit(consumer)
        finally:
            self._producer.close(_CLOSE_SECONDS)

    def _assigned(self, *_: object) -> None:
        self._has_joined = True
        self._at_end.clear()

    def _has_read_all(self, consumer: Consumer) -> bool:
        own = {(each.topic, each.partition) for each in consumer.assignment()}
        return self._has_joined and self._at_end >= own

    def _take(self, record: Record) -> bool:
        """Publish a record's feedback. Returns False if it was only a notice from Kafka."""
        if event := record.error():
            if event.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise SettingsError(f"Kafka has no topic {record.topic()!r}")
            if event.code() == KafkaError._PARTITION_EOF:
                self._at_end.add((record.topic(), record.partition()))
            else:
                raise_if_lasting(event)
                log.warning("Kafka: %s", event.str())
            return False
        try:
            values = json_values(record.value() or b"")
        except InvalidMessageError as error:
            self._reader.counts["refused"] += 1
            self._report(record, error)
            return True
        for each in (each for value in values for each in records_in(value)):
            try:
                if message := self._reader.feedback(each, self._stream):
                    self._producer.send(message)
            except InvalidMessageError as error:
                self._report(record, error)
        return True

    def _report(self, record: Record, error: InvalidMessageError) -> None:
        """Log the first case, the tenth, and so on. The record itself stays in its topic."""
        if str(count := self._reader.counts["refused"]).rstrip("0") == "1":
            place = f"{record.topic()}, partition {record.partition()}, offset {record.offset()}"
            log.warning("%s is skipped (%d so far): %s", place, count, error)

    def _commit(self, consumer: Consumer) -> None:
        if self._producer.flush().undelivered:
            raise UnavailableError("Kafka does not take the feedback; a restart sends it again")
        try:
            consumer.commit(asynchronous=False)
        except KafkaException as error:
            # A rebalance refuses commits, and the next owner then reads these records again.
            log.info("the offsets are not committed: %s", error.args[0].str())
