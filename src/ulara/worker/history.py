"""Reading a time range of the requests topic. It joins no group and commits nothing."""

import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Record

from ulara.schemas.codec import JSON_CONTENT_TYPE, Decoder
from ulara.schemas.config import Config
from ulara.schemas.errors import InvalidMessageError, UnavailableError
from ulara.schemas.messages import Message
from ulara.schemas.servers import record_bytes
from ulara.worker.connections import KAFKA_TIMEOUT, check_kafka, kafka_options
from ulara.worker.dead_letters import content_type

_FETCH_BYTES = 2**20


class Past(NamedTuple):
    """A record's message, or else why it is unusable, with its place and Kafka's time for it."""

    content: Message | str
    place: str
    time: float


def read_history(
    config: Config,
    since: float | None,
    until: float | None,
    on_progress: Callable[[int, int], None],
) -> Iterator[Past]:
    """Records from `since` up to but not including `until`, or the topic's end as it is now.

    Partitions are merged by time, and by number within a millisecond, so the order is repeatable.
    """
    name, decoder = config.topic("requests"), Decoder(config)
    try:
        topic = check_kafka(config).list_topics(name, timeout=KAFKA_TIMEOUT).topics[name]
        if topic.error:
            raise KafkaException(topic.error)
        with ExitStack() as stack:
            readers, total = [], 0
            for partition in sorted(topic.partitions):
                # The merge needs each partition's next record, and one queue would have to hold
                # any amount of the others to reach it.
                consumer = stack.enter_context(closing(Consumer(_options(config))))
                offsets = _offsets(consumer, TopicPartition(name, partition), since, until)
                readers.append(_records(consumer, name, partition, offsets))
                total += len(offsets)
            for done, record in enumerate(heapq.merge(*readers, key=_time), 1):
                on_progress(done, total)
                if (value := record.value()) is not None:
                    yield _decoded(record, value, decoder)
    except KafkaException as error:
        raise UnavailableError(f"cannot read {name}: {error.args[0].str()}") from None


def _options(config: Config) -> dict[str, object]:
    return kafka_options(config) | {
        # The client insists on a name, but a consumer that is assigned by hand never joins.
        "group.id": f"{config.prefix}.history",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        # If retention overtakes the reading, that is an error rather than a silent gap.
        "auto.offset.reset": "error",
        "fetch.wait.max.ms": 10,
        "fetch.queue.backoff.ms": 10,
        "queued.max.messages.kbytes": _FETCH_BYTES // 1024,
        "receive.message.max.bytes": 2 * record_bytes(config, "requests") + _FETCH_BYTES,
        "log_level": 0,
    }


def _offsets(
    consumer: Consumer, place: TopicPartition, since: float | None, until: float | None
) -> range:
    first, end = consumer.get_watermark_offsets(place, timeout=KAFKA_TIMEOUT)

    def offset_at(time: float) -> int:
        asked = TopicPartition(place.topic, place.partition, math.ceil(round(time * 1000, 3)))
        [found] = consumer.offsets_for_times([asked], timeout=KAFKA_TIMEOUT)
        if found.error:
            raise KafkaException(found.error)
        return found.offset if 0 <= found.offset < end else end

    return range(
        first if since is None else offset_at(since), end if until is None else offset_at(until)
    )


def _records(consumer: Consumer, topic: str, partition: int, offsets: range) -> Iterator[Record]:
    if not offsets:
        return
    consumer.assign([TopicPartition(topic, partition, offsets.start)])
    while (record := consumer.poll(KAFKA_TIMEOUT)) is not None:
        if (error := record.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        if error or record.offset() not in offsets:
            return
        yield record
    raise KafkaException(KafkaError(KafkaError._TIMED_OUT))


def _time(record: Record) -> float:
    return max(0, record.timestamp()[1]) / 1000


def _decoded(record: Record, value: bytes, decoder: Decoder) -> Past:
    place = f"{record.topic()}[{record.partition()}]@{record.offset()}"
    try:
        message = decoder.decode(value, json=content_type(record) == JSON_CONTENT_TYPE)
    except InvalidMessageError as error:
        return Past(str(error), place, _time(record))
    return Past(message, place, _time(record))
