"""`Producer`, the public class for publishing."""

import asyncio
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, Self

from pydantic import BaseModel, Field

from ulara.producer.client import check_codec
from ulara.producer.packing import Packer
from ulara.producer.send_queue import Counts, PendingRecord, SendQueue, Undelivered
from ulara.producer.sender import Sender
from ulara.schemas.config import load_config
from ulara.schemas.context import Context
from ulara.schemas.directions import Rises
from ulara.schemas.errors import InvalidMessageError, NoAnswerError, SettingsError, UnavailableError
from ulara.schemas.feedback import Actions, feedback_message
from ulara.schemas.fields import Fields
from ulara.schemas.limits import Limits
from ulara.schemas.lists import Lists, as_rankings
from ulara.schemas.messages import DEFAULT_STREAM, Fused, Message
from ulara.schemas.modes import check_used
from ulara.schemas.replies import ReplyTopics, replies_topic
from ulara.schemas.settings import checked
from ulara.schemas.spelling import Spelling
from ulara.schemas.topics import MSGPACK_CONTENT_TYPE
from ulara.schemas.versions import Versions, set_versions
from ulara.schemas.visitors import pseudonym

_DAY = 86_400
_MOST_HEADER_BYTES = 2**14
_CONTENT_TYPE = [("content-type", MSGPACK_CONTENT_TYPE.encode())]


class _Options(BaseModel):
    model_config = Limits.model_config

    max_block: float | None = Field(ge=0, le=_DAY)
    buffer_bytes: int = Field(ge=1)
    delivery_timeout: float = Field(ge=0.1, le=_DAY)


class Producer:
    """Publishes requests and feedback without waiting for Kafka. Safe under threads and `fork`.

    A bad message raises `InvalidMessageError` at once. A failure of Kafka never raises: it shows
    in `counts`, in the log, and in calls of `on_undelivered`.

    >>> with Producer("localhost:9092") as producer:
    ...     producer.publish("r-1", {"bm25": "not a list"})
    Traceback (most recent call last):
    ulara.schemas.errors.InvalidMessageError: ranker 'bm25': a str is not a ranking
    """

    def __init__(
        self,
        kafka: str | None = None,
        *,
        max_block: float | None = 0,
        buffer_bytes: int = 64 * 2**20,
        delivery_timeout: float = 30,
        on_undelivered: Callable[[Undelivered], object] | None = None,
        reply_topic: str | None = None,
        **settings: Any,
    ) -> None:
        """Make a producer. It connects when it is first used.

        Args:
            kafka: The bootstrap servers, as `host:port`.
            max_block: How many seconds a call may wait for room in the buffer. None is no limit.
            buffer_bytes: How many bytes of messages may wait for Kafka.
            delivery_timeout: The seconds after which a message is reported as undelivered.
            on_undelivered: A function that gets each such report.
            reply_topic: Where `ask` waits. It is `<prefix>.replies`, or a name that begins so.
            **settings: Any setting, such as `prefix`. Those left out, and `kafka`, fall back to
                `ULARA_*` variables and the file `ULARA_CONFIG`.
        """
        file = os.environ.get("ULARA_CONFIG")
        self._config = load_config(Path(file) if file else None, kafka=kafka, **settings)
        self._servers = self._config.kafka_servers
        check_used("producer", settings, self._config)
        check_codec(self._config)
        self._options = checked(
            _Options,
            max_block=max_block,
            buffer_bytes=buffer_bytes,
            delivery_timeout=delivery_timeout,
        )
        self._on_undelivered = on_undelivered
        self._reply_topic = reply_topic or replies_topic(self._config)
        ReplyTopics(self._config).check(self._reply_topic)
        self._packer = Packer(self._config)
        self._rises: Rises = {}
        self._spelling = Spelling(self._config)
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
        context: Context | None = None,
        versions: Versions | None = None,
        visitor: str | int | None = None,
        expected: Sequence[str] | None = None,
        deadline_ms: float | None = None,
        time: float | None = None,
        top: int | None = None,
        offset: int = 0,
        explain: bool = False,
        weights: Mapping[str, float] | None = None,
        collapse: str | None = None,
        fields: Fields | None = None,
        headers: Mapping[str, str | bytes] | None = None,
    ) -> bool:
        """Publish a request, or some of its lists. Returns as `send` does.

        Args:
            request_id: The id under which the fused message comes, and feedback names it.
            lists: Each ranker's results, as `Aggregator.fuse` takes them. Items with fields are
                published whole, and come back as the fused message's `hits`.
            stream: The model that the request belongs to.
            query: The query's text.
            context: Whatever else changes the results, as in `Aggregator.fuse`.
            versions: Which deployment of each ranker answered, by the ranker's name.
            visitor: Who is searching, as in `Aggregator.fuse`.
            expected: All the request's rankers, if their lists are published separately.
            deadline_ms: How long the join waits for those, in place of `join_deadline_ms`.
            time: When the search was made, in Unix seconds.
            top: How many items the fused message should hold.
            offset: How many of the best items it should skip, for a later page.
            explain: Add each ranker's rank, score and contribution for each item.
            weights: Rankers' weights for this request, as in `Aggregator.fuse`.
            collapse: A field of the items. Of those with the same value, only the best is kept.
            fields: The names of the items' fields, as in `Aggregator.fuse`.
            headers: Kafka headers. Trace headers, such as `traceparent`, reach the fused message.
        """
        name: Any = request_id
        fields = fields or self._config.fields_of(stream)
        rankings = as_rankings(lists, fields, self._rises, stream)
        if fields:
            self._spelling.check_fields(fields, stream, rankings, expected or ())
        if versions is not None:
            set_versions(rankings, versions, expected or ())
        message = Message(name, rankings, stream, time, query, expected, top, explain)
        message.offset, message.context = offset or None, context
        message.visitor = None if visitor is None else pseudonym(visitor)
        if deadline_ms is not None and not expected:
            raise InvalidMessageError("`deadline_ms` is for a join, so it needs `expected`")
        message.deadline_ms, message.weights, message.collapse = deadline_ms, weights, collapse
        return self.send(message, headers)

    def ask(
        self,
        request_id: str | int,
        lists: Lists | None = None,
        *,
        timeout: float = 5,
        **options: Any,
    ) -> Fused:
        """Publish a request, or some of its lists, and wait for a fuser's answer.

        Args:
            request_id: The request's id.
            lists: The lists to publish. Without any, it only waits for the answer to the parts
                that others publish with `reply_headers`.
            timeout: How many seconds to wait, before it raises `NoAnswerError`.
            **options: The other arguments of `publish`.
        """
        with self._waiting(request_id, timeout) as deadline:
            self._sender().listener.start().result(timeout)
            with self._asked(request_id, lists, options) as answer:
                return answer.result(deadline - monotonic())

    async def ask_async(
        self,
        request_id: str | int,
        lists: Lists | None = None,
        *,
        timeout: float = 5,  # noqa: ASYNC109  It takes what `ask` takes.
        **options: Any,
    ) -> Fused:
        """Do as `ask` does, without blocking the event loop."""
        with self._waiting(request_id, timeout):
            async with asyncio.timeout(timeout):
                await asyncio.wrap_future(self._sender().listener.start())
                with self._asked(request_id, lists, options) as answer:
                    return await asyncio.wrap_future(answer)

    def reply_headers(self, request_id: str | int, timeout: float = 5) -> dict[str, str]:
        """Return the headers with which others publish a request's parts, for `ask` to wait on.

        They are text, so any call to a ranker can carry them. Only a process's first call waits,
        while it connects. The latest 10,000 requests' answers are kept until they are asked for.
        """
        listener = self._sender().listener
        with self._waiting(request_id, timeout):
            listener.start().result(timeout)
        return listener.reserve(str(request_id))

    @contextmanager
    def _waiting(self, request_id: str | int, timeout: float) -> Iterator[float]:
        """Yield the deadline, and give a time-out within the block its likely cause."""
        if not 0 < timeout <= _DAY:
            raise SettingsError(f"timeout: expected seconds, above 0 and up to {_DAY}")
        try:
            yield monotonic() + timeout
        except TimeoutError:
            cause = self._sender().listener.last_error or (
                f"check that `ulara fuse` runs, and may write to {self._reply_topic}"
            )
            raise NoAnswerError(f"no answer to {request_id!r} in {timeout} s: {cause}") from None

    @contextmanager
    def _asked(
        self, request_id: str | int, lists: Lists | None, options: dict[str, Any]
    ) -> Iterator[Future[Fused]]:
        """Publish any lists, and yield the answer to come."""
        listener = self._sender().listener
        if lists is None and options:
            raise InvalidMessageError(
                f"`{min(options)}` is published with lists, and there are none"
            )
        reserved = listener.claim(str(request_id))
        if lists is None and not reserved:
            raise InvalidMessageError("give lists, or publish the parts with `reply_headers` first")
        reply = reserved or listener.register()
        try:
            headers = {**(options.pop("headers", None) or {}), **reply.headers}
            if not (lists is None or self.publish(request_id, lists, headers=headers, **options)):
                raise UnavailableError("the producer is closed, or its buffer is full")
            yield reply.answer
        finally:
            listener.forget(reply)

    def feedback(
        self,
        request_id: str | int,
        *,
        judgments: Mapping[Any, float] | None = None,
        scores: Mapping[Any, float] | None = None,
        shown: Sequence[Any] | None = None,
        clicks: Sequence[Any] | None = None,
        actions: Actions | None = None,
        places: Mapping[Any, int] | None = None,
        visitor: str | int | None = None,
        lists: Lists | None = None,
        query: str | None = None,
        context: Context | None = None,
        versions: Versions | None = None,
        fields: Fields | None = None,
        stream: str = DEFAULT_STREAM,
    ) -> bool:
        """Publish grades, a reranker's scores, or what a visitor saw and did.

        It takes the arguments of `Aggregator.feedback`, and returns as `send` does.
        """
        return self.send(
            feedback_message(
                request_id,
                stream,
                query,
                lists,
                fields or self._config.fields_of(stream),
                context=context,
                versions=versions,
                judgments=judgments,
                scores=scores,
                shown=shown,
                clicks=clicks,
                actions=actions,
                places=places,
                visitor=visitor,
            )
        )

    def send(self, message: Message, headers: Mapping[str, str | bytes] | None = None) -> bool:
        """Return True if the message is on its way, or False if the buffer is full or closed."""
        key, value = self._packer.pack(message)
        record = PendingRecord(key, value, message.stream, _record_headers(headers))
        return self._sender().put(record, self._options.max_block)

    @property
    def counts(self) -> Counts:
        """How many of this process's messages are delivered, undelivered and pending."""
        return self._sender().send_queue.counts()

    @property
    def dropped(self) -> dict[str, int]:
        """How many bad items, scores and lists were left out of this process's messages."""
        return dict(self._packer.losses)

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
            sender = Sender(
                self._config, send_queue, self._options.delivery_timeout, self._reply_topic
            )
            sender.retiring = not self._retire.alive
            self._senders.setdefault(pid, sender)
        return self._senders[pid]


def _record_headers(own: Mapping[str, str | bytes] | None) -> list[tuple[str, bytes]]:
    """The caller's headers, checked here because a failure in the sender would hold up others."""
    if not own:
        return _CONTENT_TYPE
    pairs = []
    try:
        for name, value in own.items():
            if not (isinstance(name, str) and name.encode() and isinstance(value, str | bytes)):
                raise TypeError
            if name.lower() != "content-type":
                pairs.append((name, value.encode() if isinstance(value, str) else value))
    except (AttributeError, TypeError, UnicodeError):
        raise InvalidMessageError("`headers` must map names to text or bytes") from None
    if sum(len(name) + len(value) for name, value in pairs) > _MOST_HEADER_BYTES:
        raise InvalidMessageError(f"`headers` has more than {_MOST_HEADER_BYTES} bytes")
    return pairs + _CONTENT_TYPE


def _retire(senders: dict[int, Sender]) -> None:
    for sender in senders.values():
        sender.retiring = True
