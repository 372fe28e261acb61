"""State in the compacted checkpoints topic, cut into pieces that each fit a record.

No piece's key is ever written twice, so neither a crash nor a former owner can spoil state that is
in use. State counts only once a pointer to it is stored, and is deleted only once none is left.

Pieces go to the topic's last partition. The first holds only small records, such as pointers, so
that it is quick to read in full.
"""

import secrets
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Message as Record
from msgspec import Struct

from ulara.kafka.reader import PartitionReader
from ulara.kafka.records import place_of
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.schemas.errors import UnavailableError
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.state.position import BEGINNING, applied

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
    """Writes and deletes state."""

    def __init__(self, writer: RecordWriter) -> None:
        self.writer, self.cluster = writer, writer.cluster

    @property
    def piece_bytes(self) -> int:
        """The size of a piece, which leaves room for its key and framing in any batch."""
        return self.cluster.limits.batch_bytes // 2

    def is_online(self, partition: int) -> bool:
        """Whether a partition of the checkpoints topic can be written and read."""
        return partition not in self.cluster.offline["checkpoints"]

    def write(self, changes: Changes | Fields, pointer: StatePointer | None = None) -> StatePointer:
        """Append changes to a snapshot, or with no pointer write a new snapshot.

        The new pointer is valid once `writer.confirm` has returned.
        """
        pointer = pointer or self._new_pointer()
        # Fields are serialised a few at a time, so that the state is never in memory twice.
        some: Changes = {}
        size = 0
        for name, value in changes.items():
            if some and size + len(value or b"") > self.piece_bytes * 0.9:
                pointer, some, size = self._append(some, pointer), {}, 0
            some[name] = value
            size += len(value or b"")
        return self._append(some, pointer)

    def _new_pointer(self) -> StatePointer:
        if not (online := self.cluster.online("checkpoints")):
            raise UnavailableError(f"{self.cluster.topics['checkpoints'].name} is offline")
        return StatePointer(secrets.token_hex(8), online[-1], BEGINNING, 0, 0)

    def _append(self, changes: Changes, pointer: StatePointer) -> StatePointer:
        data, first, pieces = serialise(changes), pointer.first_offset, pointer.pieces
        step, partition = self.piece_bytes, pointer.partition
        for start in range(0, len(data), step):
            piece = serialise(_Piece(data[start : start + step], start + step >= len(data)))
            key, pieces = f"{pointer.name}:{pieces}", pieces + 1
            # Waiting now and then keeps the producer's queue short.
            if pieces % _PIECES_AT_ONCE == 1:
                offset = self.writer.deliver("checkpoints", piece, key, partition)
                first = offset if pieces == 1 else first
            else:
                self.writer.send("checkpoints", piece, key, partition=partition)
        return StatePointer(pointer.name, partition, first, pieces, pointer.size + len(data))

    def forget(self, pointer: StatePointer) -> None:
        """Delete a snapshot and its changes, by a tombstone for each piece."""
        for piece in range(pointer.pieces):
            self.delete(f"{pointer.name}:{piece}", pointer.partition)

    def delete(self, key: str | bytes, partition: int = 0) -> None:
        """Let compaction remove a key."""
        self.writer.send("checkpoints", None, key, [], partition=partition)


def read_state(config: Config, pointer: StatePointer) -> Fields | None:
    """Return the snapshot with its changes applied, or None if the topic has lost part of it."""
    fields: Fields = {}
    data, pieces = bytearray(), 0
    for record in _records(config, pointer.partition, pointer.first_offset):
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


def latest_records(config: Config, prefix: str, partition: int = 0) -> dict[bytes, Record]:
    """Return the last record of each key that has this prefix and is not deleted."""
    latest, wanted = {}, prefix.encode()
    for record in _records(config, partition, BEGINNING):
        if (key := record.key() or b"").startswith(wanted):
            latest[key] = record
    return {key: record for key, record in latest.items() if record.value()}


def _records(config: Config, partition: int, offset: int) -> Iterator[Record]:
    with closing(PartitionReader(config, "checkpoints", partition)) as reader:
        yield from reader.records(offset)
