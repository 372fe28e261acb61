"""What `ulara serve` asks of its `Aggregator`. The messages here come from a `Decoder`."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Literal, overload

from msgspec.structs import replace

from ulara.aggregator.backend import FusingBackend, Render
from ulara.aggregator.checks import stream_name
from ulara.engine.answer_size import check_answer_size
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.engine.planner import Plan
from ulara.engine.shipping import ANY_OTHER
from ulara.fusion.batch import Requests
from ulara.ingest.intake import RequestGroup
from ulara.schemas.config import Config
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.hits import with_failures
from ulara.schemas.messages import (
    Alert,
    Fused,
    Message,
)

Learn = bool | Literal["later"]


class Serving:
    """The calls of an `Aggregator` that take decoded messages, or give out its plans."""

    settings: Config
    streams: Callable[[], list[str]]
    _fusing: FusingBackend

    @overload
    def process(self, message: Message, *, learn: Learn = False) -> Fused: ...
    @overload
    def process(self, message: Message, *, learn: Learn = ..., encoded: Literal[True]) -> bytes: ...
    def process(self, message: Message, *, learn: Learn = False, encoded: bool = False) -> Any:
        """Do as `fuse` for a request from a `Decoder`. With `encoded`, return MessagePack.

        The request came from outside, so one whose answer may pass `max_answer_bytes` is refused.
        With `learn="later"`, batches are larger, and the weights follow within 50 ms.
        """
        render: Render[Any] = _as_bytes if encoded else _as_object
        if message.is_feedback:
            raise InvalidMessageError("the message is feedback, and not a request to fuse")
        if message.expected:
            rankings = with_failures(message.rankings, message.expected)
            output = self._fusing.fuse(replace(message, rankings=rankings), render)
            if learn:
                self._fusing.learn(message)
            return output
        if learn:
            return self._fusing.fuse_and_learn(message, render, may_lag=learn == "later")
        return self._fusing.fuse(message, render)

    def submit(self, message: Message) -> list[Alert]:
        """Do as `learn` or `feedback` for a message from a `Decoder`."""
        return self._fusing.learn(message)

    def submit_many(self, messages: Sequence[Message]) -> dict[int, str]:
        """Do as `submit` for a batch. Return the cause for each unusable one, by its position."""
        return self._fusing.learn_many(messages)

    def submit_feedback(self, message: Message) -> FeedbackResult:
        """Do as `feedback` for a message from a `Decoder`."""
        return self._fusing.feedback(message)

    def catch_up(self, fused: deque[Message], *, may_wait: bool = True) -> bool:
        """Empty a queue of whole requests that `process` has fused, and learn from them.

        Returns False, having done nothing, if the state is in use and the caller may not wait.
        """
        return self._fusing.catch_up(fused, may_wait=may_wait)

    def plan(self, stream: str) -> Plan:
        """Return how a stream is fused just now."""
        ready = type(stream) is str and self._fusing.planner.ready(stream)
        return ready or self._fusing.plan(stream_name(stream))

    def plans(self) -> dict[str, Plan]:
        """Return how each stream is fused just now, which `ulara serve` sends to its clients."""
        streams = {ANY_OTHER, *self.settings.streams, *self.streams()}
        return {stream: self._fusing.plan(stream) for stream in streams}


def _as_object(request: Requests, message: Message, plan: Plan) -> Fused:
    check_answer_size(request, message, plan)
    return fuse_one(request, message, plan)


def _as_bytes(request: Requests, message: Message, plan: Plan) -> bytes:
    check_answer_size(request, message, plan)
    return fuse_encoded(RequestGroup(message.stream, request, [message], [0]), plan)[0]
