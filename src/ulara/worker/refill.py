"""Reading recent requests again after a takeover, so that feedback still finds them."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import islice

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka import Message as Record

from ulara.engine.partition import Partition
from ulara.kafka.errors import UNREADABLE
from ulara.kafka.reader import PartitionReader
from ulara.kafka.records import decode_record
from ulara.schemas.config import Config
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.state.position import Position
from ulara.worker.clock import PartitionClock

SECONDS = 10.0
"""The time allowed for all the partitions that are opened together. Learning waits meanwhile."""
_SHARE_FOR_OLDEST = 1 / 4
"""This much of a partition's time goes to its oldest records, which also shows the pace."""
_FEWEST_RECORDS = 512
"""The latest so many records are read even if the time is up, as most feedback is on those."""
_RECORDS_AT_ONCE = 128

log = logging.getLogger(__name__)


def refill(
    config: Config, state: Partition, partition: int, position: Position, seconds: float
) -> None:
    """Refill a restored partition from the records before its position, in about so long."""
    if (since := state.refill_from) is None:
        return
    try:
        with closing(PartitionReader(config, "requests", partition)) as reader:
            first = max(reader.offset_at(since), position.last_crash + 1)
            records = _affordable(reader, partition, range(first, position.offset), seconds)
            state.refill(_batches(records, Decoder(config)))
    except KafkaException as error:
        # Trying again would never get past a record that is gone or cannot be read.
        if error.args[0].code() not in (KafkaError._AUTO_OFFSET_RESET, *UNREADABLE):
            raise
        _warn(partition, error.args[0].str())


def _affordable(
    reader: PartitionReader, partition: int, offsets: range, seconds: float
) -> Iterator[Record]:
    """Yield the records at these offsets, less some in the middle if there is no time for all.

    Minutes of a busy partition may be too much to read, and its latest requests matter most.
    """
    paced_at, resume = time.monotonic() + _SHARE_FOR_OLDEST * seconds, None
    for count, record in enumerate(reader.records(offsets.start, offsets.stop), 1):
        yield record
        if resume is None and time.monotonic() >= paced_at:
            resume = offsets.stop - max(int(count / _SHARE_FOR_OLDEST) - count, _FEWEST_RECORDS)
        if resume is not None and (skipped := resume - (record.offset() or 0) - 1) > 0:
            _warn(partition, f"there was no time to read {skipped} records")
            yield from reader.records(resume, offsets.stop)
            return


def _warn(partition: int, cause: str) -> None:
    log.warning("partition %d: feedback may miss some earlier requests: %s", partition, cause)


def _batches(
    records: Iterator[Record], decoder: Decoder
) -> Iterator[tuple[list[Message], list[float]]]:
    clock = PartitionClock(0)
    while some := list(islice(records, _RECORDS_AT_ONCE)):
        messages, times = [], []
        for record, arrival in zip(some, clock.read([r.timestamp() for r in some]), strict=True):
            with suppress(InvalidMessageError):
                messages.append(decode_record(record, record.value() or b"", decoder))
                times.append(arrival)
        yield messages, times
