"""State in the compacted checkpoints topic, cut into pieces that each fit a record.

No key is ever written twice, so neither a crash nor a former owner can spoil state that is in use.
State counts only once a pointer to it is stored, and is deleted only once no pointer is left.
"""

import secrets
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Message
from msgspec import Struct

from ulara.kafka.reader import PartitionReader
from ulara.kafka.records import place_of
from ulara.kafka.topics import TopicState
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.state.position import BEGINNING, applied

_PIECE_BYTES = 2**19
_PIECES_AT_ONCE = 32


class StatePointer(Struct, frozen=True):
    """Says where a snapshot of some state lies, with any changes that were appended to it."""

    name: str
    partition: int
    first_offset: int
    pieces: int
    size: int


class _Piece(Struct):
    data: bytes
    is_last: bool


class Changelog:
    """Writes and reads state in the topic's last partition.

    The first partition holds only small records, such as pointers, so that it is quick to read in
    full.
    """

    def __init__(self, config: Config, topic: TopicState, writer: RecordWriter) -> None:
        self._config, self._partition = config, topic.partitions - 1
        self.topic, self.writer = topic.name, writer

    def write(self, changes: Changes | Fields, pointer: StatePointer | None = None) -> StatePointer:
        """Append changes to a snapshot, or with no pointer write a new snapshot.

        The new pointer is valid once `writer.confirm` has returned.
        """
        pointer = pointer or StatePointer(secrets.token_hex(8), self._partition, BEGINNING, 0, 0)
        # Fields are serialised a few at a time, so that the state is never in memory twice.
        some: Changes = {}
        size = 0
        for name, value in changes.items():
            if some and size + len(value or b"") > _PIECE_BYTES * 0.9:
                pointer, some, size = self._append(some, pointer), {}, 0
            some[name] = value
            size += len(value or b"")
        return self._append(some, pointer)

    def _append(self, changes: Changes, pointer: StatePointer) -> StatePointer:
        data, first, pieces = serialise(changes), pointer.first_offset, pointer.pieces
        for start in range(0, len(data), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            piece = serialise(_Piece(data[start:end], end >= len(data)))
            key, pieces = f"{pointer.name}:{pieces}", pieces + 1
            # Waiting now and then keeps the producer's queue short.
            if pieces % _PIECES_AT_ONCE == 1:
                offset = self.writer.deliver(self.topic, piece, key, pointer.partition)
                first = offset if pieces == 1 else first
            else:
                self.writer.send(self.topic, piece, key, partition=pointer.partition)
        return StatePointer(
            pointer.name, pointer.partition, first, pieces, pointer.size + len(data)
        )

    def read(self, pointer: StatePointer) -> Fields | None:
        """The snapshot with its changes applied, or None if the topic has lost part of it."""
        fields: Fields = {}
        data, pieces = bytearray(), 0
        for record in self.records(pointer.partition, pointer.first_offset):
            if record.key() != f"{pointer.name}:{pieces}".encode() or not (value := record.value()):
                continue
            piece = deserialise(value, _Piece, place_of(record))
            data += piece.data
            if piece.is_last:
                fields = applied(fields, deserialise(bytes(data), Changes, place_of(record)))
                data.clear()
            if (pieces := pieces + 1) == pointer.pieces:
                return fields
        return None

    def forget(self, pointer: StatePointer) -> None:
        """Delete a snapshot and its changes, by a tombstone for each piece."""
        for piece in range(pointer.pieces):
            self.writer.send(
                self.topic, None, f"{pointer.name}:{piece}", partition=pointer.partition
            )

    def records(self, partition: int, offset: int) -> Iterator[Message]:
        """A partition's records, from this offset to the end."""
        with closing(PartitionReader(self._config, "checkpoints", partition)) as reader:
            yield from reader.records(offset)
