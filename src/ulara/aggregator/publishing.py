"""What the modes that learn elsewhere share: they follow weights, and publish their requests."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

from ulara.aggregator.backend import FusingBackend, Output, Render, start
from ulara.schemas.errors import InvalidMessageError, SettingsError, UlaraError
from ulara.schemas.feedback import FeedbackResult, Outcome
from ulara.schemas.hits import RankingsWithHits, without_hits
from ulara.schemas.messages import Alert, Message
from ulara.schemas.repair import decode_lists
from ulara.stores.following import Follower

if TYPE_CHECKING:
    from ulara.producer import Counts

_START_SECONDS = 1.0
_CLOSE_SECONDS = 5.0


def _do_nothing(*_: object) -> None:
    """Given as `keep`, this has `fuse` mark the lists that are off topic, and keep nothing."""


class Publisher(Protocol):
    """Delivers messages in the background, to Kafka or to a server."""

    def send(self, message: Message) -> bool: ...
    def close(self, timeout: float) -> object: ...
    @property
    def counts(self) -> "Counts": ...


class Publishing(FusingBackend):
    """A backend that learns elsewhere. Neither fusing nor publishing waits for a server."""

    _follower: Follower
    _publisher: Publisher | None

    def _begin(self, follower: Follower, publisher: Publisher | None) -> None:
        """Start following, and wait a moment for the first weights."""
        self._follower, self._publisher = follower, publisher
        self.register_for_forks()
        has_tried = threading.Event()
        start(self._follow, "weights", has_tried)
        has_tried.wait(_START_SECONDS)

    def _follow(self, has_tried: threading.Event) -> None:
        self._try_refresh()
        has_tried.set()
        self._follower.follow(self.is_stopped_within)

    def _try_refresh(self) -> None:
        with suppress(UlaraError):
            self._follower.refresh()

    def fuse_and_learn(
        self, message: Message, render: Render[Output], *, may_lag: bool = False
    ) -> Output:
        """Lists that cannot be fused are not published."""
        output = self.fuse(message, render, _do_nothing)
        self._publish(message, has_read_texts=type(message.rankings) is RankingsWithHits)
        return output

    def learn(self, message: Message) -> list[Alert]:
        """Publish the message. Any alerts are raised later, where it is learned."""
        self._publish(message)
        return []

    def feedback(self, message: Message) -> FeedbackResult:
        """Publish feedback, and say whether there was room for it."""
        outcome: Outcome = "published" if self._publish(message) else "undelivered"
        return FeedbackResult(message.request_id, message.stream, outcome)

    def _outgoing(self, message: Message) -> Message:
        """Return what is published of a message."""
        return without_hits(message)

    def _publish(self, message: Message, *, has_read_texts: bool = False) -> bool:
        if self._publisher is None:
            raise SettingsError("with Redis alone, nothing can be learned: give `kafka` too")
        decode_lists(message, self.config, self.losses)
        has_texts = message.query and type(message.rankings) is RankingsWithHits
        if has_texts and not (has_read_texts or message.is_feedback):
            # Only fusing reads the texts. Unusable lists are refused where they are learned.
            with suppress(InvalidMessageError):
                self.fuse(message, _do_nothing, _do_nothing)
        has_room = self._publisher.send(self._outgoing(message))
        if self.judge and not (message.is_feedback or message.expected):
            self.judge.offer([message], self.learn)
        return has_room

    def learn_many(self, messages: Sequence[Message]) -> dict[int, str]:
        """Publish each message by itself."""
        causes = {}
        for position, message in enumerate(messages):
            try:
                if not self._publish(message):
                    causes[position] = "there is no room for it while it waits to be sent on"
            except InvalidMessageError as error:
                causes[position] = str(error)
        return causes

    def catch_up(self, fused: deque[Message], *, may_wait: bool) -> bool:
        """Publish the whole queue, which never has to wait."""
        with self.lock:
            messages = [fused.popleft() for _ in range(len(fused))]
        for message in messages:
            self.learn(message)
        return True

    def counts(self) -> dict[str, int]:
        """Count this process's messages that are delivered, undelivered and pending."""
        return self._publisher.counts._asdict() if self._publisher else {}

    @property
    def age(self) -> float:
        """Until the first weights come, the age counts from the start."""
        return self._follower.age

    def close(self) -> None:
        """Stop, and report as undelivered whatever is not taken within a few seconds."""
        self.stop()
        if self._publisher:
            self._publisher.close(_CLOSE_SECONDS)

    def forked(self) -> None:
        """Follow the weights on a thread of this process."""
        start(self._follower.follow, "weights", self.is_stopped_within)
