"""The form of all that is learned: sums by ranker and by pair, which partitions can add up."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ulara.kernels.compiled import Floats, Indexes, Matrices, Matrix


class Shape(NamedTuple):
    """How many numbers are kept for the stream, for each ranker, and for each ordered pair."""

    totals: int = 0
    own: int = 0
    pairs: int = 0


class Sums(NamedTuple):
    """Arrays indexed by a ranker's slot. All zeros means that nothing is known of it."""

    totals: Floats
    own: Matrix
    """`own[slot, column]`"""
    pairs: Matrices
    """`pairs[layer, slot, other slot]`"""

    @classmethod
    def zeros(cls, shape: Shape, rankers: int = 0) -> "Sums":
        """No evidence."""
        own, pairs = np.zeros((rankers, shape.own)), np.zeros((shape.pairs, rankers, rankers))
        return cls(np.zeros(shape.totals), own, pairs)

    @classmethod
    def added(
        cls, shape: Shape, rankers: int, parts: Iterable[tuple["Sums", Indexes, float]]
    ) -> "Sums":
        """Return the total of parts, each with the new slots of its rankers and a factor."""
        total = cls.zeros(shape, rankers)
        for part, slots, factor in parts:
            total.totals[:] += factor * part.totals
            total.own[slots] += factor * part.own
            total.pairs[:, slots[:, None], slots] += factor * part.pairs
        return total

    @classmethod
    def from_bytes(cls, shape: Shape, rankers: int, stored: bytes) -> "Sums":
        """The reverse of `to_bytes`. Raises ValueError if the size is wrong."""
        values = np.frombuffer(stored, "<f8").astype(np.float64)
        totals, own, pairs = np.split(values, np.cumsum([shape.totals, rankers * shape.own]))
        return cls(
            totals, own.reshape(rankers, shape.own), pairs.reshape(shape.pairs, rankers, rankers)
        )

    def to_bytes(self) -> bytes:
        """Return every bit of every number."""
        return b"".join(array.astype("<f8", copy=False).tobytes() for array in self)

    def resized(self, rankers: int) -> "Sums":
        """With empty slots added at the end."""
        known = len(self.own)
        grown = Sums.zeros(Shape(0, self.own.shape[1], len(self.pairs)), rankers)
        grown.own[:known], grown.pairs[:, :known, :known] = self.own, self.pairs
        return grown._replace(totals=self.totals)

    def only(self, slots: Indexes) -> "Sums":
        """With just these slots, renumbered from 0."""
        pairs = np.ascontiguousarray(self.pairs[:, slots[:, None], slots])
        return Sums(self.totals, self.own[slots], pairs)

    def clear(self, slot: int) -> None:
        """Forget a ranker, so that another can have its slot."""
        self.own[slot] = self.pairs[:, slot] = self.pairs[:, :, slot] = 0
