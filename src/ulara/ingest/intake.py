"""From one partition's messages to whole, checked requests that have not been seen before."""

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from msgspec import msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from ulara.fusion.batch import Batch, Requests
from ulara.ingest.deduplicator import Deduplicator, name_of, names_of
from ulara.ingest.join import IsFragment, Joiner, count_reused_name
from ulara.ingest.loading import Loader
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.feedback import unknown_action
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings
from ulara.state.erasure import Unwanted
from ulara.state.format import Changes, Fields, deserialise, serialise

BATCH_BYTES = 3 * 2**20
"""A backlog is admitted so many bytes at a time. Each stream in a batch has a fixed cost, which a
larger batch shares among more requests, but that would leave the processor's cache."""
_COUNTS = "counts"
_encode = msgpack.Encoder().encode
_encode_in_order = msgpack.Encoder(order="deterministic").encode
_expected_of = attrgetter("expected")
_key_of = attrgetter("stream", "request_id")


class RequestGroup(NamedTuple):
    """Requests of one stream in their order, or one piece of feedback with any lists it carries."""

    stream: str
    requests: Requests
    messages: Sequence[Message]
    positions: Sequence[int]
    """Which of the admitted messages completed each request."""

    def own(self, times: Sequence[float]) -> list[float]:
        """Return these requests' times, from those of all the admitted messages."""
        if type(positions := self.positions) is range:
            return list(times[positions.start : positions.stop])
        return [times[position] for position in positions]

    def part(self, first: int, end: int) -> "RequestGroup":
        """Return the requests from position `first` up to `end`."""
        batch, base = self.requests.batch, self.requests.first
        requests = Requests(batch, base + first, base + end)
        return RequestGroup(
            self.stream, requests, self.messages[first:end], self.positions[first:end]
        )

    def singly(self) -> Iterator["RequestGroup"]:
        """Return one group for each request."""
        return (self.part(index, index + 1) for index in range(len(self.messages)))


class Rejection(NamedTuple):
    """Why one of the admitted messages is unusable."""

    position: int
    cause: str


@dataclass
class Admitted:
    """The requests, feedback and rejections in some messages, valid until the batch is reloaded."""

    groups: list[RequestGroup] = field(default_factory=list)
    feedback: list[RequestGroup] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    probes: list[RequestGroup] = field(default_factory=list)
    """Each holds one probe. They are kept apart because only the monitor may see them."""


class _Whole(NamedTuple):
    """Whole requests and feedback, each with its position."""

    messages: Sequence[Message]
    positions: Sequence[int]


def _options_key(message: Message) -> int:
    options = message.context, message.weights, message.collapse
    return xxh3_64_intdigest(_encode_in_order(options))


def _marks(messages: Sequence[Message], digests: list[int]) -> list[bytes]:
    """Hash each request's content, given its lists' digest, to tell a repeat from a reused id."""
    contents = [
        b""
        if m.time is None and m.query is None and m.top is None and not (m.explain or m.offset)
        else _encode((m.time, m.query, (m.top, m.offset) if m.offset else m.top, m.explain))
        for m in messages
    ]
    seeds = [
        digest ^ _options_key(m) if m.context or m.weights or m.collapse else digest
        for m, digest in zip(messages, digests, strict=True)
    ]
    return list(map(xxh3_64_digest, contents, seeds))


class Intake:
    """Joins split requests, checks lists and leaves out repeats. Partitions may share a batch."""

    def __init__(self, settings: Settings, batch: Batch) -> None:
        self.counts = OutcomeCounts()
        self._batch, self._action_values = batch, settings.action_values
        self._loader, self._part_loader = Loader(settings, self.counts), Loader.for_parts(settings)
        self._deduplicator = Deduplicator(settings.remembered_requests)
        self._joiner = Joiner(settings, self._deduplicator, self.counts)
        self._stored_counts = OutcomeCounts()

    @property
    def open_joins(self) -> int:
        """How many requests are waiting for lists."""
        return len(self._joiner.pending)

    @property
    def next_deadline(self) -> float:
        """The time at which the first open join is due, or infinity."""
        return self._joiner.next_deadline()

    def is_joining(self, stream: str, request_id: str) -> bool:
        """Whether this request is waiting for lists."""
        return (stream, request_id) in self._joiner.pending

    def leave_out_fragments(self, is_fragment: IsFragment) -> None:
        """From now on, drop the incomplete joins whose missing lists may have gone elsewhere."""
        self._joiner.is_fragment = is_fragment

    def admit(self, messages: Sequence[Message], times: Sequence[float | None]) -> Admitted:
        """Take decoded messages in their order, each with the time at which it arrived."""
        admitted = Admitted()
        if self._joiner.pending or any(map(_expected_of, messages)):
            return self._read(self._join(messages, times, admitted), admitted)
        return self._read(_Whole(messages, range(len(messages))), admitted)

    def expire(self, now: float | None) -> Admitted:
        """Close the joins whose deadline has passed, or all of them if `now` is None."""
        closed = self._joiner.close_all() if now is None else self._joiner.expire(now)
        return self._read(_Whole(closed, [0] * len(closed)), Admitted())

    def forget(self, request: Message) -> None:
        """Take an admitted request for a new one if it comes again, since it was of no use."""
        self._deduplicator.forget(name_of(request.stream, request.request_id))

    def _join(
        self, messages: Sequence[Message], times: Sequence[float | None], admitted: Admitted
    ) -> _Whole:
        batch, joiner = self._batch, self._joiner
        parts = [i for i, each in enumerate(messages) if each.expected and not each.is_feedback]
        # The loader gets copies, since a join stores the lists as they came, with their hits.
        errors = self._part_loader.many(batch, [replace(messages[i]) for i in parts])
        digests = batch.buffers.lists["digest"][: len(batch.rankers)].tolist()
        part_at = {position: index for index, position in enumerate(parts)}
        whole: list[Message] = []
        positions: list[int] = []
        for position, (message, now) in enumerate(zip(messages, times, strict=True)):
            whole += joiner.expire(now, messages=1)
            if (index := part_at.get(position)) is None:
                whole.append(message)
            elif message.probe:
                admitted.rejections.append(Rejection(position, "a probe must come in one message"))
            elif index in errors:
                admitted.rejections.append(Rejection(position, errors[index]))
            else:
                own = digests[batch.first_lists[index] : batch.first_lists[index + 1]]
                try:
                    whole += joiner.add(message, own, now)
                except InvalidMessageError as error:
                    admitted.rejections.append(Rejection(position, str(error)))
            positions += [position] * (len(whole) - len(positions))
        return _Whole(whole, positions)

    def _read(self, whole: _Whole, admitted: Admitted) -> Admitted:
        messages, positions = whole
        if not messages:
            return admitted
        streams = [message.stream for message in messages]
        if streams.count(streams[0]) < len(streams):
            order = sorted(range(len(streams)), key=streams.__getitem__)
            messages, positions = [messages[i] for i in order], [positions[i] for i in order]
            streams.sort()
        errors = self._loader.many(batch := self._batch, messages)
        admitted.rejections += [Rejection(positions[i], cause) for i, cause in errors.items()]
        runs, end = [], 0
        names: list[int] = []
        while (first := end) < len(streams):
            end = bisect_right(streams, streams[first], first)
            runs.append((first, end))
            names += names_of(streams[first], [each.request_id for each in messages[first:end]])
        marks = _marks(messages, batch.digests[: len(messages)].tolist())
        excluded = self._sift(messages, names, marks, errors)

        def group(first: int, end: int) -> RequestGroup:
            requests = Requests(batch, first, end)
            return RequestGroup(streams[first], requests, messages[first:end], positions[first:end])

        for start, end in runs:
            first = start
            while first < end:
                stop = excluded.pop() if excluded and excluded[-1] < end else end
                if first < stop:
                    admitted.groups.append(group(first, stop))
                    self.counts["requests"] += stop - first
                if stop < end and stop not in errors:
                    if messages[stop].is_feedback:
                        self._take_feedback(group(stop, stop + 1), admitted)
                    elif messages[stop].probe:
                        admitted.probes.append(group(stop, stop + 1))
                        self.counts["probes"] += 1
                first = stop + 1
        return admitted

    def _take_feedback(self, group: RequestGroup, admitted: Admitted) -> None:
        """Actions' names are checked here, since a sender need not know the learner's settings."""
        if cause := unknown_action(group.messages[0], self._action_values):
            admitted.rejections.append(Rejection(group.positions[0], cause))
        else:
            admitted.feedback.append(group)

    def _sift(
        self,
        messages: Sequence[Message],
        names: list[int],
        marks: list[bytes],
        errors: Collection[int],
    ) -> list[int]:
        """Record new requests in the de-duplicator, and return the other messages' indexes.

        Those are repeats, feedback, probes and unusable messages. They come in descending order, so
        that the caller can pop them as it goes. A probe is meant to come again, so it is no repeat.
        """
        excluded = set(errors)
        whole: Sequence[int] = range(len(messages))
        if errors or any(m.expected or m.probe or m.is_feedback for m in messages):
            excluded.update(i for i, each in enumerate(messages) if each.is_feedback or each.probe)
            # A joined request is skipped here, because the joiner has recorded its parts.
            whole = [
                index for index in whole if not (index in excluded or messages[index].expected)
            ]
            messages = [messages[index] for index in whole]
            names, marks = [names[index] for index in whole], [marks[index] for index in whole]
        joining = self._joiner.pending
        is_joining = bool(joining) and any(map(joining.__contains__, map(_key_of, messages)))
        if is_joining or (names and not self._deduplicator.add_if_all_new(names, marks)):
            for index, message, name, mark in zip(whole, messages, names, marks, strict=True):
                if mark in (earlier := self._deduplicator.marks(name)):
                    self.counts["repeated_requests"] += 1
                    excluded.add(index)
                    continue
                if (earlier and not message.offset) or _key_of(message) in joining:
                    lists = Requests(self._batch, index, index + 1).rankers
                    count_reused_name(self.counts, message, looks_split=len(lists) == 1)
                self._deduplicator.add(name, mark)
        return sorted(excluded, reverse=True)

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase the texts of open joins, and return from how many."""
        return self._joiner.erase(is_unwanted)

    def changes(self) -> Changes:
        """Return the fields that changed since the last call, for a checkpoint to write."""
        changes = self._deduplicator.changes() | self._joiner.changes()
        if self.counts != self._stored_counts:
            changes[_COUNTS], self._stored_counts = serialise(dict(self.counts)), self.counts.copy()
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint. Call it on a new intake."""
        self._deduplicator.restore(fields)
        self._joiner.restore(fields)
        if _COUNTS in fields:
            self.counts.update(deserialise(fields[_COUNTS], dict[str, int], _COUNTS))
            self._stored_counts = self.counts.copy()
