"""A record's headers, the message in it, and its place for an error."""

from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from typing import Any

from confluent_kafka import Message as Record

from ulara.schemas.codec import encode_json, encode_own
from ulara.schemas.decoder import JSON_CONTENT_TYPE, Decoder
from ulara.schemas.messages import Message
from ulara.schemas.replies import ReplyAddress, reply_address
from ulara.schemas.topics import MSGPACK_CONTENT_TYPE
from ulara.schemas.workers import WorkerSettings

Headers = list[tuple[str, bytes]]

MOST_TRACE_BYTES = 4096
# W3C Trace Context and Baggage come first, and then the headers of common tracing systems.
_TRACE_NAMES = (
    *("traceparent", "tracestate", "baggage", "b3", "uber-trace-id", "sentry-trace"),
    *("x-amzn-trace-id", "x-cloud-trace-context", "elasticapmtraceparent", "newrelic"),
)
_TRACE_PREFIXES = ("x-b3-", "x-datadog-", "uberctx-")
_LONGEST_CONTENT_TYPE = 500
_MSGPACK_MAPS = frozenset(bytes([first]) for first in (*range(0x80, 0x90), 0xDE, 0xDF))


def content_headers(media_type: str) -> Headers:
    """Return the headers of a record with this kind of value."""
    return [("content-type", media_type.encode())]


_FROM_OUR_PRODUCER = content_headers(MSGPACK_CONTENT_TYPE)


class OutputFormat:
    """How fused messages, alerts and dead letters are written."""

    def __init__(self, settings: WorkerSettings) -> None:
        self.is_json = settings.output_format == "json"
        self.encode: Callable[[Any], bytes] = encode_json if self.is_json else encode_own
        self.headers = content_headers(JSON_CONTENT_TYPE if self.is_json else MSGPACK_CONTENT_TYPE)


def place(topic: object, partition: object, offset: object) -> str:
    """Say where a record lies, as `topic[partition]@offset`."""
    return f"{topic}[{partition}]@{offset}"


def place_of(record: Record) -> str:
    """Say where this record lies."""
    return place(record.topic(), record.partition(), record.offset())


def _headers(record: Record) -> Any:
    """Return a record's headers as pairs, in which a value may be None."""
    try:
        return record.headers() or []
    except (UnicodeDecodeError, SystemError):
        # confluent-kafka cannot hand over headers if the name of one is not UTF-8.
        return []


def content_type(record: Record) -> str | None:
    """Return a record's last content-type header, in lower case and without its parameters."""
    values = [value for name, value in _headers(record) if name.lower() == "content-type"]
    if not values or values[-1] is None:
        return None
    text: str = values[-1][:_LONGEST_CONTENT_TYPE].decode(errors="replace")
    return text.partition(";")[0].strip().lower()


def trace_headers(record: Record) -> Headers:
    """The headers that tie a record to a distributed trace, as far as `MOST_TRACE_BYTES` allows."""
    return passed_on(record)[0]


def passed_on(record: Record) -> tuple[Headers, Sequence[ReplyAddress]]:
    """A record's trace headers, and the address of the caller that waits for it, if one does."""
    kept: Headers = []
    if not (pairs := _headers(record)) or pairs == _FROM_OUR_PRODUCER:
        return kept, ()
    room = MOST_TRACE_BYTES
    for name, value in pairs:
        is_trace = (lower := name.lower()) in _TRACE_NAMES or lower.startswith(_TRACE_PREFIXES)
        if is_trace and value is not None and (size := len(name) + len(value)) <= room:
            kept.append((name, value))
            room -= size
    caller = reply_address(pairs)
    return kept, (caller,) if caller else ()


def decode_record(record: Record, value: bytes, decoder: Decoder) -> Message:
    """Return the message in a record with this value, or `InvalidMessageError`.

    No JSON text begins as a MessagePack map does, so a record needs no header to say which it is.
    """
    if value[:1] in _MSGPACK_MAPS:
        return decoder.decode(value)
    text = value.removeprefix(BOM_UTF8)
    if text.lstrip().startswith(b"{") or content_type(record) == JSON_CONTENT_TYPE:
        return decoder.decode(text, json=True)
    return decoder.decode(value)
