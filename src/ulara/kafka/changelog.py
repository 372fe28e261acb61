"""State in the compacted topic, in pieces that fit a record.

No key is ever written twice, so neither a crash nor a former owner can spoil state that is in use.
State counts only once something else points to it, and is deleted only once nothing does.
"""

import secrets
from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Message
from msgspec import Struct

from ulara.kafka.reader import PartitionReader
from ulara.kafka.topics import TopicState
from ulara.kafka.writer import RecordWriter
from ulara.schemas.config import Config
from ulara.state.format import Changes, Fields, deserialise, serialise
from ulara.state.position import BEGINNING, applied

_PIECE_BYTES = 2**19
_PIECES_AT_ONCE = 32


class Chain(Struct, frozen=True):
    """Points to a whole state, and to any changes that were added to it."""

    name: str
    partition: int
    first_offset: int
    pieces: int
    size: int


class _Piece(Struct):
    data: bytes
    is_last: bool


class Changelog:
    """Chains lie in the topic's last partition, which keeps its first quick to read in full."""

    def __init__(self, config: Config, topic: TopicState, writer: RecordWriter) -> None:
        self._config, self._partition = config, topic.partitions - 1
        self.topic, self.writer = topic.name, writer

    def write(self, changes: Changes | Fields, chain: Chain | None = None) -> Chain:
        """Add to a chain, or begin one. Returns a pointer, which is good after `writer.confirm`."""
        chain = chain or Chain(secrets.token_hex(8), self._partition, BEGINNING, 0, 0)
        # A few fields at a time, so that the whole state is never in memory twice.
        some: Changes = {}
        size = 0
        for name, value in changes.items():
            if some and size + len(value or b"") > _PIECE_BYTES * 0.9:
                chain, some, size = self._append(some, chain), {}, 0
            some[name] = value
            size += len(value or b"")
        return self._append(some, chain)

    def _append(self, changes: Changes, chain: Chain) -> Chain:
        data, first, pieces = serialise(changes), chain.first_offset, chain.pieces
        for start in range(0, len(data), _PIECE_BYTES):
            end = start + _PIECE_BYTES
            piece = serialise(_Piece(data[start:end], end >= len(data)))
            key, pieces = f"{chain.name}:{pieces}", pieces + 1
            # Waiting now and then keeps the producer's queue short.
            if pieces % _PIECES_AT_ONCE == 1:
                offset = self.writer.deliver(self.topic, piece, key, chain.partition)
                first = offset if pieces == 1 else first
            else:
                self.writer.send(self.topic, piece, key, partition=chain.partition)
        return Chain(chain.name, chain.partition, first, pieces, chain.size + len(data))

    def read(self, chain: Chain) -> Fields | None:
        """The state that a chain adds up to, or None if the topic no longer has all of it."""
        fields: Fields = {}
        data, pieces = bytearray(), 0
        for record in self.records(chain.partition, chain.first_offset):
            if record.key() != f"{chain.name}:{pieces}".encode() or not (value := record.value()):
                continue
            piece = deserialise(value, _Piece, self.place(record))
            data += piece.data
            if piece.is_last:
                fields = applied(fields, deserialise(bytes(data), Changes, self.place(record)))
                data.clear()
            if (pieces := pieces + 1) == chain.pieces:
                return fields
        return None

    def forget(self, chain: Chain) -> None:
        """Let compaction remove a chain."""
        for piece in range(chain.pieces):
            self.writer.send(self.topic, None, f"{chain.name}:{piece}", partition=chain.partition)

    def place(self, record: Message) -> str:
        """A record's name in an error."""
        return f"record {self.topic}[{record.partition()}]@{record.offset()}"

    def records(self, partition: int, offset: int) -> Iterator[Message]:
        """From this offset to the end."""
        with closing(PartitionReader(self._config, "checkpoints", partition)) as reader:
            yield from reader.records(offset)
