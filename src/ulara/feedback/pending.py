"""Feedback that came before its request."""

from collections import OrderedDict
from math import inf

from msgspec import Struct, msgpack

from ulara.feedback.request_buffer import MOST_REQUESTS
from ulara.feedback.request_rows import Name
from ulara.schemas.codec import encode
from ulara.schemas.messages import Message
from ulara.state.format import Changes, Fields, deserialise, serialise

# The values are the names that checkpoints have always had.
_FIELD = "early:"
_CLOCK = "early-clock"
_OVERHEAD = 500
_NEED_LISTS = {"judgments", "scores", "shown"}


class _Waiting(Struct, array_like=True):
    name: Name
    message: bytes
    came: int
    """This many requests had passed when it came."""


class PendingFeedback:
    """Holds feedback until `MOST_REQUESTS` requests have passed, or it takes too many bytes."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self.waiting: OrderedDict[int, _Waiting] = OrderedDict()
        self._numbers: dict[Name, OrderedDict[int, None]] = {}
        self._size = self._requests = self._next = 0
        self._stored: set[int] = set()
        self._stored_clock = (0, 0)

    def add(self, feedback: Message) -> bool:
        """Hold feedback, unless it repeats the last that is held for its request."""
        name, encoded = (feedback.stream, feedback.request_id), encode(feedback)
        numbers = self._numbers.get(name)
        if numbers and self.waiting[next(reversed(numbers))].message == encoded:
            return False
        self._insert(self._next, _Waiting(name, encoded, self._requests))
        self._next += 1
        return True

    def claim(self, name: Name) -> list[Message]:
        """Note that a request has come, and give up the feedback that waited for it, in order."""
        self._requests += 1
        return [self._remove(number) for number in list(self._numbers.get(name, ()))]

    def claim_actions(self, name: Name) -> list[Message]:
        """Give up those that waited without a page. Feedback has now told of their search."""
        numbers = self._numbers.get(name, ())
        held = {n: msgpack.decode(self.waiting[n].message).keys() for n in numbers}
        return [self._remove(n) for n, fields in held.items() if not fields & _NEED_LISTS]

    def overdue(self, *, everything: bool = False) -> list[Message]:
        """Give up the feedback that has waited too long, or for which there is no room."""
        given_up, oldest = [], inf if everything else self._requests - MOST_REQUESTS
        while self.waiting:
            number, first = next(iter(self.waiting.items()))
            if first.came > oldest and self._size <= self._most_bytes:
                break
            given_up.append(self._remove(number))
        return given_up

    def _insert(self, number: int, waiting: _Waiting) -> None:
        self.waiting[number] = waiting
        self._numbers.setdefault(waiting.name, OrderedDict())[number] = None
        self._size += len(waiting.message) + _OVERHEAD

    def _remove(self, number: int) -> Message:
        waiting = self.waiting.pop(number)
        del self._numbers[waiting.name][number]
        if not self._numbers[waiting.name]:
            del self._numbers[waiting.name]
        self._size -= len(waiting.message) + _OVERHEAD
        return Message(**msgpack.decode(waiting.message))

    def changes(self) -> Changes:
        """Return the feedback that came or went since the last call."""
        held, clock = set(self.waiting), (self._requests, self._next)
        changes: Changes = {f"{_FIELD}{number}": None for number in sorted(self._stored - held)}
        changes |= {f"{_FIELD}{n}": serialise(self.waiting[n]) for n in sorted(held - self._stored)}
        if clock != self._stored_clock:
            changes[_CLOCK] = serialise(clock)
        self._stored, self._stored_clock = held, clock
        return changes

    def restore(self, fields: Fields) -> None:
        """Continue from a checkpoint."""
        if _CLOCK in fields:
            self._stored_clock = deserialise(fields[_CLOCK], tuple[int, int], _CLOCK)
        self._requests, self._next = self._stored_clock
        self._stored = {int(name[len(_FIELD) :]) for name in fields if name.startswith(_FIELD)}
        for number in sorted(self._stored):
            self._insert(
                number, deserialise(fields[f"{_FIELD}{number}"], _Waiting, f"{_FIELD}{number}")
            )
