"""Request and reply, by the headers of Spring Kafka's `ReplyingKafkaTemplate`."""

import re
from collections.abc import Iterable
from typing import NamedTuple, get_args

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.servers import ServerSettings, Topic

REPLY_TOPIC = "kafka_replyTopic"
REPLY_PARTITION = "kafka_replyPartition"
CORRELATION_ID = "kafka_correlationId"
ERROR = "ulara_error"
"""A reply with this header has no ranking, and the header's text says why."""

MOST_CORRELATION_BYTES = 256
_LONGEST_TOPIC = 249
_SPRING_PARTITION_BYTES = 4
_PARTITION_TEXT = re.compile(rb"\d{1,9}")


class ReplyAddress(NamedTuple):
    """Where a caller waits, as its headers give it. Nothing in it has been checked."""

    topic: bytes
    partition: bytes | None
    correlation_id: bytes | None


def reply_address(headers: Iterable[tuple[str, bytes | None]]) -> ReplyAddress | None:
    """Return the address in a record's headers. As in Spring, the last of each name counts."""
    last = dict(headers)
    if (topic := last.get(REPLY_TOPIC)) is None:
        return None
    return ReplyAddress(topic, last.get(REPLY_PARTITION), last.get(CORRELATION_ID))


def replies_topic(settings: ServerSettings) -> str:
    """Return the default reply topic. Every other one's name begins with it."""
    return f"{settings.prefix}.replies"


class ReplyTopics:
    """The topics to which a request may direct its answer."""

    def __init__(self, settings: ServerSettings) -> None:
        self._start = replies_topic(settings)
        self._pattern = re.compile(re.escape(self._start) + r"[A-Za-z0-9._-]*")
        self._ours = set(map(settings.topic, get_args(Topic)))

    def check(self, name: str) -> None:
        """Raise `InvalidMessageError` unless this is one of them."""
        if len(name) > _LONGEST_TOPIC or not self._pattern.fullmatch(name) or name in self._ours:
            raise InvalidMessageError(
                f"{name[:_LONGEST_TOPIC]!r} is no reply topic: it needs a name of its own that "
                f"begins with {self._start}"
            )

    def destination(self, address: ReplyAddress) -> tuple[str, int | None]:
        """Return an address's topic and partition, or raise `InvalidMessageError`."""
        self.check(topic := address.topic.decode(errors="replace"))
        if len(address.correlation_id or b"") > MOST_CORRELATION_BYTES:
            raise InvalidMessageError(f"{CORRELATION_ID} is over {MOST_CORRELATION_BYTES} bytes")
        if (partition := address.partition) is None:
            return topic, None
        # Four digits, read as Spring's four bytes, would be a partition past 800 million.
        if _PARTITION_TEXT.fullmatch(partition):
            return topic, int(partition)
        if len(partition) == _SPRING_PARTITION_BYTES:
            number = int.from_bytes(partition, "big", signed=True)
            if number >= 0:
                return topic, number
        raise InvalidMessageError(
            f"{REPLY_PARTITION} must be a partition's number, in four big-endian bytes or as text"
        )
