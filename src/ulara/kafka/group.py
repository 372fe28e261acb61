"""A worker's membership of its consumer group."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaException, TopicPartition

from ulara.kafka.clients import KAFKA_TIMEOUT, kafka_options
from ulara.kafka.consumer import METADATA_REFRESH_MS
from ulara.kafka.errors import raise_if_lasting
from ulara.kafka.stale_members import remove_member
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError

_MOST_TIME_OUTS = 2
# Members hear of a rebalance only by their heartbeats, and moving partitions wait for all of them.
_HEARTBEATS_PER_SESSION = 160
_METADATA_SECONDS = 0.1
_HEARTBEATS_TO_SETTLE = 4

log = logging.getLogger(__name__)


def member_options(config: Config, group: str) -> dict[str, Any]:
    """Return the client options that every member of one of our consumer groups has."""
    return kafka_options(config) | {
        "group.id": group,
        # librdkafka logs every failed connection, and the workers report an outage themselves.
        "log_level": 0,
        "session.timeout.ms": config.session_timeout_ms,
        "heartbeat.interval.ms": config.session_timeout_ms // _HEARTBEATS_PER_SESSION,
    }


class Membership:
    """Says which partitions are ours, and commits. It fetches nothing, so it can always be polled.

    `on_leaving` gets the partitions that we are about to give up, and whether they are lost: then
    another worker may have them already, and nothing more may be written for them.
    """

    def __init__(
        self, config: Config, name: str, on_leaving: Callable[[set[int], bool], None]
    ) -> None:
        self.name, self.topic, self._on_leaving = name, config.topic("requests"), on_leaving
        self._config, self._member_id, self._lost_id = config, "", ""
        self._rebalanced_at = 0.0
        self._join()

    def _join(self) -> None:
        config, self._time_outs = self._config, 0
        self.owned: set[int] = set()
        self.has_joined = self._has_rebalanced = False
        options = {
            "enable.auto.commit": False,
            "partition.assignment.strategy": "cooperative-sticky",
            "topic.metadata.refresh.interval.ms": METADATA_REFRESH_MS,
        }
        self.consumer = Consumer(member_options(config, self.name) | options)
        self.no_credentials = self.consumer.consumer_group_metadata()
        """Metadata that holds only the group's name, so no rebalance makes it stale."""
        self.consumer.subscribe(
            [self.topic],
            on_assign=self._assigned,
            on_revoke=partial(self._leave, is_lost=False),
            on_lost=partial(self._leave, is_lost=True),
        )

    def poll(self) -> None:
        """Take part in any rebalance."""
        if self._time_outs >= _MOST_TIME_OUTS:
            self._replace_consumer()
        while (event := self.consumer.poll(0)) is not None:
            if error := event.error():
                raise_if_lasting(error)
                log.warning("Kafka: %s", error.str())
        if self._has_rebalanced:
            self._allow_next_join()
        # Asking also wakes librdkafka's thread, which may otherwise sleep through heartbeats.
        member_id = self.consumer.memberid()
        # A new id shows that the coordinator answers again.
        if self._lost_id and member_id not in (None, "", self._lost_id):
            remove_member(self._config, self.name, self._lost_id)
            self._lost_id = ""

    @property
    def is_settled(self) -> bool:
        """Whether a rebalance that follows on the last one would have come by now."""
        heartbeat = self._config.session_timeout_ms / 1000 / _HEARTBEATS_PER_SESSION
        return time.monotonic() > self._rebalanced_at + _HEARTBEATS_TO_SETTLE * heartbeat

    def _allow_next_join(self) -> None:
        """librdkafka lets a second pass between two joins, unless it has had new metadata.

        A partition moves in the second of two rebalances, and so would be idle for that long.
        """
        self._has_rebalanced, self._rebalanced_at = False, time.monotonic()
        with suppress(KafkaException):
            self.consumer.list_topics(self.topic, _METADATA_SECONDS)

    def committed(self, places: list[TopicPartition]) -> list[TopicPartition]:
        """Return the group's offsets for these partitions. It waits for any open transaction."""
        self._time_outs += 1
        found = self.consumer.committed(places, KAFKA_TIMEOUT)
        self._time_outs = 0
        return found

    def _replace_consumer(self) -> None:
        """Join anew. After a broker's outage, a client may never reach the coordinator again."""
        log.warning("the group's coordinator does not answer; joining with a new client")
        old, self._lost_id = self.consumer, self.consumer.memberid() or ""
        self._on_leaving(self.owned, True)
        self._join()
        # Closing may wait for the coordinator too.
        threading.Thread(target=old.close, name="close", daemon=True).start()

    def commit(self, places: list[TopicPartition]) -> None:
        """Store offsets.

        The broker refuses them from a member that it has removed from the group.
        """
        for place in self.consumer.commit(offsets=places, asynchronous=False):
            if place.error:
                raise KafkaException(place.error)

    def credentials(self) -> Any:
        """Return the metadata by which the broker refuses a transaction from a removed member."""
        metadata = self.consumer.consumer_group_metadata()
        # Brokers check nothing if the id is empty, as it is once librdkafka knows that we are out.
        if not self.consumer.memberid():
            raise UnavailableError("this worker is no longer in its group")
        return metadata

    def close(self) -> None:
        """Leave, so that the others need not wait for our session to end."""
        self.consumer.close()

    def _assigned(self, consumer: Consumer, places: list[TopicPartition]) -> None:
        consumer.incremental_assign([])
        if consumer is not self.consumer:
            return
        self.owned |= {place.partition for place in places}
        self.has_joined = self._has_rebalanced = True
        self._member_id = consumer.memberid() or ""

    def _leave(self, consumer: Consumer, places: list[TopicPartition], *, is_lost: bool) -> None:
        if consumer is not self.consumer:
            consumer.incremental_unassign([])
            return
        partitions = {place.partition for place in places}
        self.owned -= partitions
        if is_lost:
            self._lost_id = self._member_id
        try:
            self._on_leaving(partitions, is_lost)
        finally:
            self.consumer.incremental_unassign([])
