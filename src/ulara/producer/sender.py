"""The thread that takes records from the send queue to Kafka.

kafka-python blocks while it connects and while it fetches metadata, and it buffers without limit.
So only this thread calls it, and the send queue sets the limit.
"""

import threading
import time

from kafka import errors

from ulara.producer.client import THREAD_NAME, Client
from ulara.producer.delivery import Delivery
from ulara.producer.listener import Listener
from ulara.producer.send_queue import PendingRecord, SendQueue
from ulara.schemas.config import Config

_TICK = 0.25
# All producers look for new partitions at the same moments of the clock. They then begin to use
# them together, and few requests have parts on both their old and their new partition.
METADATA_SECONDS = 5
# After a failed batch or a lost log, the broker turns down a sound batch for its sequence number.
_NOT_WRITTEN = (errors.OutOfOrderSequenceNumberError, errors.UnknownProducerIdError)


class Sender(Delivery):
    """Delivers one process's send queue. It connects when there is first something to send."""

    def __init__(
        self, config: Config, send_queue: SendQueue, delivery_timeout: float, reply_topic: str
    ) -> None:
        super().__init__(send_queue, f"Kafka at {config.kafka}")
        self.retiring = False
        """Set to have the thread end once nothing is pending."""
        self.listener = Listener(config, reply_topic, lambda: self.retiring)
        self._config, self._timeout = config, delivery_timeout
        self._client: Client | None = None
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()
        self._metadata_period = 0.0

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
            self.send_queue.wait_for_unsent(_TICK - time.time() % _TICK)
            try:
                self._step()
            except Exception as error:
                self._last_error = str(error)
                self._expire_unsent()
                time.sleep(_TICK)
        if self._client:
            self._client.abort()

    def _step(self) -> None:
        send_queue = self.send_queue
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
        if (period := time.time() // METADATA_SECONDS) != self._metadata_period:
            self._metadata_period = period
            self._client.refresh_metadata()
        for _ in range(len(send_queue.unsent)):
            # It leaves the queue only once the client has it, since `send` may raise.
            record = send_queue.unsent[0]
            if not record.settled:
                self._send(self._client, record)
            send_queue.unsent.popleft()

    def _send(self, client: Client, record: PendingRecord) -> None:
        topic = self._config.topic("requests")
        try:
            future = client.send(topic, record.value, record.key, record.headers)
        except errors.MessageSizeTooLargeError:
            self.send_queue.fail(record, "it is larger than kafka_max_request_bytes", refused=True)
        else:
            future.add_callback(self.send_queue.confirm, record)
            future.add_errback(self._failed, client, record)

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
