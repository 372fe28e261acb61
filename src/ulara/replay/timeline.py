"""Putting a log through the intake in chunks, and its requests back into the log's order."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from msgspec import Raw

from ulara.engine.warmup import compile_learning
from ulara.ingest.intake import Admitted, Intake, RequestGroup
from ulara.replay.inputs import BadLine, Entry, Place
from ulara.schemas.errors import InputError
from ulara.schemas.messages import Message

_CHUNK_BYTES = 2**19
_BYTES_PER_ITEM = 24
_BYTES_PER_OBJECT = 128


class Arrival(NamedTuple):
    """A message from Kafka. Its joins close by the broker's time, as in the live workers."""

    message: Message
    place: Place
    time: float | None


Entries = Iterable[Entry | Arrival | BadLine]
OnBadLine = Callable[[BadLine], None]


class LogStep(NamedTuple):
    """Requests of one stream with nothing between them in the log, or one other message.

    Its arrays are reused, so they are valid only until the next step is taken.
    """

    group: RequestGroup
    times: list[float]
    """Each message's time, or 0 where the log gives none."""

    @property
    def is_feedback(self) -> bool:
        """Whether the step is feedback rather than requests."""
        return self.group.messages[0].is_feedback

    def in_parts(self, size: Callable[[str], int], last_ids: Container[str]) -> Iterator["LogStep"]:
        """Split the step, so that the weights can change between its parts.

        `size(stream)` is called before each part for its greatest length. A part also ends after
        a request whose id is in `last_ids`.
        """
        group, end = self.group, 0
        while (first := end) < len(self.times):
            most = min(first + size(group.stream), len(self.times))
            end += 1
            while end < most and group.messages[end - 1].request_id not in last_ids:
                end += 1
            is_all = end - first == len(self.times)
            yield self if is_all else _step(group.part(first, end), self.times[first:end])


def _step(group: RequestGroup, times: list[float]) -> LogStep:
    return LogStep(RequestGroup(*group[:3], range(len(times))), times)


def refuse(line: BadLine) -> None:
    """Stop at a bad line."""
    raise InputError(str(line))


def as_entries(messages: Iterable[Message], origin: str) -> Iterator[Entry]:
    """Wrap messages that come from no file. Errors name `origin` as their place."""
    place = Place(origin)
    return (Entry(message, place) for message in messages)


def steps(
    entries: Entries,
    intake: Intake,
    on_bad_line: OnBadLine,
    *,
    close_joins: bool = True,
    probes: bool = False,
) -> Iterator[LogStep]:
    """Yield whole requests, feedback and any wanted probes. A split one comes where it closed."""
    for chunk in _chunks(entries, on_bad_line):
        # Compiling waits until now, so that a mistake in the input is reported at once.
        compile_learning()
        times = [each.time if isinstance(each, Arrival) else each.message.time for each in chunk]
        admitted = intake.admit([each.message for each in chunk], times)
        admitted.groups += admitted.probes if probes else ()
        for position, cause in sorted(admitted.rejections):
            on_bad_line(BadLine(cause, chunk[position].place))
        yield from _in_order(admitted, [getattr(each, "time", None) for each in chunk])
    if close_joins:
        admitted = intake.expire(None)
        for _, cause in admitted.rejections:
            on_bad_line(BadLine(cause, Place("a request still open at the end")))
        yield from _in_order(admitted, [None])


def _chunks(entries: Entries, on_bad_line: OnBadLine) -> Iterator[list[Entry | Arrival]]:
    chunk: list[Entry | Arrival] = []
    size = 0
    for entry in entries:
        if isinstance(entry, BadLine):
            on_bad_line(entry)
            continue
        chunk.append(entry)
        size += _rough_size(entry.message)
        if size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _rough_size(message: Message) -> int:
    labels = message.judgments or message.scores or message.shown or ()
    size = _BYTES_PER_OBJECT * (1 + len(labels))
    size += len(message.query or "")
    if isinstance(message.rankings, Raw):
        return size + len(message.rankings)
    for ranking in message.rankings:
        size += _BYTES_PER_OBJECT
        if isinstance(items := ranking.items, Raw):
            size += len(items)
        elif items:
            size += len(items) * (_BYTES_PER_ITEM + len(str(items[0])))
    return size


def _in_order(admitted: Admitted, arrivals: Sequence[float | None]) -> Iterator[LogStep]:
    """Undo the intake's grouping by stream. Feedback comes after any join that it closed."""
    groups = admitted.groups + admitted.feedback
    members = sorted(
        (position, number, index)
        for number, group in enumerate(groups)
        for index, position in enumerate(group.positions)
    )
    for number, run in groupby(members, itemgetter(1)):
        _, _, messages, positions = group = groups[number]
        indexes = [index for _, _, index in run]
        times = [messages[i].time or arrivals[positions[i]] or 0.0 for i in indexes]
        yield _step(group.part(indexes[0], indexes[-1] + 1), times)
