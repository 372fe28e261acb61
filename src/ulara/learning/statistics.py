"""What is known of a stream's rankers, and how several partitions' knowledge adds up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec import Struct

from ulara.kernels.compiled import Floats
from ulara.learning import paper, robust
from ulara.learning.sums import Sums
from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, serialise

REMEMBERED_TIMES = 128
SHAPES = {"paper": paper.SHAPE, "robust": robust.SHAPE}
_NEVER_FORGETS = "paper"


class _Stored(Struct):
    rankers: list[str]
    queries: int
    times: bytes
    sums: dict[str, bytes]


@dataclass
class Statistics:
    """The summary that readers fetch. A ranker's slot in the sums is its place in `rankers`."""

    rankers: list[str] = field(default_factory=list)
    queries: int = 0
    times: Floats = field(default_factory=lambda: np.empty(0))
    """When the latest requests arrived, which tells how far an idle partition has fallen behind."""
    sums: dict[str, Sums] = field(
        default_factory=lambda: {name: Sums.zeros(shape) for name, shape in SHAPES.items()}
    )

    def to_bytes(self) -> bytes:
        """For a checkpoint."""
        sums = {name: each.to_bytes() for name, each in self.sums.items()}
        return serialise(
            _Stored(self.rankers, self.queries, self.times.astype("<f8").tobytes(), sums)
        )

    @classmethod
    def from_bytes(cls, serialised: bytes, place: str) -> "Statistics":
        """The reverse of `to_bytes`, or a `StateError` that names the place."""
        stored = deserialise(serialised, _Stored, place)
        try:
            sums = {
                name: Sums.from_bytes(shape, len(stored.rankers), stored.sums[name])
                for name, shape in SHAPES.items()
            }
            return cls(stored.rankers, stored.queries, np.frombuffer(stored.times, "<f8"), sums)
        except (KeyError, ValueError):
            raise StateError(f"{place} is corrupt: its sums do not fit its rankers") from None

    def requests_since(self, moments: Floats) -> Floats:
        """How many requests arrived after each moment. Before `times` begins, at the same pace."""
        later: Floats = (self.times > moments[:, None]).sum(1, float)
        if len(self.times) < REMEMBERED_TIMES or not (span := self.times[-1] - self.times[0]) > 0:
            return later
        at_pace = np.minimum(self.queries, later * (self.times[-1] - moments) / span)
        return np.where(later < REMEMBERED_TIMES, later, at_pace)


def freshness(parts: Sequence[Statistics]) -> list[float]:
    """How much each partition's evidence still counts.

    A partition forgets only as it learns. So that an idle one holds nothing in place, its evidence
    is faded here by the requests that the others have learned since its last.
    """
    lasts = np.array([part.times.max(initial=0) for part in parts])
    behind = sum((other.requests_since(lasts) for other in parts), np.zeros(len(parts)))
    return [robust.DECAY**requests for requests in behind.tolist()]


def merged(parts: Sequence[Statistics]) -> Statistics:
    """One stream's evidence from all partitions."""
    if len(parts) == 1:
        return parts[0]
    rankers = sorted({ranker for part in parts for ranker in part.rankers})
    slot_of = {ranker: slot for slot, ranker in enumerate(rankers)}
    slots = [np.array([slot_of[ranker] for ranker in part.rankers], np.int32) for part in parts]
    fades = freshness(parts)
    sums = {
        name: Sums.added(
            shape,
            len(rankers),
            (
                (part.sums[name], own, 1.0 if name == _NEVER_FORGETS else fade)
                for part, own, fade in zip(parts, slots, fades, strict=True)
            ),
        )
        for name, shape in SHAPES.items()
    }
    times = np.sort(np.concatenate([np.empty(0), *(part.times for part in parts)]))
    return Statistics(rankers, sum(part.queries for part in parts), times[-REMEMBERED_TIMES:], sums)
