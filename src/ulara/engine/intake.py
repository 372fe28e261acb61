"""From one partition's messages to whole, checked requests that have not been seen before."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from xxhash import xxh3_64_digest

from ulara.engine.join import Joiner
from ulara.engine.preparation import preparer
from ulara.engine.recent import Recent, name_of
from ulara.engine.stored import Changes, Fields, seal, unseal
from ulara.engine.tally import Tally
from ulara.fusion.batch import Batch, Requests
from ulara.schemas.codec import encode
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

_COUNTS = "counts"


class Group(NamedTuple):
    """Requests of one stream in their order, or one piece of feedback with any lists it carries."""

    stream: str
    requests: Requests
    messages: Sequence[Message]
    positions: Sequence[int]
    """Which of the admitted messages completed each request."""

    def singly(self) -> Iterator["Group"]:
        """One group for each request."""
        for index, pair in enumerate(zip(self.messages, self.positions, strict=True)):
            yield Group(self.stream, self.requests[index], pair[:1], pair[1:])


class Rejection(NamedTuple):
    """Why one of the admitted messages is unusable."""

    position: int
    cause: str


@dataclass
class Admitted:
    """What came of some messages. The arrays live until their batch is loaded again."""

    groups: list[Group] = field(default_factory=list)
    feedback: list[Group] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)


_Whole = tuple[int, Message, bool]
"""A position, a whole request or feedback, and whether the joiner put it together."""


class Intake:
    """Joins split requests, checks lists and leaves out repeats. Partitions may share a batch."""

    def __init__(self, settings: Settings, batch: Batch) -> None:
        self.counts = Tally()
        self._batch = batch
        self._prepare = preparer(settings)
        self._recent = Recent(settings.remembered_requests)
        self._joiner = Joiner(settings, self._recent, self.counts)
        self._stored_counts = Tally()

    @property
    def open_joins(self) -> int:
        """How many requests are waiting for lists."""
        return len(self._joiner.pending)

    def admit(self, messages: Sequence[Message], times: Sequence[float | None]) -> Admitted:
        """Take decoded messages in their order, each with the time at which it arrived."""
        admitted = Admitted()
        parts = [i for i, m in enumerate(messages) if m.expected and not m.is_feedback]
        if parts or self._joiner.pending:
            whole = self._join(messages, times, parts, admitted)
        else:
            whole = [(position, message, False) for position, message in enumerate(messages)]
        return self._read(whole, admitted)

    def expire(self, now: float | None) -> Admitted:
        """Close the joins that are due by now though no message came; with None, all of them."""
        closed = self._joiner.close_all() if now is None else self._joiner.expire(now)
        return self._read([(0, message, True) for message in closed], Admitted())

    def _join(
        self,
        messages: Sequence[Message],
        times: Sequence[float | None],
        parts: list[int],
        admitted: Admitted,
    ) -> list[_Whole]:
        batch, joiner = self._batch, self._joiner
        faults = batch.load([messages[position].rankings for position in parts])
        digests = batch.space.lists["digest"][: len(batch.rankers)].tolist()
        part_at = {position: index for index, position in enumerate(parts)}
        whole = []
        for position, (message, now) in enumerate(zip(messages, times, strict=True)):
            whole += [(position, closed, True) for closed in joiner.expire(now, messages=1)]
            if (index := part_at.get(position)) is None:
                whole.append((position, message, False))
            elif index in faults:
                admitted.rejections.append(Rejection(position, faults[index]))
            else:
                own = digests[batch.first_lists[index] : batch.first_lists[index + 1]]
                try:
                    whole += [(position, closed, True) for closed in joiner.add(message, own, now)]
                except InvalidMessageError as error:
                    admitted.rejections.append(Rejection(position, str(error)))
        return whole

    def _read(self, whole: list[_Whole], admitted: Admitted) -> Admitted:
        if not whole:
            return admitted
        whole.sort(key=lambda each: each[1].stream)
        positions, messages, joined = zip(*whole, strict=True)
        batch, prepare = self._batch, self._prepare
        faults = batch.load(
            [prepare(m.stream, m.rankings) if prepare else m.rankings for m in messages]
        )
        admitted.rejections += [Rejection(positions[i], cause) for i, cause in faults.items()]

        def group(first: int, end: int) -> Group:
            requests = Requests(batch, first, end)
            return Group(
                messages[first].stream, requests, messages[first:end], positions[first:end]
            )

        streams: list[str | None] = []
        digests = batch.space.requests["digest"][: len(messages)].tolist()
        for index, message in enumerate(messages):
            if index in faults:
                streams.append(None)
            elif message.is_feedback:
                admitted.feedback.append(group(index, index + 1))
                streams.append(None)
            else:
                is_new = joined[index] or self._is_new(message, digests[index])
                streams.append(message.stream if is_new else None)
        end = 0
        for stream, run in groupby(streams):
            first, end = end, end + len(list(run))
            if stream is not None:
                admitted.groups.append(group(first, end))
                self.counts["requests"] += end - first
        return admitted

    def _is_new(self, message: Message, digest: int) -> bool:
        name = name_of(message.stream, message.request_id)
        mark = xxh3_64_digest(
            encode((digest, message.time, message.query, message.top, message.explain))
        )
        if (marks := self._recent.marks(name)) is not None:
            if mark in marks:
                self.counts["repeated_requests"] += 1
                return False
            self.counts.name_reused(message)
        self._recent.add(name, mark)
        return True

    def changes(self) -> Changes:
        """What a checkpoint must write, given that it wrote what the last call returned."""
        changes = self._recent.changes() | self._joiner.changes()
        if self.counts != self._stored_counts:
            changes[_COUNTS], self._stored_counts = seal(dict(self.counts)), self.counts.copy()
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint. Call it on a new intake."""
        self._recent.restore(fields)
        self._joiner.restore(fields)
        if _COUNTS in fields:
            self.counts.update(unseal(fields[_COUNTS], dict[str, int], _COUNTS))
            self._stored_counts = self.counts.copy()
