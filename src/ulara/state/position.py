"""A place in one partition of the requests topic, and the state that goes with it."""

from typing import NamedTuple

from msgspec import Struct

from ulara.state.format import Changes, Fields

BEGINNING = -2
"""Kafka's name for the earliest record there is."""


class Position(Struct, frozen=True):
    """The next record to read. An offset means something only with its topic's id and epoch."""

    topic_id: str = ""
    offset: int = BEGINNING
    leader_epoch: int = -1
    era: int = 0
    """Rises whenever offsets start again: the topic was made anew, or its log was truncated."""
    edits: int = 0
    """Rises with each import or reset, which reading the log again would not bring back."""
    clock: float = 0
    """When the last record was appended."""
    partitions: int = 0
    """How many partitions the topic had, by which a reader notices that Redis lacks some."""
    is_in_use: bool = False
    """A worker has the partition open. Its successor sees by this that it did not stop cleanly."""
    last_crash: int = -1
    """The offset of the last record that would crash a worker, which must not be read again."""

    @property
    def progress(self) -> tuple[int, int, int]:
        """Of two states of a partition, the one with more progress replaces the other."""
        return self.edits, self.era, self.offset


class Checkpoint(NamedTuple):
    """A partition's whole state. Reading on from any one of them gives the same result."""

    position: Position
    fields: Fields


def applied(fields: Fields, changes: Changes) -> Fields:
    """Return a copy of the fields with the changes made."""
    return {name: value for name, value in (fields | changes).items() if value is not None}
