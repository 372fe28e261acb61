"""Reading a record: its content type, the message in it, and its place for an error."""

from confluent_kafka import Message as Record

from ulara.schemas.codec import JSON_CONTENT_TYPE, Decoder
from ulara.schemas.messages import Message

_LONGEST_CONTENT_TYPE = 500


def place_of(record: Record) -> str:
    """Where a record lies, as `topic[partition]@offset`."""
    return f"{record.topic()}[{record.partition()}]@{record.offset()}"


def content_type(record: Record) -> str | None:
    """A record's last content-type header, in lower case and without its parameters."""
    try:
        if not (pairs := record.headers()):
            return None
        headers = dict(pairs)
    except (UnicodeDecodeError, SystemError):
        # confluent-kafka cannot hand over headers if the name of one is not UTF-8.
        return None
    values = [value for name, value in headers.items() if name.lower() == "content-type"]
    if not values or not isinstance(values[-1], bytes):
        return None
    text = values[-1][:_LONGEST_CONTENT_TYPE].decode(errors="replace")
    return text.partition(";")[0].strip().lower()


def decode_record(record: Record, value: bytes, decoder: Decoder) -> Message:
    """The message in a record with this value, or `InvalidMessageError`."""
    return decoder.decode(value, json=content_type(record) == JSON_CONTENT_TYPE)
