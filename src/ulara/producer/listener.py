"""The thread that reads a process's replies, and hands each to the call that waits for it."""

import random
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from typing import Any, NamedTuple

import msgspec
from kafka import KafkaConsumer, TopicPartition

from ulara.producer.client import CONNECT_MS, THREAD_NAME, connection, create_if_missing
from ulara.schemas.config import Config
from ulara.schemas.decoder import JSON_CONTENT_TYPE
from ulara.schemas.errors import InvalidMessageError, UnavailableError
from ulara.schemas.messages import Fused
from ulara.schemas.replies import CORRELATION_ID, ERROR, REPLY_PARTITION, REPLY_TOPIC
from ulara.schemas.topics import reply_topic

_POLL_MS = 250
_RETRY_SECONDS = 0.5
_MOST_RESERVED = 10_000


class PendingReply(NamedTuple):
    """A reply that may come, and the headers that ask for it."""

    headers: dict[str, str]
    answer: Future[Fused]


class Listener:
    """Reads one partition of a reply topic, chosen at random, and skips other callers' replies."""

    def __init__(self, config: Config, topic: str, is_retiring: Callable[[], bool]) -> None:
        self._config, self._topic, self._is_retiring = config, topic, is_retiring
        self.last_error = ""
        self._partition: Future[int] = Future()
        # Many calls wait for this future, so one that gives up must not be able to cancel it.
        self._partition.set_running_or_notify_cancel()
        self._position: int | None = None
        self._lock, self._is_started = threading.Lock(), False
        self._answers: dict[bytes, Future[Fused]] = {}
        self._reserved: dict[str, PendingReply] = {}

    def start(self) -> Future[int]:
        """Connect in the background. The future is done once no reply can be missed."""
        with self._lock:
            if not self._is_started:
                name = f"{THREAD_NAME}-replies"
                threading.Thread(target=self._run, name=name, daemon=True).start()
                self._is_started = True
        return self._partition

    def reserve(self, request_id: str) -> dict[str, str]:
        """Return the headers for a request's parts, and keep its reply for `claim`."""
        with self._lock:
            if request_id not in self._reserved:
                if len(self._reserved) >= _MOST_RESERVED:
                    self.forget(self._reserved.pop(next(iter(self._reserved))))
                self._reserved[request_id] = self.register()
            return dict(self._reserved[request_id].headers)

    def claim(self, request_id: str) -> PendingReply | None:
        """Take over the reply that was reserved for a request, if one was."""
        with self._lock:
            return self._reserved.pop(request_id, None)

    def register(self) -> PendingReply:
        """Begin to wait for a reply, until `forget`."""
        correlation_id, partition = secrets.token_hex(16), str(self._partition.result())
        answer = self._answers[correlation_id.encode()] = Future()
        headers = {REPLY_TOPIC: self._topic, REPLY_PARTITION: partition}
        return PendingReply(headers | {CORRELATION_ID: correlation_id}, answer)

    def forget(self, reply: PendingReply) -> None:
        """Stop waiting for a reply."""
        self._answers.pop(reply.headers[CORRELATION_ID].encode(), None)

    def _run(self) -> None:
        while not self._is_retiring():
            try:
                self._listen()
            except Exception as error:
                self.last_error = f"cannot read {self._topic}: {error}"
                time.sleep(_RETRY_SECONDS)
        futures: list[Future[Any]] = [self._partition, *self._answers.values()]
        for waiting in futures:
            with suppress(InvalidStateError):
                waiting.set_exception(UnavailableError("the producer is closed"))

    def _listen(self) -> None:
        partitions = create_if_missing(self._config, reply_topic(self._config, self._topic))
        if not partitions:
            raise UnavailableError("none of its partitions has a leader")
        is_placed = self._partition.done()
        number = self._partition.result() if is_placed else random.choice(partitions)
        place = TopicPartition(self._topic, number)
        options = {"bootstrap_timeout_ms": CONNECT_MS, "reconnect_backoff_max_ms": 1000}
        options |= {"allow_auto_create_topics": False, "metrics_enabled": False}
        with closing(KafkaConsumer(**connection(self._config), **options)) as consumer:
            consumer.assign([place])
            if self._position is None:
                self._position = consumer.end_offsets([place], CONNECT_MS)[place]
            consumer.seek(place, self._position)
            if not is_placed:
                self._partition.set_result(number)
            self.last_error = ""
            while not self._is_retiring():
                for record in consumer.poll(_POLL_MS).get(place, ()):
                    self._position = record.offset + 1
                    self._hand_over(record)

    def _hand_over(self, record: Any) -> None:
        headers = dict(record.headers)
        if (answer := self._answers.pop(headers.get(CORRELATION_ID, b""), None)) is None:
            return
        is_json = headers.get("content-type") == JSON_CONTENT_TYPE.encode()
        # The call may have been cancelled.
        with suppress(InvalidStateError):
            if ERROR in headers:
                answer.set_exception(InvalidMessageError(headers[ERROR].decode(errors="replace")))
            else:
                decode = msgspec.json.decode if is_json else msgspec.msgpack.decode
                answer.set_result(decode(record.value, type=Fused))
