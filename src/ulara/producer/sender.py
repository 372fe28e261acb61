"""The thread that takes records from the send queue to Kafka.

kafka-python blocks while it connects and while it fetches metadata, and it buffers without limit.
So only this thread calls it, and the send queue sets the limit.
"""

import threading
import time

from kafka import errors

from ulara.producer.client import THREAD_NAME, Client
from ulara.producer.delivery import Delivery
from ulara.producer.send_queue import PendingRecord, SendQueue
from ulara.schemas.config import Config

_TICK = 0.25
# After a failed batch or a lost log, the broker turns down a sound batch for its sequence number.
_NOT_WRITTEN = (errors.OutOfOrderSequenceNumberError, errors.UnknownProducerIdError)


class Sender(Delivery):
    """Delivers one process's send queue. It connects when there is first something to send."""

    def __init__(self, config: Config, send_queue: SendQueue, delivery_timeout: float) -> None:
        super().__init__(send_queue, f"Kafka at {config.kafka}")
        self.retiring = False
        """Set to have the thread end once nothing is pending."""
        self._config, self._timeout = config, delivery_timeout
        self._client: Client | None = None
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def put(self, record: PendingRecord, wait: float | None) -> bool:
        """Queue a record, starting the thread if need be. Returns whether there was room."""
        if self._thread is None and not self.retiring:
            with self._starting:
                if self._thread is None:
                    thread = threading.Thread(target=self._run, name=THREAD_NAME, daemon=True)
                    thread.start()
                    self._thread = thread
        return self.send_queue.put(record, wait)

    def _run(self) -> None:
        while not self.retiring or self.send_queue.oldest():
            self.send_queue.wait_for_unsent(_TICK)
            try:
                self._step()
            except Exception as error:
                self._last_error = str(error)
                self._expire_unsent()
                time.sleep(_TICK)
        if self._client:
            self._client.abort()

    def _step(self) -> None:
        send_queue, topic = self.send_queue, self._config.topic("requests")
        oldest = send_queue.oldest()
        # A client that has yet to get its producer id never lets a batch expire.
        is_stuck = oldest and time.monotonic() - oldest.published > 3 * self._timeout
        if self._client and (self._client.is_unusable or is_stuck):
            self._client.abort()
            self._client = None
            send_queue.start_over()
            self._expire_unsent()
        if self._client is None:
            if not send_queue.unsent:
                return
            self._client = Client(self._config, self._timeout)
            self._last_error = f"no confirmation from Kafka at {self._config.kafka}"
        for _ in range(len(send_queue.unsent)):
            # It leaves the queue only once the client has it, since `send` may raise.
            record = send_queue.unsent[0]
            if not record.settled:
                future = self._client.send(topic, record.value, record.key, record.headers)
                future.add_callback(send_queue.confirm, record)
                future.add_errback(self._failed, self._client, record)
            send_queue.unsent.popleft()

    def _failed(self, client: Client, record: PendingRecord, error: Exception) -> None:
        """Handle a record that the client could not deliver.

        After one refusal a client fails all its other records with the same error. Those are not
        reported, since the next client sends them again.
        """
        if client.is_unusable:
            return
        if isinstance(error, _NOT_WRITTEN):
            client.is_unusable = True
        elif isinstance(error, errors.RetriableError):
            self.send_queue.fail(record, f"{self._last_error}: {error}")
        else:
            client.is_unusable, self._last_error = True, f"Kafka refuses messages: {error}"
            self.send_queue.fail(record, f"Kafka refused it: {error}", refused=True)

    def _is_overdue(self, record: PendingRecord) -> bool:
        return time.monotonic() - record.published > self._timeout

    def _expire_unsent(self) -> None:
        unsent = self.send_queue.unsent
        while unsent and (unsent[0].settled or self._is_overdue(unsent[0])):
            self.send_queue.fail(unsent.popleft(), self._last_error)
