"""Records that could not be used: wrapping them, listing them and sending them again."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple

import msgspec
from confluent_kafka import (
    KafkaError,
    KafkaException,
    Message,
)

from ulara.kafka.clients import KAFKA_TIMEOUT, kafka_producer
from ulara.kafka.reader import PartitionReader, reading
from ulara.kafka.records import content_type, place
from ulara.schemas.config import Config
from ulara.schemas.messages import FORMAT_VERSION, DeadLetter

_LONGEST_TEXT = 500
# A cut letter cannot be sent again, so it keeps only enough to be recognised.
_CUT_BYTES = 2048


class StoredLetter(NamedTuple):
    """A letter, or None if it is corrupt or from a newer release, and where it lies."""

    partition: int
    offset: int
    letter: DeadLetter | None

    @property
    def id(self) -> str:
        """The letter's name on the command line."""
        return f"{self.partition}:{self.offset}"

    @property
    def obstacle(self) -> str | None:
        """Why the letter's record cannot be sent again, or None if it can."""
        if self.letter is None:
            return "it is not a dead letter that this release can read"
        if self.letter.cut:
            return f"it was cut to fit; the whole record is at {origin(self.letter)}"
        return None


def origin(letter: DeadLetter) -> str:
    """Return where the unusable record lies."""
    return place(letter.topic, letter.partition, letter.offset)


def dead_letter(record: Message, cause: str) -> DeadLetter:
    """Return the letter for an unusable record."""
    return DeadLetter(
        cause[:_LONGEST_TEXT].encode(errors="backslashreplace").decode(),
        record.topic() or "",
        record.partition() or 0,
        record.offset() or 0,
        record.key(),
        record.value() or b"",
        content_type(record),
    )


def cut_short(letter: DeadLetter) -> DeadLetter:
    """Return a letter that does not fit its topic, with only the start of its record."""
    key, value = letter.key and letter.key[:_CUT_BYTES], letter.value[:_CUT_BYTES]
    return msgspec.structs.replace(letter, key=key, value=value, cut=True)


def _decoded(value: bytes | None) -> DeadLetter | None:
    """A topic holds both formats once `output_format` has been changed."""
    codec = msgspec.json if value and value.startswith(b"{") else msgspec.msgpack
    try:
        letter: DeadLetter = codec.decode(value or b"", type=DeadLetter)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    return letter if letter.format_version == FORMAT_VERSION else None


def read_letters(config: Config) -> Iterator[StoredLetter]:
    """Yield the letters that were on the topic at the start, oldest first in each partition."""
    with reading(config, "dead") as partitions:
        for partition in partitions:
            with closing(PartitionReader(config, "dead", partition)) as reader:
                for record in reader.records():
                    yield StoredLetter(partition, record.offset() or 0, _decoded(record.value()))


def resend(config: Config, letters: Iterable[StoredLetter]) -> tuple[int, list[str]]:
    """Publish the letters' records as they were. Returns how many arrived, and why others did not.

    They go to this deployment's requests topic, whatever topic a letter names.
    """
    producer = kafka_producer(config, log_level=0, delivery_timeout_ms=int(3000 * KAFKA_TIMEOUT))
    failures: list[str] = []
    count = 0

    def note(name: str, error: KafkaError | None, _: Message | None = None) -> None:
        if error:
            failures.append(f"{name} was not sent: {error.str()}")

    for stored in letters:
        count += 1
        if stored.obstacle or not (letter := stored.letter):
            failures.append(f"{stored.id} was not sent: {stored.obstacle}")
            continue
        produce = partial(
            producer.produce,
            config.topic("requests"),
            letter.value,
            letter.key,
            headers={"content-type": letter.content_type} if letter.content_type else {},
            on_delivery=partial(note, stored.id),
        )
        try:
            try:
                produce()
            except BufferError:
                producer.flush()
                produce()
        except KafkaException as error:
            note(stored.id, error.args[0])
        producer.poll(0)
    producer.flush()
    return count - len(failures), failures
