"""Measuring requests into rows, with what the symptoms must remember for that."""

from collections.abc import Container, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from ulara.fusion.batch import Requests
from ulara.kernels.compiled import Flags, Floats, Indexes, Kernel
from ulara.learning.agreement import Agreement
from ulara.learning.distinct import NO_QUERY, DistinctQueries, Keys, query_keys
from ulara.monitor.figures import FIGURE_COLUMNS
from ulara.monitor.heads import TOP
from ulara.monitor.log import Log
from ulara.monitor.rows import MOST_PEERS, Hashes, Rows
from ulara.monitor.seen import RECENT_QUERIES, Lists, Seen, look
from ulara.monitor.symptom import Records, record
from ulara.monitor.symptoms import SYMPTOMS
from ulara.schemas.errors import StateError
from ulara.schemas.messages import Message
from ulara.state.format import Changes, Fields, deserialise, serialise

MEMORY = "-memory:"
"""The prefix of the field that holds the symptoms' memories ends in this."""
_NO_MEMORY = record()
_Stored: Any = tuple[list[str], dict[str, tuple[str, bytes]]]
"""The rankers, and by symptom the description of its records and their bytes."""


class Compared(NamedTuple):
    """Consecutive requests of one stream, whose lists have been compared."""

    requests: Requests
    messages: Sequence[Message]
    slots: Indexes
    """By list, the slot of its ranker."""
    agreement: Agreement
    arrivals: Floats


class Measured(NamedTuple):
    """The rows of some requests, and two flags for each."""

    rows: Rows
    is_new: Flags
    """Whether its query is not among the last few."""
    is_distinct: Flags
    """Whether it is not among the last few thousand either."""


@cache
def _described(kind: np.dtype[np.void]) -> str:
    return str(kind.descr)


def columns() -> list[str]:
    """Return the columns that are measured: the symptoms', and then the figures'."""
    return [*SYMPTOMS, *FIGURE_COLUMNS]


class Recorder:
    """Measures one kind of request. Probes have their own, so that no traffic pushes them out."""

    def __init__(self, name: str, most_rows: int) -> None:
        self.log, self._prefix = Log(name, most_rows), name + MEMORY
        self.prefixes = [*self.log.prefixes, self._prefix]
        self.rankers: list[str] = []
        self._memories: dict[str, Records] = {}
        self.is_memory_due = False
        """The memories are bulky and soon learned again, so they are stored only now and then."""
        self._stored_digest = self._new_requests = 0
        self._recent_keys: Keys = np.zeros(RECENT_QUERIES, np.uint32)
        self._recent_heads = np.zeros((RECENT_QUERIES, 0, TOP), np.uint16)

    def memory_of(self, symptom: str) -> Records:
        """Return what a symptom remembers of each of `rankers`. It takes no room until then."""
        if symptom not in self._memories:
            kind = SYMPTOMS[symptom].memory or _NO_MEMORY
            self._memories[symptom] = np.zeros(len(self.rankers), kind)
        return self._memories[symptom]

    def follow(self, rankers: list[str]) -> None:
        """Put the memories in the order of these slots. A new ranker's start empty."""
        slot_of = {ranker: slot for slot, ranker in enumerate(self.rankers)}
        kept = [(slot, slot_of[ranker]) for slot, ranker in enumerate(rankers) if ranker in slot_of]
        # Under a flood of names one slot changes at a time, and the others are not copied for it.
        stays = len(rankers) == len(self.rankers) and all(new == old for new, old in kept)
        for name, memory in self._memories.items():
            if stays:
                memory[[ranker not in slot_of for ranker in rankers]] = 0
                continue
            self._memories[name] = np.zeros(len(rankers), memory.dtype)
            if kept:
                new, old = map(list, zip(*kept, strict=True))
                self._memories[name][new] = memory[old]
        self.rankers = list(rankers)
        self._recent_heads = np.zeros((RECENT_QUERIES, len(rankers), TOP), np.uint16)

    def measure(
        self,
        compared: Compared,
        segments: Hashes,
        is_doubted: Flags,
        distinct: DistinctQueries | None,
    ) -> Measured:
        """Measure requests. With no memory of distinct queries, each is taken to be a repeat."""
        requests, names, peers = compared.requests, columns(), self.rankers[:MOST_PEERS]
        shape = len(compared.arrivals), len(self.rankers)
        depth = len(SYMPTOMS) + len(Lists._fields) + len(peers)
        numbers = np.full((depth, *shape), np.nan, np.float32)
        # The figures' columns are the first of `Lists`, so both use the same memory.
        values, lists = numbers[: len(names)], numbers[len(SYMPTOMS) :][: len(Lists._fields)]
        keys = query_keys(compared.messages)
        seen = Seen(
            Lists(*lists),
            np.zeros((*shape, TOP), np.uint16),
            np.full(shape, -1, np.int32),
            numbers[len(numbers) - len(peers) :],
            np.zeros(shape, np.uint32),
            keys,
            has_query := keys != NO_QUERY,
            is_new := np.empty(len(keys), bool),
            is_repeat := has_query.copy(),
            is_doubted,
        )
        batch = requests.buffers, requests.first, compared.slots, compared.agreement
        recent = self._recent_keys, self._recent_heads, self._new_requests
        self._new_requests = look.run(*batch, seen, *recent)
        is_distinct = distinct.admit(keys, is_new.copy()) if distinct else np.zeros_like(is_new)
        is_repeat &= ~is_distinct
        for (name, symptom), out in zip(SYMPTOMS.items(), values, strict=False):
            if (measure := symptom.measure) and (not symptom.needs_repeats or is_repeat.any()):
                measure = measure.run if isinstance(measure, Kernel) else measure
                measure(seen, requests.buffers, self.memory_of(name), out)
        times = self.log.stamped(compared.arrivals.tolist())
        by_row = times, keys, segments, seen.versions, values, seen.overlaps
        return Measured(Rows(self.rankers, names, peers, *by_row), is_new, is_distinct)

    def drop(self, rankers: Container[str]) -> None:
        """Forget these rankers."""
        self.log.drop(rankers)
        self.rankers = ["" if ranker in rankers else ranker for ranker in self.rankers]

    def changes(self, stream: str) -> Changes:
        """Return the fields that differ from the last call's."""
        changes = self.log.changes(stream)
        if self.is_memory_due:
            memories = {
                name: (_described(own.dtype), stored)
                for name, own in sorted(self._memories.items())
                if (stored := own.tobytes()) != bytes(len(stored))
            }
            stored, self.is_memory_due = serialise((self.rankers, memories)), False
            if (digest := xxh3_64_intdigest(stored)) != self._stored_digest:
                changes[self._prefix + stream], self._stored_digest = stored, digest
        return changes

    def restore(self, stream: str, fields: Fields) -> None:
        """Continue from a checkpoint. A symptom whose records have changed starts afresh."""
        self.log.restore(stream, fields)
        if (name := self._prefix + stream) not in fields:
            return
        rankers, memories = deserialise(fields[name], _Stored, name)
        self.follow(rankers)
        for symptom in memories.keys() & SYMPTOMS.keys():
            (description, stored), memory = memories[symptom], self.memory_of(symptom)
            if description == _described(memory.dtype):
                if len(stored) != memory.nbytes:
                    raise StateError(f"{name} is corrupt: it has another number of rankers")
                memory[:] = np.frombuffer(stored, memory.dtype)
