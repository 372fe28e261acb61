"""The sufficient statistics of a stream, and how those of several partitions add up."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from msgspec import Struct

from ulara.kernels.compiled import Floats, Indexes, Matrices
from ulara.learning.learners import LEARNERS
from ulara.learning.presence import ABSENT_AFTER, COUNT, LISTED, RETIRED_AFTER, TIME, WORKING
from ulara.learning.sums import Sums
from ulara.schemas.errors import StateError
from ulara.state.format import deserialise, section, serialise, too_new

REMEMBERED_TIMES = 128


def _with_versions_and_presence(old: Any) -> Any:
    """Version 1 did not know when a ranker was last seen, so each counts as just seen."""
    latest = old["queries"], np.frombuffer(old["times"], "<f8").max(initial=0)
    last_seen = np.tile(np.array(latest, "<f8"), 2 * len(old["rankers"])).tobytes()
    return old | {"sums": {name: (1, s) for name, s in old["sums"].items()}, "last_seen": last_seen}


@section("statistics", _with_versions_and_presence)
class _Stored(Struct):
    rankers: list[str]
    queries: int
    times: bytes
    last_seen: bytes
    sums: dict[str, tuple[int, bytes]]
    """By learner, the version of its sums and their bytes."""


@dataclass
class Statistics:
    """All that a reader needs to work out weights. A ranker's slot is its place in `rankers`."""

    rankers: list[str] = field(default_factory=list)
    queries: int = 0
    times: Floats = field(default_factory=lambda: np.empty(0))
    """When the latest requests arrived, which tells how far an idle partition has fallen behind."""
    last_seen: Matrices = field(default_factory=lambda: np.zeros((0, 2, 2)))
    """When each slot's ranker was last seen. `presence` names the other two axes."""
    sums: dict[str, Sums] = field(
        default_factory=lambda: {name: Sums.zeros(each.shape) for name, each in LEARNERS.items()}
    )
    """Each weight learner's sums, by its name."""

    def to_bytes(self) -> bytes:
        """Return the statistics as a checkpoint stores them."""
        sums = {name: (LEARNERS[name].version, own.to_bytes()) for name, own in self.sums.items()}
        times, last_seen = (each.astype("<f8").tobytes() for each in (self.times, self.last_seen))
        return serialise(_Stored(self.rankers, self.queries, times, last_seen, sums))

    @classmethod
    def from_bytes(cls, serialised: bytes, place: str) -> "Statistics":
        """The reverse of `to_bytes`. A learner that has no stored sums starts with none."""
        stored, sums = deserialise(serialised, _Stored, place), {}
        count = len(stored.rankers)
        try:
            for name, learner in LEARNERS.items():
                version, own = stored.sums.get(name, (0, b""))
                if version > learner.version:
                    raise too_new(f"{place}, in the sums of {name},", version, learner.version)
                sums[name] = (
                    learner.stored_sums(version, count, own)
                    if version
                    else Sums.zeros(learner.shape, count)
                )
            last_seen = np.frombuffer(stored.last_seen, "<f8").astype(float).reshape(count, 2, 2)
            times = np.frombuffer(stored.times, "<f8")
        except ValueError:
            raise StateError(f"{place} is corrupt: its sums do not fit its rankers") from None
        return cls(stored.rankers, stored.queries, times, last_seen, sums)

    def extended(self, rankers: Sequence[str]) -> "Statistics":
        """Return a copy with an empty slot for each of these rankers, which count as just seen."""
        now = np.full((len(rankers), 2, 2), (self.queries, self.times.max(initial=0)), float)
        last_seen = np.concatenate((self.last_seen, now))
        sums = {name: own.resized(len(last_seen)) for name, own in self.sums.items()}
        return Statistics([*self.rankers, *rankers], self.queries, self.times, last_seen, sums)

    def slots_without(self, unwanted: Container[str]) -> Indexes:
        """Return the slots of all the other rankers."""
        return np.array([at for at, r in enumerate(self.rankers) if r not in unwanted], np.int32)

    def only(self, slots: Indexes) -> "Statistics":
        """Return a copy with just these slots, renumbered from 0."""
        rankers = [self.rankers[slot] for slot in slots.tolist()]
        sums = {name: own.only(slots) for name, own in self.sums.items()}
        return Statistics(rankers, self.queries, self.times, self.last_seen[slots], sums)

    def unseen_for(self, requests: int, kind: int = LISTED) -> frozenset[str]:
        """The rankers that were not listed, or not working, in so many of the latest requests."""
        counts, limit = self.last_seen[:, kind, COUNT].tolist(), self.queries - requests
        return frozenset([self.rankers[at] for at, count in enumerate(counts) if count <= limit])

    @property
    def absent(self) -> frozenset[str]:
        """The rankers that have had no part in recent rankings, and so hold no share."""
        return self.unseen_for(ABSENT_AFTER, WORKING)

    def requests_since(self, moments: Floats) -> Floats:
        """Return how many requests arrived after each moment.

        Before `times` begins, at the same pace.
        """
        later: Floats = (self.times > moments[:, None]).sum(1, float)
        if len(self.times) < REMEMBERED_TIMES or not (span := self.times[-1] - self.times[0]) > 0:
            return later
        at_pace = np.minimum(self.queries, later * (self.times[-1] - moments) / span)
        return np.where(later < REMEMBERED_TIMES, later, at_pace)


def _requests_since(parts: Sequence[Statistics], moments: Floats) -> Floats:
    return sum((part.requests_since(moments) for part in parts), np.zeros(len(moments)))


def requests_behind(parts: Sequence[Statistics]) -> Floats:
    """For each partition, how many requests the others have had since its last."""
    return _requests_since(parts, np.array([part.times.max(initial=0) for part in parts]))


def merged(parts: Sequence[Statistics]) -> Statistics:
    """Return one stream's statistics from all partitions.

    A partition forgets only as it learns. So that an idle one holds nothing in place, its sums
    and the rankers that it has yet to retire are left out here.
    """
    if len(parts) == 1:
        return parts[0]
    rankers = sorted({ranker for part in parts for ranker in part.rankers})
    slot_of = {ranker: slot for slot, ranker in enumerate(rankers)}
    slots = [np.array([slot_of[ranker] for ranker in part.rankers], np.int32) for part in parts]
    behind, sums = requests_behind(parts), {}
    for name, learner in LEARNERS.items():
        counts = behind < learner.idle_after
        own = zip([part.sums[name] for part in parts], slots, counts, strict=True)
        sums[name] = Sums.added(learner.shape, len(rankers), own)
    queries, last_seen = sum(part.queries for part in parts), np.zeros((len(rankers), 2, 2))
    for part, places in zip(parts, slots, strict=True):
        last_seen[places] = np.maximum(last_seen[places], part.last_seen)
    unseen = _requests_since(parts, last_seen[:, :, TIME].ravel())
    last_seen[:, :, COUNT] = queries - unseen.reshape(-1, 2)
    times = np.sort(np.concatenate([np.empty(0), *(part.times for part in parts)]))
    total = Statistics(rankers, queries, times[-REMEMBERED_TIMES:], last_seen, sums)
    retired = total.unseen_for(RETIRED_AFTER)
    return total.only(total.slots_without(retired)) if retired else total
