"""Reading one partition up to its present end. It joins no group and commits nothing."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Record

from ulara.kafka.clients import KAFKA_TIMEOUT, check_kafka, kafka_options
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.servers import Topic
from ulara.schemas.topics import record_bytes

_FETCH_BYTES = 2**20

_spare: ContextVar[dict[str, Consumer] | None] = ContextVar("spare consumers", default=None)


class SpareConsumers:
    """Consumers that readers hand on to each other, one for each topic.

    With OAuth, confluent-kafka takes a second to make a client, which adds up over partitions.
    """

    def __init__(self) -> None:
        self._by_topic: dict[str, Consumer] = {}

    def prepare(self, config: Config, kind: Topic) -> None:
        """Make a topic's consumer ahead of its first reader."""
        self._by_topic[config.topic(kind)] = _consumer(config, kind)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Have this thread's readers use them within the block."""
        token = _spare.set(self._by_topic)
        try:
            yield
        finally:
            _spare.reset(token)

    def close(self) -> None:
        """Disconnect them. Later readers make new ones."""
        while self._by_topic:
            self._by_topic.popitem()[1].close()


@contextmanager
def sharing_connections() -> Iterator[None]:
    """Within the block, this thread's readers of a topic hand their consumer on to the next."""
    with closing(SpareConsumers()) as spare, spare.in_use():
        yield


def _consumer(config: Config, kind: Topic) -> Consumer:
    options = {
        # The client insists on a name, but a consumer that is assigned by hand never joins.
        "group.id": f"{config.prefix}.readers",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        # If retention overtakes the reading, that is an error rather than a silent gap.
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 1,
        "fetch.queue.backoff.ms": 10,
        "queued.max.messages.kbytes": _FETCH_BYTES // 1024,
        "receive.message.max.bytes": 2 * record_bytes(config, kind) + _FETCH_BYTES,
        "log_level": 0,
    }
    return Consumer(kafka_options(config) | options)


class PartitionReader:
    """Reads one partition. `offsets` are those that it held when the reader was made."""

    def __init__(self, config: Config, kind: Topic, partition: int) -> None:
        self._place = config.topic(kind), partition
        spare = (_spare.get() or {}).pop(self._place[0], None)
        self._consumer = _consumer(config, kind) if spare is None else spare
        # Left to find the leader or the beginning by itself, librdkafka takes half a second.
        self._consumer.list_topics(self._place[0], KAFKA_TIMEOUT)
        ends = self._consumer.get_watermark_offsets(TopicPartition(*self._place), KAFKA_TIMEOUT)
        self.offsets = range(*ends)

    def offset_at(self, time: float) -> int:
        """The offset of the first record at or after this time, or else the end."""
        asked = TopicPartition(*self._place, max(0, math.ceil(round(time * 1000, 3))))
        [found] = self._consumer.offsets_for_times([asked], timeout=KAFKA_TIMEOUT)
        if found.error:
            raise KafkaException(found.error)
        return found.offset if 0 <= found.offset < self.offsets.stop else self.offsets.stop

    def records(self, start: int = 0, stop: float = math.inf) -> Iterator[Record]:
        """Yield the records from offset `start` up to but not including `stop`."""
        start, stop = max(start, self.offsets.start), min(stop, self.offsets.stop)
        if start >= stop:
            return
        self._consumer.assign([TopicPartition(*self._place, start)])
        while (record := self._consumer.poll(KAFKA_TIMEOUT)) is not None:
            if (error := record.error()) and error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            # Compaction and transactions' markers leave gaps, so the last offset may never come.
            if error or (record.offset() or 0) >= stop:
                self._consumer.unassign()
                return
            yield record
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    def close(self) -> None:
        """Disconnect, or leave the consumer to the next reader."""
        if (spare := _spare.get()) is None or self._place[0] in spare:
            self._consumer.close()
        else:
            self._consumer.unassign()
            spare[self._place[0]] = self._consumer


@contextmanager
def reading(config: Config, kind: Topic) -> Iterator[list[int]]:
    """Yield a topic's partitions.

    Kafka's errors within the block become one that names the topic.
    """
    name = config.topic(kind)
    try:
        topic = check_kafka(config).list_topics(name, timeout=KAFKA_TIMEOUT).topics[name]
        if topic.error:
            raise KafkaException(topic.error)
        yield sorted(topic.partitions)
    except KafkaException as error:
        raise UnavailableError(f"cannot read {name}: {error.args[0].str()}") from None
