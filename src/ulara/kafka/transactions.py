"""A fuser's transactions.

Each partition of requests has a transactional id, and a fuser writes under the id of one that it
owns. So whoever gains a partition can end any transaction that its former owner left open. It is
the group, not the id, that keeps a former owner from committing.
"""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition

from ulara.kafka.clients import KAFKA_TIMEOUT
from ulara.kafka.cluster import Cluster
from ulara.kafka.group import Membership
from ulara.kafka.writer import RecordWriter
from ulara.schemas.errors import UnavailableError
from ulara.schemas.servers import Topic

# A transaction has to outlast the replacement of a dead leader, which takes 9 s or more.
_TRANSACTION_MS = 20_000
_TRY_SECONDS = 0.025


class Transactions(RecordWriter):
    """A writer whose records become visible once `commit` returns.

    Making one fences out whoever used the partition's transactional id before.
    """

    def __init__(self, cluster: Cluster, partition: int, group: Membership, **options: Any) -> None:
        options["transactional_id"] = f"{group.name}.{partition}"
        super().__init__(cluster, transaction_timeout_ms=_TRANSACTION_MS, **options)
        self.partition = partition
        self._take_id()
        # Offsets whose transaction the broker has lost track of would block their partitions for
        # good. Aborting other offsets under the same id clears them too.
        self.producer.begin_transaction()
        unused = TopicPartition(cluster.topics["checkpoints"].name, 0, 0)
        send_offsets(self.producer, [unused], group.no_credentials)
        self.producer.abort_transaction(KAFKA_TIMEOUT)
        self.producer.begin_transaction()

    def _take_id(self) -> None:
        """librdkafka asks for the id every half second, and also whenever it gets metadata."""
        deadline = time.monotonic() + KAFKA_TIMEOUT
        while True:
            self.connect("fused")
            try:
                return self.producer.init_transactions(_TRY_SECONDS)
            except KafkaException as error:
                # After a time-out, the next call goes on with the same attempt.
                if error.args[0].code() != KafkaError._TIMED_OUT or time.monotonic() > deadline:
                    raise

    def commit(self, places: Sequence[TopicPartition], group: Membership) -> None:
        """Commit these offsets and all the records so far, or neither."""
        send_offsets(self.producer, places, group.credentials())
        self.producer.commit_transaction(KAFKA_TIMEOUT)
        self.producer.begin_transaction()

    def discard(self) -> None:
        """Abort the transaction too. If that fails, the id's next user or a time-out aborts it."""
        with suppress(KafkaException, SystemError):
            self.producer.abort_transaction(1)
        super().discard()

    def _after_refusal(self, kind: Topic) -> None:
        """A refusal spoils the transaction. On the next try the record is known to be too large."""
        raise UnavailableError(f"{self.cluster.topics[kind].name} refused a record as too large")


def send_offsets(producer: Producer, places: Sequence[TopicPartition], credentials: Any) -> None:
    """Add offsets to the transaction, or raise in time.

    librdkafka ignores this call's time-out while it looks for the group's coordinator, and after a
    broker's restart it often looks for ever. Then the thread and its producer are left behind.
    """
    done: Future[None] = Future()

    def send() -> None:
        try:
            producer.send_offsets_to_transaction(list(places), credentials, KAFKA_TIMEOUT)
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=send, name="offsets", daemon=True).start()
    try:
        done.result(KAFKA_TIMEOUT)
    except TimeoutError:
        raise UnavailableError("Kafka has not taken the transaction's offsets in time") from None
