"""Writing to the topics on which callers wait.

Callers own those topics, so any of them may be missing, forbidden or offline. That must cost only
the replies to it, and so they have a producer of their own, outside any transaction.
"""

import logging
import time

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka import Message as Record

from ulara.kafka.clients import KAFKA_TIMEOUT, kafka_producer
from ulara.kafka.cluster import Cluster
from ulara.kafka.consumer import METADATA_REFRESH_MS
from ulara.kafka.records import Headers
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.replies import CORRELATION_ID, ReplyAddress, ReplyTopics

# This outlasts the replacement of a dead leader, and ends before an open transaction would.
_PATIENCE_SECONDS = 15.0
_WAIT_SECONDS = 0.02
_LAST_WAIT_SECONDS = 1.0
_NEW_TOPIC_MS = 2000
# librdkafka asks after each topic that it has ever written to, for as long as it lives.
_MOST_TOPICS = 1000

log = logging.getLogger(__name__)


class ReplySender:
    """Queues replies. One that cannot be delivered is counted and logged, and raises nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self.counts = cluster, OutcomeCounts(queued=0, failed=0)
        self._allowed = ReplyTopics(cluster.config)
        self._topics: set[str] = set()
        self._waiting_since: float | None = None
        self._producer = self._connected()

    def _connected(self) -> Producer:
        cluster = self._cluster
        producer = kafka_producer(
            cluster.config,
            # A caller takes the first reply, so neither their order nor a repeat matters.
            enable_idempotence=False,
            compression_type=cluster.config.compression or "none",
            linger_ms=0,
            log_level=0,
            batch_size=cluster.limits.batch_bytes,
            message_timeout_ms=int(2000 * _PATIENCE_SECONDS),
            topic_metadata_propagation_max_ms=_NEW_TOPIC_MS,
            topic_metadata_refresh_interval_ms=METADATA_REFRESH_MS,
            delivery_report_only_error=True,
            on_delivery=self._delivered,
        )
        producer.list_topics(cluster.topics["requests"].name, timeout=KAFKA_TIMEOUT)
        return producer

    def send(self, address: ReplyAddress, key: bytes, value: bytes, headers: Headers) -> None:
        """Queue a reply, unless its address is not allowed."""
        try:
            topic, partition = self._allowed.destination(address)
        except InvalidMessageError as error:
            self.note_failure(key, str(error))
            return
        if address.correlation_id is not None:
            headers = [*headers, (CORRELATION_ID, address.correlation_id)]
        try:
            self._note_topic(topic)
            place = -1 if partition is None else partition
            self._producer.produce(topic, value, key, place, headers=list(headers))
            self.counts["queued"] += 1
        except BufferError:
            self.note_failure(key, "too many replies wait for Kafka")
        except KafkaException as error:
            self.note_failure(key, f"{topic}: {error.args[0].str()}")

    def may_commit(self, *, is_last: bool) -> bool:
        """Wait briefly for the replies, and say whether their requests may now be committed.

        While some are under way the commit is put off, so that a crash loses none, and fusing goes
        on. A reply topic that stays offline is not waited for.
        """
        now = time.monotonic()
        since = now if self._waiting_since is None else self._waiting_since
        left = since + _PATIENCE_SECONDS - now
        is_delivered = not self._producer.flush(max(_WAIT_SECONDS, left if is_last else 0))
        self._waiting_since = None if is_delivered else since
        return is_delivered or is_last or left <= 0

    def note_failure(self, key: bytes, cause: str) -> None:
        """Count a reply that its caller will not get."""
        if self.counts.is_worth_logging("failed"):
            name, count = key[:200].decode(errors="replace"), self.counts["failed"]
            log.warning("request %r gets no reply (%d such so far): %s", name, count, cause)

    def _note_topic(self, topic: str) -> None:
        if topic not in self._topics and len(self._topics) >= _MOST_TOPICS:
            old, self._producer, self._topics = self._producer, self._connected(), set()
            if old.flush(_LAST_WAIT_SECONDS):
                old.purge()
                old.poll(0)
        self._topics.add(topic)

    def _delivered(self, error: KafkaError | None, record: Record) -> None:
        if error:
            self.note_failure(record.key() or b"", f"{record.topic()}: {error.str()}")
