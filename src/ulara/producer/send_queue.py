"""The messages that have been published and not yet delivered, and the account of the others."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

# What Python and kafka-python spend on a message, beyond its bytes.
_OVERHEAD = 1500
_SECONDS_BETWEEN_WARNINGS = 10.0

_log = logging.getLogger("ulara.producer")


class Counts(NamedTuple):
    """What became of the messages that this process published."""

    delivered: int
    undelivered: int
    pending: int


@dataclass(frozen=True)
class Undelivered:
    """A message that Kafka did not confirm. After a time-out it may yet have arrived.

    `refused` means that the broker turned down this message, as opposed to being out of reach.
    """

    request_id: str
    stream: str
    cause: str
    refused: bool
    value: bytes = field(repr=False)


@dataclass(slots=True, eq=False)
class PendingRecord:
    """One record on its way. `number` is its place in the order of publishing."""

    key: bytes
    value: bytes
    stream: str
    number: int = 0
    published: float = 0.0
    settled: bool = False

    @property
    def size(self) -> int:
        """Its share of the buffer."""
        return len(self.key) + len(self.value) + _OVERHEAD


class SendQueue:
    """Holds parcels within a bound, and settles each exactly once. Safe under threads."""

    def __init__(self, capacity: int, on_undelivered: Callable[[Undelivered], object] | None):
        self.unsent: deque[PendingRecord] = deque()
        self._capacity, self._on_undelivered = capacity, on_undelivered
        self._pending: OrderedDict[int, PendingRecord] = OrderedDict()
        self._size = self._published = self._delivered = self._undelivered = 0
        self._closed = False
        self._next_warning = 0.0
        self._reporting: set[int] = set()
        """Threads that are in `on_undelivered`. Delivery may wait for them, so they never wait."""
        self._lock = threading.RLock()
        self._room = threading.Condition(self._lock)
        self._work = threading.Condition(self._lock)

    def counts(self) -> Counts:
        """The account so far."""
        with self._lock:
            return Counts(self._delivered, self._undelivered, len(self._pending))

    def put(self, record: PendingRecord, wait: float | None) -> bool:
        """Take a parcel, waiting so long for room; or else report it."""
        size = record.size
        if threading.get_ident() in self._reporting:
            wait = 0

        def decided() -> bool:
            return self._closed or self._size + size <= self._capacity or not self._pending

        with self._lock:
            if self._room.wait_for(decided, wait) and not self._closed:
                self._published += 1
                self._size += size
                record.number, record.published = self._published, time.monotonic()
                self._pending[record.number] = record
                self.unsent.append(record)
                self._work.notify()
                return True
            cause = "the producer is closed" if self._closed else "the buffer is full"
        self.fail(record, cause)
        return False

    def start_over(self) -> None:
        """Count all that is pending as unsent, in its first order."""
        with self._lock:
            self.unsent.clear()
            self.unsent.extend(self._pending.values())

    def wait_for_unsent(self, timeout: float) -> None:
        """Return when the courier has something to take, or after so many seconds."""
        with self._lock:
            if not self.unsent:
                self._work.wait(timeout)

    def oldest(self) -> PendingRecord | None:
        """The pending parcel that was published first."""
        with self._lock:
            return next(iter(self._pending.values()), None)

    def confirm(self, record: PendingRecord, _receipt: object) -> None:
        """Settle a parcel as delivered."""
        with self._lock:
            if not record.settled:
                record.settled = True
                self._delivered += 1
                self._release(record)

    def fail(self, record: PendingRecord, cause: str, *, refused: bool = False) -> None:
        """Settle a parcel as undelivered. `flush` waits until it has been reported."""
        with self._lock:
            if record.settled:
                return
            record.settled = True
            if warn := (now := time.monotonic()) >= self._next_warning:
                self._next_warning = now + _SECONDS_BETWEEN_WARNINGS
            count = self._undelivered + 1
        lost = Undelivered(record.key.decode(), record.stream, cause, refused, record.value)
        try:
            if warn:
                _log.warning("%r was not delivered (%d so far): %s", lost.request_id, count, cause)
            self._report(lost)
        finally:
            with self._lock:
                self._undelivered += 1
                self._release(record)

    def _report(self, lost: Undelivered) -> None:
        """A callback that publishes into a full buffer would otherwise call itself without end."""
        if not self._on_undelivered or (thread := threading.get_ident()) in self._reporting:
            return
        self._reporting.add(thread)
        try:
            self._on_undelivered(lost)
        except Exception:
            _log.exception("on_undelivered raised an error")
        finally:
            self._reporting.remove(thread)

    def _release(self, record: PendingRecord) -> None:
        if self._pending.pop(record.number, None):
            self._size -= record.size
            self._room.notify_all()

    def flush(self, timeout: float | None) -> list[PendingRecord]:
        """Wait for what is pending now, though other threads add more. Returns what is overdue."""
        if threading.get_ident() in self._reporting:
            return []
        with self._lock:
            last = self._published
            self._room.wait_for(lambda: next(iter(self._pending), last + 1) > last, timeout)
            return [record for record in self._pending.values() if record.number <= last]

    def close(self) -> None:
        """Take no more parcels."""
        with self._lock:
            self._closed = True
            self._room.notify_all()
