"""A producer that can say whether all it was given has arrived."""

import time
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ulara.kafka.clients import KAFKA_TIMEOUT, kafka_producer
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError

_SLOW = f"Kafka has not taken our records within {KAFKA_TIMEOUT:.0f} s"


def _note(failures: list[KafkaError], error: KafkaError | None, _: Message) -> None:
    if error and not failures:
        failures.append(error)


class RecordWriter:
    """Queues records and confirms them. After a failure, `confirm` raises until `discard`."""

    def __init__(self, config: Config, **options: Any) -> None:
        self._config, self._options = config, options
        self._failures: list[KafkaError] = []

    @cached_property
    def producer(self) -> Producer:
        """The librdkafka producer, which is made on first use."""
        note = partial(_note, self._failures)
        return kafka_producer(
            self._config, linger_ms=1, log_level=0, on_delivery=note, **self._options
        )

    def connect(self, topic: str) -> None:
        """Connect now, or the first record would wait half a second for the producer's id."""
        self.producer.list_topics(topic, timeout=KAFKA_TIMEOUT)

    def send(self, topic: str, value: bytes | None, key: Any, **where: Any) -> None:
        """Queue a record, waiting if the queue is full."""
        deadline = time.monotonic() + KAFKA_TIMEOUT
        while True:
            try:
                return self.producer.produce(topic, value, key, **where)
            except BufferError:
                if time.monotonic() > deadline:
                    raise UnavailableError(_SLOW) from None
                self.producer.poll(0.01)

    def confirm(self) -> None:
        """Return once the broker has every record so far."""
        if "producer" in vars(self) and self.producer.flush(KAFKA_TIMEOUT):
            raise UnavailableError(_SLOW)
        if self._failures:
            raise KafkaException(self._failures[0])

    def deliver(self, topic: str, value: bytes, key: str, partition: int) -> int:
        """Send a record, confirm it, and return its offset."""
        offsets = []

        def note(error: KafkaError | None, record: Message) -> None:
            _note(self._failures, error, record)
            offsets.append(record.offset() or 0)

        self.send(topic, value, key, partition=partition, on_delivery=note)
        self.confirm()
        return offsets[0]

    def discard(self) -> None:
        """Give up on what is queued. The next record gets a new producer."""
        if producer := vars(self).pop("producer", None):
            # A producer that the broker has fenced raises that from any call.
            with suppress(KafkaException, SystemError):
                producer.purge(blocking=False)
                producer.poll(0)
        self._failures = []
