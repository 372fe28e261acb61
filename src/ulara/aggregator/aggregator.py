"""The in-process interface: two verbs, `fuse` and `learn`."""

import os
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self, overload

from msgspec.structs import replace

from ulara.aggregator.backend import Backend, Render
from ulara.aggregator.checks import Count, argument, envelope, stream_name
from ulara.aggregator.embedded import Embedded
from ulara.aggregator.gathering import Gatherer, Rankers
from ulara.aggregator.operator import Controls
from ulara.aggregator.reports import Reports
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.engine.planner import Plan
from ulara.engine.warmup import compile_fusing, compile_learning
from ulara.fusion.batch import Batch
from ulara.ingest.intake import RequestGroup
from ulara.schemas.codec import Decoder
from ulara.schemas.config import Config, load_config
from ulara.schemas.errors import InvalidMessageError, SettingsError
from ulara.schemas.feedback import FeedbackResult, feedback_message
from ulara.schemas.lists import Lists, as_rankings
from ulara.schemas.messages import DEFAULT_STREAM, Alert, Fused, ItemId, Message, Ranking
from ulara.schemas.settings import checked

State = str | os.PathLike[str] | None
OnAlert = Callable[[Alert], object] | None


class Aggregator(Reports, Controls):
    """Fuses rankers' lists, and learns from them how far to trust each ranker.

    Threads, asyncio tasks and forked processes may all use one.

    >>> aggregator = Aggregator(top=2)
    >>> lists = {"bm25": ["a", "b", "c"], "dense": ["b", "d"], "title": ["b", "a"]}
    >>> aggregator.fuse(lists).items
    ['b', 'a']
    """

    def __init__(self, *, state: State = None, on_alert: OnAlert = None, **settings: Any) -> None:
        """Takes any setting, such as `method` or `top`.

        With `redis` and `kafka` it is connected, and other settings fall back to `ULARA_*`
        variables. Otherwise it is embedded: it reads no variable, keeps what it learns in the file
        `state` if one is given, and passes each alert to `on_alert`, or else logs it.
        """
        kafka, redis = settings.get("kafka"), settings.get("redis")
        if redis is None:
            config = checked(Config, **settings)
        else:
            file = os.environ.get("ULARA_CONFIG")
            config = load_config(Path(file) if file else None, **settings)
            config = config if kafka else config.model_copy(update={"kafka": None})
        self._open(config, state, on_alert)

    @classmethod
    def from_config(cls, config: Config, *, state: State = None, on_alert: OnAlert = None) -> Self:
        """With exactly these settings. It is connected if they name a server."""
        aggregator = cls.__new__(cls)
        aggregator._open(config, state, on_alert)
        return aggregator

    def _open(self, config: Config, state: State, on_alert: OnAlert) -> None:
        self.settings, self._decoder = config, Decoder(config)
        self.is_connected = config.redis is not None
        self.is_read_only = self.is_connected and config.kafka is None
        backend: Backend
        if self.is_connected:
            if state is not None:
                raise SettingsError("state is for running embedded; leave it out, or Redis")
            from ulara.aggregator.connected import Connected

            compile_fusing()
            backend = Connected(config)
        elif config.kafka is not None:
            raise SettingsError("Kafka is set, but not Redis, where the weights come from")
        else:
            compile_learning()
            backend = Embedded(config, state, on_alert)
        super().__init__(backend)
        self._ready, self._batches = backend.planner.ready, backend.batches
        self._prepare, self._gatherer = backend.prepare, Gatherer()
        weakref.finalize(self, backend.stop).atexit = False

    def fuse(
        self,
        lists: Lists,
        *,
        stream: str = DEFAULT_STREAM,
        request_id: str | int = "",
        top: int | None = None,
        explain: bool = False,
        learn: bool = False,
        query: str | None = None,
    ) -> Fused:
        """One ranking from the lists, with the latest weights.

        Nothing is learned or published unless `learn` is set. Then a request without an id gets
        one, which the result holds and `feedback` can name.
        """
        # Every search comes this way, so `Backend.fuse` is written out, and a check that
        # can wait for something to look odd does.
        rankings: Sequence[Ranking] = as_rankings(lists)
        if top is not None and (type(top) is not int or not 0 < top <= 2**31):
            top = argument("top", top, Count, InvalidMessageError)
        if type(request_id) is not str:
            request_id = str(argument("request_id", request_id, ItemId, InvalidMessageError))
        message = Message(request_id, rankings, stream, None, query, None, top, explain)
        if learn:
            return self._backend.fuse_and_learn(envelope(message, self._decoder), _as_object)
        try:
            plan = self._ready(stream) or self._backend.plan(stream_name(stream))
        except TypeError:
            plan = self._backend.plan(stream_name(stream))
        if self._prepare:
            rankings = self._prepare(stream, rankings)
        try:
            batch = self._batches.pop()
        except IndexError:
            batch = Batch(self.settings)
        try:
            return fuse_one(batch.one(rankings), message, plan)
        finally:
            self._batches.append(batch)

    def learn(
        self,
        lists: Lists,
        *,
        stream: str = DEFAULT_STREAM,
        request_id: str | int = "",
        query: str | None = None,
    ) -> list[Alert]:
        """Learn from the lists, unless the same ones came under this id before.

        Embedded, it returns the alerts that they set off. Connected, it publishes them without
        waiting, and returns none.
        """
        name: Any = request_id
        message = Message(name, as_rankings(lists), stream, query=query)
        return self._backend.learn(envelope(message, self._decoder))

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
    ) -> FeedbackResult:
        """Give one kind of labels on a request's items, and return what became of them.

        Args:
            request_id: The id under which the request was learned.
            judgments: People's grades by item id. Higher is better.
            scores: A reranker's scores by item id, on any scale. Higher is better.
            shown: The items that a visitor saw, in their order.
            clicks: Those of `shown` that the visitor clicked.
            lists: The request's lists. With them, no earlier request is needed.
            query: The request's query, if `lists` are given and the request may be forgotten.
            stream: The request's stream.

        >>> aggregator = Aggregator()
        >>> fused = aggregator.fuse({"bm25": ["a", "b"], "dense": ["b", "c"]}, learn=True)
        >>> result = aggregator.feedback(fused.request_id, scores={"a": -7.1, "c": 3.4, "x": 0})
        >>> result.outcome, result.matched, result.unmatched
        ('learned', 2, 1)
        """
        if request_id == "" and lists is None:
            raise InvalidMessageError("feedback needs a request's id: fuse with `learn=True`")
        message = feedback_message(
            request_id,
            stream,
            query,
            lists,
            judgments=judgments,
            scores=scores,
            shown=shown,
            clicks=clicks,
        )
        return self._backend.feedback(envelope(message, self._decoder))

    def gather(self, rankers: Rankers, *arguments: Any, deadline: float, **options: Any) -> Fused:
        """Call all the rankers at once with the arguments, and fuse what came in so many seconds.

        A ranker that is late, raises or returns something unusable is named in `missing`. The
        options are those of `fuse`.
        """
        rankings = self._gatherer.ask(rankers, arguments, deadline)
        return self._gatherer.fused(self.fuse, rankings, **options)

    async def gather_async(
        self, rankers: Rankers, *arguments: Any, deadline: float, **options: Any
    ) -> Fused:
        """`gather` under asyncio. The rankers may be coroutine functions or plain ones."""
        rankings = await self._gatherer.ask_async(rankers, arguments, deadline)
        return self._gatherer.fused(self.fuse, rankings, **options)

    @overload
    def process(self, message: Message, *, learn: bool = False) -> Fused: ...
    @overload
    def process(self, message: Message, *, learn: bool = ..., encoded: Literal[True]) -> bytes: ...
    def process(self, message: Message, *, learn: bool = False, encoded: bool = False) -> Any:
        """`fuse` for a request from a `Decoder`. With `encoded`, the result is MessagePack."""
        render: Render[Any] = _as_bytes if encoded else _as_object
        if message.is_feedback:
            raise InvalidMessageError("the message is feedback, and not a request to fuse")
        if message.expected:
            absent = set(message.expected).difference(each.ranker for each in message.rankings)
            rankings = [*message.rankings, *(Ranking(name, failed=True) for name in absent)]
            output = self._backend.fuse(replace(message, rankings=rankings), render)
            if learn:
                self._backend.learn(message)
            return output
        return (self._backend.fuse_and_learn if learn else self._backend.fuse)(message, render)

    def submit(self, message: Message) -> list[Alert]:
        """`learn` or `feedback` for a message from a `Decoder`."""
        return self._backend.learn(message)

    def submit_feedback(self, message: Message) -> FeedbackResult:
        """`feedback` for a message from a `Decoder`."""
        return self._backend.feedback(message)

    def catch_up(self, fused: deque[Message], *, may_wait: bool = True) -> bool:
        """Empty a queue of whole requests that `process` has fused, and learn from them.

        Returns False, having done nothing, if the state is in use and the caller may not wait.
        """
        return self._backend.catch_up(fused, may_wait=may_wait)

    def close(self) -> None:
        """Save the state or deliver what is published, and stop. `fuse` still works."""
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _as_object(group: RequestGroup, plan: Plan) -> Fused:
    return fuse_one(group.requests, group.messages[0], plan)


def _as_bytes(group: RequestGroup, plan: Plan) -> bytes:
    return fuse_encoded(group, plan)[0]
