"""Putting together a request whose lists come in separate messages."""

import heapq
import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter

from msgspec import Struct, msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_digest

from ulara.ingest.deduplicator import Deduplicator, name_of
from ulara.schemas.codec import encode
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.decoder import RawRanking
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.repair import repaired
from ulara.schemas.settings import Settings
from ulara.schemas.visitors import visitor_of
from ulara.state.erasure import Unwanted
from ulara.state.format import Changes, Fields, deserialise, serialise

MESSAGES_WITHOUT_CLOCK = 10_000
"""Where messages have no times, a join waits for this many more of them."""

IsFragment = Callable[[str, Collection[str]], bool]
"""Given a request's id and its missing rankers, it says if their lists may have gone elsewhere."""

_FIELD = "joins"
_JOINED = b"\0joined\0"
# What Python spends on a join or a list, beyond its encoded bytes.
_OVERHEAD = 400
_decode_ranking = msgpack.Decoder(RawRanking).decode
_ranker_of = attrgetter("ranker")
log = logging.getLogger(__name__)


class _Part(Struct, array_like=True):
    digest: int
    failed: bool
    ranking: bytes


class _Pending(Struct, array_like=True):
    head: bytes
    """The message without its lists, encoded. For each field, the first part to give it wins."""
    expected: set[str]
    parts: dict[str, _Part]
    deadline: float | None
    last_message: int
    size: int = 0
    wait: float | None = None
    """The seconds that the request's own `deadline_ms` gives it."""


class _Stored(Struct):
    messages: int
    pending: list[tuple[tuple[str, str], _Pending]]


def _ranker_mark(ranker: str) -> bytes:
    return xxh3_64_digest(ranker.encode())


def _part_mark(digest: int) -> bytes:
    return digest.to_bytes(8, "little", signed=True)


def count_reused_name(
    counts: OutcomeCounts, message: Message, *, looks_split: bool = False
) -> None:
    """Count a request id that came again with other content."""
    if counts.is_worth_logging("reused_names"):
        log.warning(
            "request %r of stream %r came again with other content, and is treated as a new "
            "request (%d such so far). %s",
            message.request_id,
            message.stream,
            counts["reused_names"],
            "If its rankers publish separately, name them all in `expected`."
            if looks_split
            else "Give each request an id of its own, or set `expected` on its parts.",
        )


class Joiner:
    """Open joins, oldest first. It has no clock: the caller says what time it is."""

    def __init__(
        self, settings: Settings, deduplicator: Deduplicator, counts: OutcomeCounts
    ) -> None:
        self._settings, self._deduplicator, self._counts = settings, deduplicator, counts
        self._wait = settings.join_deadline_ms / 1000
        self.pending: OrderedDict[tuple[str, str], _Pending] = OrderedDict()
        self.is_fragment: IsFragment = lambda _request_id, _missing: False
        self._deadlines: list[tuple[float, int, tuple[str, str]]] = []
        """A heap. The entries of joins that have closed are passed over when they come up."""
        self._size = self._messages = 0
        self._changed = False

    def add(self, message: Message, digests: Sequence[int], now: float | None) -> list[Message]:
        """Add a part, given its lists' digests sorted by ranker. Return the requests that close."""
        key = message.stream, message.request_id
        # `NULL_LIST` has no ranker, and so no digest.
        rankings = sorted(filter(_ranker_of, message.rankings), key=_ranker_of)
        join, whole = self.pending.get(key), []
        arrived = dict(zip((ranking.ranker for ranking in rankings), digests, strict=True))
        rankers = {*(message.expected or ()), *arrived}
        if len(rankers.union(join.expected) if join else rankers) > self._settings.max_rankers:
            raise InvalidMessageError(
                f"the request has more rankers than max_rankers, {self._settings.max_rankers}"
            )

        if join is not None and join.deadline is not None and now and now >= join.deadline:
            whole, join = self._close(key), None
        if join is None:
            rankings = self._not_yet_closed(message, rankings, arrived)
        else:
            rankings, clash = self._not_yet_pending(join, rankings, arrived)
            if clash:
                count_reused_name(self._counts, message)
                whole, join = self._close(key), None
        if not rankings:
            return whole

        head = encode(replace(message, rankings=(), expected=None))
        if join is None:
            join = _Pending(head, set(), {}, None, self._messages + MESSAGES_WITHOUT_CLOCK)
            self.pending[key] = join
            if now is not None:
                self._set_deadline(key, now + self._wait)
        elif head != join.head:
            join.head = encode(msgpack.decode(head) | msgpack.decode(join.head))
        if message.deadline_ms and join.wait is None and join.deadline is not None:
            join.wait = message.deadline_ms / 1000
            self._set_deadline(key, join.deadline - self._wait + join.wait)
        join.expected |= rankers
        for ranking in rankings:
            join.parts[ranking.ranker] = _Part(
                arrived[ranking.ranker], bool(ranking.failed), encode(ranking)
            )
        size = len(head) + sum(len(part.ranking) for part in join.parts.values())
        size += _OVERHEAD * (1 + len(join.expected))
        self._size, join.size, self._changed = self._size + size - join.size, size, True

        if len(join.parts) == len(join.expected):
            whole += self._close(key)
        while self._size > self._settings.max_pending_bytes:
            self._counts["joins_closed_early"] += 1
            whole += self._close(next(iter(self.pending)))
        return whole

    def _not_yet_closed(
        self, message: Message, rankings: list[Ranking], digests: dict[str, int]
    ) -> list[Ranking]:
        """Leave out the lists that repeat, or came too late for, a request that has closed."""
        marks = self._deduplicator.marks(name_of(message.stream, message.request_id))
        if not marks:
            return rankings
        fresh = [each for each in rankings if _part_mark(digests[each.ranker]) not in marks]
        if _JOINED not in marks or any(_ranker_mark(each.ranker) in marks for each in fresh):
            count_reused_name(self._counts, message)
            return rankings
        self._counts.update(repeated_parts=len(rankings) - len(fresh), late_parts=len(fresh))
        return []

    def _not_yet_pending(
        self, join: _Pending, rankings: list[Ranking], digests: dict[str, int]
    ) -> tuple[list[Ranking], bool]:
        """Leave out repeats, and say if a ranker now gives another answer than it did."""
        fresh = []
        for ranking in rankings:
            earlier = join.parts.get(ranking.ranker)
            if earlier is None or (earlier.failed and not ranking.failed):
                fresh.append(ranking)
            elif earlier.digest != digests[ranking.ranker] and not ranking.failed:
                return rankings, True
        self._counts["repeated_parts"] += len(rankings) - len(fresh)
        return fresh, False

    def expire(self, now: float | None, messages: int = 0) -> list[Message]:
        """Advance the time and the count of messages, and return the requests that timed out."""
        self._messages += messages
        whole = []
        while self.pending:
            key, oldest = next(iter(self.pending.items()))
            if now is not None and oldest.deadline is not None:
                # A join with a time stamp from the future must not stay open until then.
                if oldest.deadline > (latest := now + 2 * (oldest.wait or self._wait)):
                    self._set_deadline(key, latest)
                break
            if self._messages <= oldest.last_message:
                break
            whole += self._close(key)
        while now is not None and now >= self.next_deadline():
            whole += self._close(heapq.heappop(self._deadlines)[2])
        return whole

    def next_deadline(self) -> float:
        """Return the time at which the first open join is due, or infinity."""
        while self._deadlines:
            deadline, _, key = self._deadlines[0]
            if (join := self.pending.get(key)) and join.deadline == deadline:
                return deadline
            heapq.heappop(self._deadlines)
        return math.inf

    def _set_deadline(self, key: tuple[str, str], deadline: float) -> None:
        join = self.pending[key]
        join.deadline, self._changed = deadline, True
        heapq.heappush(self._deadlines, (deadline, join.last_message, key))
        # Closed joins' entries would otherwise pile up behind one that stays open for long.
        if len(self._deadlines) > 4 * len(self.pending):
            self._index_deadlines()

    def _index_deadlines(self) -> None:
        self._deadlines = sorted(
            (join.deadline, join.last_message, key)
            for key, join in self.pending.items()
            if join.deadline is not None
        )

    def close_all(self) -> list[Message]:
        """Give up on every open join, as at the end of a log."""
        return [request for key in list(self.pending) for request in self._close(key)]

    def _close(self, key: tuple[str, str]) -> list[Message]:
        """End a join, and return its request unless that is a fragment."""
        join = self.pending.pop(key)
        self._size, self._changed = self._size - join.size, True
        marks = [_part_mark(part.digest) for part in join.parts.values()]
        marks += [_ranker_mark(ranker) for ranker, part in join.parts.items() if not part.failed]
        self._deduplicator.add(name_of(*key), b"".join([_JOINED, *marks]))
        absent = join.expected - join.parts.keys()
        if absent and self.is_fragment(key[1], absent):
            self._counts["fragments"] += 1
            return []
        missing = [Ranking(ranker, failed=True) for ranker in absent]
        self._counts["joins_timed_out" if missing else "joins_completed"] += 1
        answers = [_decode_ranking(part.ranking) for part in join.parts.values()]
        head = msgpack.decode(join.head)
        return [Message(rankings=answers + missing, expected=sorted(join.expected), **head)]

    def erase(self, is_unwanted: Unwanted) -> int:
        """Erase the texts of open joins, and return from how many."""
        erased = 0
        for key, join in self.pending.items():
            head, stream = msgpack.decode(join.head), key[0]
            began = (join.deadline or 0) - (join.wait or self._wait)
            visitor = visitor_of(stream, head.get("visitor"))
            if is_unwanted(stream, head.get("query"), head.get("context"), began, visitor):
                self.pending[key], self._changed = self._bare(stream, join), True
                erased += 1
        return erased

    def _bare(self, stream: str, join: _Pending) -> _Pending:
        """Return the join without its query, its context, and its items' fields other than ids."""
        rankings = [_decode_ranking(part.ranking) for part in join.parts.values()]
        plain, _ = repaired(
            rankings, self._settings, self._settings.fields_of(stream), is_part=True
        )
        parts = {
            each.ranker: replace(join.parts[each.ranker], ranking=encode(each)) for each in plain
        }
        head = encode(msgpack.decode(join.head) | {"query": None, "context": None})
        return replace(join, head=head, parts=parts)

    def changes(self) -> Changes:
        """Return the open joins for a checkpoint, unless there are none and were none before."""
        changed, self._changed = self._changed, False
        if not changed and not self.pending:
            return {}
        pending = [
            (key, join if self._settings.stores_queries(key[0]) else self._bare(key[0], join))
            for key, join in self.pending.items()
        ]
        return {_FIELD: serialise(_Stored(self._messages, pending))}

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        if _FIELD in fields:
            stored = deserialise(fields[_FIELD], _Stored, _FIELD)
            self._messages, self.pending = stored.messages, OrderedDict(stored.pending)
            self._size = sum(join.size for join in self.pending.values())
            self._index_deadlines()
