"""Reading recent requests again after a takeover, so that feedback still finds them."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Message as Record

from ulara.engine.partition import Partition
from ulara.feedback.request_buffer import MOST_REQUESTS
from ulara.kafka.reader import PartitionReader
from ulara.kafka.records import decode_record
from ulara.schemas.codec import Decoder
from ulara.schemas.config import Config
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.state.position import Position
from ulara.worker.clock import PartitionClock

SECONDS = 10.0
"""The time allowed for all the partitions that are opened together. Learning waits meanwhile."""
_SHARE_OF_TIME = 1 / 3
"""One partition plans to use this much of the time that is left, since others may follow."""
_PACING_RECORDS = 4096
_FEWEST_RECORDS = 2 * MOST_REQUESTS
_RECORDS_AT_ONCE = 128
_PASSING = (KafkaError._TIMED_OUT, KafkaError._TRANSPORT, KafkaError._ALL_BROKERS_DOWN)

log = logging.getLogger(__name__)


def refill(
    config: Config, state: Partition, partition: int, position: Position, deadline: float
) -> None:
    """Refill a restored partition from the records before its position, until a deadline."""
    if (since := state.refill_from) is None:
        return
    try:
        with closing(PartitionReader(config, "requests", partition)) as reader:
            first = max(reader.offset_at(since), position.last_crash + 1)
            records = _affordable(reader, first, position.offset, deadline)
            state.refill(_batches(records, Decoder(config), deadline))
            cause = None if next(records, None) is None else "there was no time to read them all"
    except KafkaException as error:
        # Trying again would never get past a record that is gone or cannot be read.
        if error.args[0].code() in _PASSING:
            raise
        cause = error.args[0].str()
    if cause:
        log.warning("partition %d: feedback may miss some earlier requests: %s", partition, cause)


def _affordable(reader: PartitionReader, first: int, end: int, deadline: float) -> Iterator[Record]:
    """The records from `first` to `end`, less some early ones if there is no time for all.

    Minutes of a busy partition may be too much to read, and its latest requests matter most.
    """
    if end - first > _PACING_RECORDS + _FEWEST_RECORDS:
        started = time.monotonic()
        yield from reader.records(first, first + _PACING_RECORDS)
        now = time.monotonic()
        affordable = int(_PACING_RECORDS * _SHARE_OF_TIME * (deadline - now) / (now - started))
        first = max(first + _PACING_RECORDS, end - max(affordable, _FEWEST_RECORDS))
    yield from reader.records(first, end)


def _batches(
    records: Iterator[Record], decoder: Decoder, deadline: float
) -> Iterator[tuple[list[Message], list[float]]]:
    clock = PartitionClock(0)
    while time.monotonic() < deadline and (some := list(islice(records, _RECORDS_AT_ONCE))):
        messages, times = [], []
        for record, arrival in zip(some, clock.read([r.timestamp() for r in some]), strict=True):
            with suppress(InvalidMessageError):
                messages.append(decode_record(record, record.value() or b"", decoder))
                times.append(arrival)
        yield messages, times
