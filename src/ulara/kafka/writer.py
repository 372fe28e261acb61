"""A producer that can say whether all it was given has arrived."""

import time
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, murmur2
from confluent_kafka import Message as Record

from ulara.kafka.clients import KAFKA_TIMEOUT, kafka_producer
from ulara.kafka.cluster import Cluster
from ulara.kafka.records import Headers, content_headers
from ulara.kafka.size_limits import TooLargeError
from ulara.schemas.errors import UnavailableError
from ulara.schemas.servers import Topic

# Brokers take 9 s or more to replace a dead leader, and giving up would repeat output.
_PATIENCE_SECONDS = 3 * KAFKA_TIMEOUT
_CHECK_SECONDS = 1.0
_TOO_LARGE = (KafkaError.MSG_SIZE_TOO_LARGE, KafkaError.RECORD_LIST_TOO_LARGE)
_OPAQUE = content_headers("application/octet-stream")

_Failures = list[tuple[KafkaError, str]]


def _note(failures: _Failures, error: KafkaError | None, record: Record) -> None:
    if error and not failures:
        failures.append((error, record.topic() or ""))


class RecordWriter:
    """Queues records and confirms them. After a failure, `confirm` raises until `discard`."""

    def __init__(self, cluster: Cluster, **options: Any) -> None:
        self.cluster, self._options = cluster, options
        self._failures: _Failures = []
        self._avoided = cluster.offline
        """The partitions that were known to be offline when nothing was queued."""

    @cached_property
    def producer(self) -> Producer:
        """The librdkafka producer, which is made on first use."""
        self._avoided = self.cluster.offline
        return kafka_producer(
            self.cluster.config,
            linger_ms=1,
            log_level=0,
            batch_size=self.cluster.limits.batch_bytes,
            on_delivery=partial(_note, self._failures),
            **self._options,
        )

    def connect(self, kind: Topic) -> None:
        """Connect now, or the first record would wait half a second for the producer's id."""
        self.producer.list_topics(self.cluster.topics[kind].name, timeout=KAFKA_TIMEOUT)

    def send(
        self,
        kind: Topic,
        value: bytes | None,
        key: str | bytes,
        headers: Headers = _OPAQUE,
        *,
        partition: int | None = None,
    ) -> None:
        """Queue a record, or raise `TooLargeError`. A value of None deletes the key.

        A record whose key belongs on an offline partition goes to another one.
        """
        key, limits = key.encode() if isinstance(key, str) else key, self.cluster.limits
        size = len(value or b"") + len(key) + sum(len(name) + len(text) for name, text in headers)
        if size > limits.most[kind]:
            raise TooLargeError(
                f"{self.cluster.topics[kind].name} takes at most {limits.most[kind]}"
            )
        options = {"headers": headers, "partition": self._partition(kind, key, partition)}
        if size <= limits.safe(kind):
            self._queue(kind, value, key, options)
        elif self._send_alone(kind, value, key, options) is None:
            limits.note_refused_record(kind, size)
            self._after_refusal(kind)

    def deliver(self, kind: Topic, value: bytes, key: str, partition: int) -> int:
        """Send a record that is expected to fit, confirm it, and return its offset."""
        options = {"headers": _OPAQUE, "partition": self._partition(kind, b"", partition)}
        if (offset := self._send_alone(kind, value, key.encode(), options)) is None:
            raise self._refused_batch(self.cluster.topics[kind].name)
        return offset

    def confirm(self) -> None:
        """Return once the broker has every record so far."""
        started = time.monotonic()
        while "producer" in vars(self) and self.producer.flush(_CHECK_SECONDS):
            self._keep_waiting(started)
        self._raise_failure()
        self._avoided = self.cluster.offline

    def discard(self) -> None:
        """Give up on what is queued. The next record gets a new producer."""
        if producer := vars(self).pop("producer", None):
            # A producer that the broker has fenced raises that from any call.
            with suppress(KafkaException, SystemError):
                producer.purge(blocking=False)
                producer.poll(0)
        self._failures = []

    def _partition(self, kind: Topic, key: bytes, asked: int | None) -> int:
        """Return where to send a record; -1 leaves the choice to the producer."""
        cluster = self.cluster
        if not (offline := cluster.offline[kind]):
            return -1 if asked is None else asked
        if asked in offline or not (online := cluster.online(kind)):
            raise UnavailableError(f"{cluster.topics[kind].name} is offline")
        usual = murmur2(key, cluster.partitions[kind]) if asked is None else asked
        return online[murmur2(key, len(online))] if usual in offline else usual

    def _queue(self, kind: Topic, value: bytes | None, key: bytes, options: dict[str, Any]) -> None:
        while True:
            try:
                return self.producer.produce(self.cluster.topics[kind].name, value, key, **options)
            except BufferError:
                self.confirm()

    def _send_alone(
        self, kind: Topic, value: bytes | None, key: bytes, options: dict[str, Any]
    ) -> int | None:
        """Return the record's offset once it has arrived, or None if it is too large."""
        offsets, failures = [], self._failures

        def note(error: KafkaError | None, record: Record) -> None:
            if not error:
                offsets.append(record.offset() or 0)
            elif error.code() not in _TOO_LARGE:
                _note(failures, error, record)

        self.confirm()
        self._queue(kind, value, key, options | {"on_delivery": note})
        self.confirm()
        return offsets[0] if offsets else None

    def _after_refusal(self, kind: Topic) -> None:
        raise TooLargeError(f"{self.cluster.topics[kind].name} has refused it as too large")

    def _keep_waiting(self, started: float) -> None:
        """Raise if the queued records have no prospect of arriving."""
        self._raise_failure()
        if time.monotonic() > started + _PATIENCE_SECONDS:
            raise UnavailableError(f"Kafka has not taken records within {_PATIENCE_SECONDS:.0f} s")
        self.cluster.refresh()
        if any(offline - self._avoided[kind] for kind, offline in self.cluster.offline.items()):
            raise UnavailableError("records were queued for a partition that has gone offline")

    def _raise_failure(self) -> None:
        for error, topic in self._failures:
            if error.code() in _TOO_LARGE:
                raise self._refused_batch(topic)
            raise KafkaException(KafkaError(error.code(), f"{topic}: {error.str()}"))

    def _refused_batch(self, topic: str) -> UnavailableError:
        self.cluster.limits.note_refused_batch(topic)
        return UnavailableError(f"{topic} has a lower size limit than expected")
