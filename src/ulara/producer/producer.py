"""`Producer`, the public class for publishing."""

import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from ulara.producer.packing import Packer
from ulara.producer.send_queue import Counts, PendingRecord, SendQueue, Undelivered
from ulara.producer.sender import Sender
from ulara.schemas.config import load_config
from ulara.schemas.feedback import feedback_message
from ulara.schemas.limits import Limits
from ulara.schemas.lists import Lists, as_rankings
from ulara.schemas.messages import DEFAULT_STREAM, ItemId, Message
from ulara.schemas.settings import checked

_DAY = 86_400


class _Options(BaseModel):
    model_config = Limits.model_config

    max_block: float | None = Field(ge=0, le=_DAY)
    buffer_bytes: int = Field(ge=1)
    delivery_timeout: float = Field(ge=0.1, le=_DAY)


class Producer:
    """Publishes requests and feedback without waiting for Kafka. Safe under threads and `fork`.

    A bad message raises `InvalidMessageError` at once. A failure of Kafka never raises: it shows
    in `counts`, in the log, and in calls of `on_undelivered`.
    """

    def __init__(
        self,
        kafka: str | None = None,
        *,
        max_block: float | None = 0,
        buffer_bytes: int = 64 * 2**20,
        delivery_timeout: float = 30,
        on_undelivered: Callable[[Undelivered], object] | None = None,
        **settings: Any,
    ) -> None:
        """Times are in seconds. `max_block=None` waits for room for as long as it takes.

        Other settings, such as `prefix`, fall back to `ULARA_*` variables and `ULARA_CONFIG`.
        """
        file = os.environ.get("ULARA_CONFIG")
        self._config = load_config(Path(file) if file else None, kafka=kafka, **settings)
        self._servers = self._config.kafka_servers
        self._options = checked(
            _Options,
            max_block=max_block,
            buffer_bytes=buffer_bytes,
            delivery_timeout=delivery_timeout,
        )
        self._on_undelivered = on_undelivered
        self._packer = Packer(self._config)
        self._senders: dict[int, Sender] = {}
        self._retire = weakref.finalize(self, _retire, self._senders)
        self._retire.atexit = False

    def publish(
        self,
        request_id: str | int,
        lists: Lists,
        *,
        stream: str = DEFAULT_STREAM,
        query: str | None = None,
        expected: Sequence[str] | None = None,
        time: float | None = None,
        top: int | None = None,
        explain: bool = False,
    ) -> bool:
        """Publish a request, or with `expected` some of its lists. Returns as `send` does."""
        name: Any = request_id
        return self.send(
            Message(name, as_rankings(lists), stream, time, query, expected, top, explain)
        )

    def feedback(
        self,
        request_id: str | int,
        *,
        judgments: Mapping[Any, float] | None = None,
        scores: Mapping[Any, float] | None = None,
        shown: Sequence[ItemId] | None = None,
        clicks: Sequence[ItemId] | None = None,
        lists: Lists | None = None,
        query: str | None = None,
        stream: str = DEFAULT_STREAM,
    ) -> bool:
        """Publish grades, a reranker's scores, or what was shown and clicked.

        It takes the arguments of `Aggregator.feedback`, and returns as `send` does.
        """
        return self.send(
            feedback_message(
                request_id,
                stream,
                query,
                lists,
                judgments=judgments,
                scores=scores,
                shown=shown,
                clicks=clicks,
            )
        )

    def send(self, message: Message) -> bool:
        """True if the message is on its way; False if the buffer is full or the producer closed."""
        key, value = self._packer.pack(message)
        return self._sender().put(
            PendingRecord(key, value, message.stream), self._options.max_block
        )

    @property
    def counts(self) -> Counts:
        """How many of this process's messages are delivered, undelivered and pending."""
        return self._sender().send_queue.counts()

    def flush(self, timeout: float | None = None) -> Counts:
        """Wait until all that was published so far is delivered or reported, or for so long."""
        self._sender().send_queue.flush(timeout)
        return self.counts

    def close(self, timeout: float | None = None) -> Counts:
        """Take no more messages, flush, and report whatever is still pending as undelivered."""
        sender = self._sender()
        sender.send_queue.close()
        self._retire()
        sender.finish(timeout)
        return self.counts

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Producer to {self._config.topic('requests')} at {self._servers}>"

    def _sender(self) -> Sender:
        # A forked child starts afresh. The parent's sender stays in the dict, untouched, because
        # its locks may be held and its sockets are shared.
        pid = os.getpid()
        if pid not in self._senders:
            send_queue = SendQueue(self._options.buffer_bytes, self._on_undelivered)
            if not self._retire.alive:
                send_queue.close()
            sender = Sender(self._config, send_queue, self._options.delivery_timeout)
            sender.retiring = not self._retire.alive
            self._senders.setdefault(pid, sender)
        return self._senders[pid]


def _retire(senders: dict[int, Sender]) -> None:
    for sender in senders.values():
        sender.retiring = True
