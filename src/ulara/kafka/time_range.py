"""Reading a time range of the requests topic. It joins no group and commits nothing."""

import heapq
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

from confluent_kafka import Message as Record

from ulara.kafka.reader import PartitionReader, reading
from ulara.kafka.records import decode_record, place_of
from ulara.schemas.config import Config
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message


class PastRecord(NamedTuple):
    """A record's message, or else why it is unusable, with its place and Kafka's time for it."""

    content: Message | str
    place: str
    time: float


def read_history(
    config: Config,
    since: float | None,
    until: float | None,
    on_progress: Callable[[int, int], None],
) -> Iterator[PastRecord]:
    """Records from `since` up to but not including `until`, or the topic's end as it is now.

    Partitions are merged by time, and by number within a millisecond, so the order is repeatable.
    """
    decoder = Decoder(config)
    with reading(config, "requests") as partitions, ExitStack() as stack:
        runs, total = [], 0
        for partition in partitions:
            # Each partition has its own reader. The merge needs every partition's next record, and
            # a shared queue might have to hold any amount of the others to reach it.
            reader = stack.enter_context(closing(PartitionReader(config, "requests", partition)))
            start = reader.offsets.start if since is None else reader.offset_at(since)
            stop = reader.offsets.stop if until is None else reader.offset_at(until)
            runs.append(reader.records(start, stop))
            total += max(0, stop - start)
        for done, record in enumerate(heapq.merge(*runs, key=_time), 1):
            on_progress(done, total)
            if (value := record.value()) is not None:
                yield _decoded(record, value, decoder)


def _time(record: Record) -> float:
    return max(0, record.timestamp()[1]) / 1000


def _decoded(record: Record, value: bytes, decoder: Decoder) -> PastRecord:
    content: Message | str
    try:
        content = decode_record(record, value, decoder)
    except InvalidMessageError as error:
        content = str(error)
    return PastRecord(content, place_of(record), _time(record))
