"""Sending requests and feedback to a server, in batches and in the background."""

import threading
import time

from ulara.aggregator.backend import start
from ulara.aggregator.remote.connection import Connection, ServerFailedError
from ulara.aggregator.remote.protocol import BATCH_BYTES, MESSAGES, Refusals
from ulara.producer.delivery import Delivery
from ulara.producer.packing import Packer
from ulara.producer.send_queue import Counts, PendingRecord, SendQueue
from ulara.schemas.codec import encode
from ulara.schemas.config import Config
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.messages import Message

_TRIES = 3
"""A message on which the server itself fails so many times is given up."""
_BUFFER_BYTES = 64 * 2**20
_LINGER_SECONDS, _WORTH_SENDING = 0.02, 50
"""With fewer messages than this, the sender waits a moment for more, since batches cost less."""
_RETRY_SECONDS, _IDLE_SECONDS = 0.5, 1.0


class ServerPublisher(Delivery):
    """A message waits until the server takes it. A full buffer or a shutdown can lose one.

    A batch whose answer was lost is sent again, and the server leaves out the repeats.
    """

    def __init__(self, config: Config, connection: Connection) -> None:
        super().__init__(SendQueue(_BUFFER_BYTES, None), f"the server at {connection.url}")
        self._packer, self._connection = Packer(config), connection
        self._sending = threading.Lock()
        """Held for as long as a thread is sending. One is started only when there is work."""

    def send(self, message: Message) -> bool:
        """Check a message and queue it. Return whether there was room."""
        key, value = self._packer.pack(message)
        has_room = self.send_queue.put(PendingRecord(key, value, message.stream), 0)
        if self._sending.acquire(blocking=False):
            try:
                start(self._send_all, "publisher")
            except RuntimeError:  # No thread can start now. The next message tries again.
                self._sending.release()
        return has_room

    @property
    def counts(self) -> Counts:
        """How many of this process's messages are delivered, undelivered and pending."""
        return self.send_queue.counts()

    def close(self, timeout: float) -> None:
        """Take no more messages, and deliver or report those that are pending."""
        self.send_queue.close()
        self.finish(timeout)

    def _send_all(self) -> None:
        while True:
            try:
                while self.send_queue.unsent:
                    if len(self.send_queue.unsent) < _WORTH_SENDING:
                        time.sleep(_LINGER_SECONDS)
                    self._deliver(self._next_batch())
                    self.send_queue.wait_for_unsent(_IDLE_SECONDS)
            finally:
                self._sending.release()
            # A message that came just before the release started no thread of its own.
            if not self.send_queue.unsent or not self._sending.acquire(blocking=False):
                return

    def _next_batch(self) -> list[PendingRecord]:
        batch, size, unsent = [], 0, self.send_queue.unsent
        while unsent and size < BATCH_BYTES:
            batch.append(unsent.popleft())
            size += batch[-1].size
        return batch

    def _deliver(self, batch: list[PendingRecord]) -> None:
        """Try until the server answers. One message that it cannot take must not block the rest."""
        failures = 0
        while batch := [record for record in batch if not record.settled]:
            body = encode([record.value for record in batch])
            try:
                refusals = self._connection.ask(MESSAGES, body, Refusals)
            except (SettingsError, UnavailableError) as error:
                self._last_error = str(error)
                failures += isinstance(error, ServerFailedError)
                if isinstance(error, UnavailableError) and failures < _TRIES:
                    time.sleep(_RETRY_SECONDS)
                    continue
                if len(batch) > 1:
                    for record in batch:
                        self._deliver([record])
                    return
                refusals = {0: str(error)}
            for position, record in enumerate(batch):
                if position in refusals:
                    self.send_queue.fail(record, refusals[position], refused=True)
                else:
                    self.send_queue.confirm(record, None)
