"""The messages that are published but not yet delivered, and counts of all the others."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Sequence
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
    headers: Sequence[tuple[str, bytes]] = ()
    number: int = 0
    published: float = 0.0
    settled: bool = False

    @property
    def size(self) -> int:
        """The bytes of the buffer that the record takes."""
        size = len(self.key) + len(self.value) + _OVERHEAD
        for _, value in self.headers:
            size += len(value)
        return size


class SendQueue:
    """Holds records within a size limit, and counts each once as delivered or undelivered.

    Any thread may use it.
    """

    def __init__(self, capacity: int, on_undelivered: Callable[[Undelivered], object] | None):
        self.unsent: deque[PendingRecord] = deque()
        self._capacity, self._on_undelivered = capacity, on_undelivered
        self._pending: OrderedDict[int, PendingRecord] = OrderedDict()
        self._size = self._published = self._delivered = self._undelivered = 0
        self._closed = False
        self._next_warning = 0.0
        self._reporting: set[int] = set()
        """The threads inside `on_undelivered`.

        They must never block, as delivery waits for them.
        """
        self._lock = threading.RLock()
        self._room = threading.Condition(self._lock)
        self._work = threading.Condition(self._lock)

    def counts(self) -> Counts:
        """The counts so far."""
        with self._lock:
            return Counts(self._delivered, self._undelivered, len(self._pending))

    def put(self, record: PendingRecord, wait: float | None) -> bool:
        """Queue a record, waiting up to `wait` seconds for room. Otherwise report it as lost."""
        size = record.size
        with self._lock:
            has_room = self._size + size <= self._capacity or self._wait_for_room(size, wait)
            if has_room and not self._closed:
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

    def _wait_for_room(self, size: int, wait: float | None) -> bool:
        def decided() -> bool:
            return self._closed or self._size + size <= self._capacity or not self._pending

        return self._room.wait_for(decided, 0 if threading.get_ident() in self._reporting else wait)

    def start_over(self) -> None:
        """Mark every pending record as unsent again, in the order of publishing."""
        with self._lock:
            self.unsent.clear()
            self.unsent.extend(self._pending.values())

    def wait_for_unsent(self, timeout: float) -> None:
        """Return when there is a record to send, or after `timeout` seconds."""
        with self._lock:
            if not self.unsent:
                self._work.wait(timeout)

    def oldest(self) -> PendingRecord | None:
        """Return the pending record that was published first."""
        with self._lock:
            return next(iter(self._pending.values()), None)

    def confirm(self, record: PendingRecord, _receipt: object) -> None:
        """Count a record as delivered."""
        with self._lock:
            if not record.settled:
                record.settled = True
                self._delivered += 1
                self._release(record)

    def fail(self, record: PendingRecord, cause: str, *, refused: bool = False) -> None:
        """Count a record as undelivered. `flush` waits until it has been reported."""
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
        """Call `on_undelivered`, but not from within itself, which could go on without end."""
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
        """Wait for the records that are pending now, and return those that still are."""
        if threading.get_ident() in self._reporting:
            return []
        with self._lock:
            last = self._published
            self._room.wait_for(lambda: next(iter(self._pending), last + 1) > last, timeout)
            return [record for record in self._pending.values() if record.number <= last]

    def close(self) -> None:
        """Take no more records."""
        with self._lock:
            self._closed = True
            self._room.notify_all()
