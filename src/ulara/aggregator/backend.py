"""What differs between an `Aggregator`'s modes: embedded, connected, and a server's client."""

import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar
from weakref import WeakSet

from msgspec.structs import replace

from ulara.aggregator.checks import stream_name
from ulara.engine.planner import Plan, Planner
from ulara.engine.stream import StreamLearner
from ulara.experiments.verdict import Tally
from ulara.feedback.review import Review
from ulara.fusion.batch import Batch, Requests
from ulara.ingest.loading import Loader
from ulara.judge.background import BackgroundJudge
from ulara.monitor.topics import TopicReader
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.counts import OutcomeCounts
from ulara.schemas.erased import Erased
from ulara.schemas.errors import UlaraError
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.hits import RankingsWithHits, hits_of, with_hits
from ulara.schemas.messages import Alert, Message
from ulara.state.erasure import Forgotten, Unwanted

Output = TypeVar("Output")
Lock: TypeAlias = "threading.Lock | threading.RLock"
Render = Callable[[Requests, Message, Plan], Output]
"""Fuses one request that has been read into a batch."""
Keep = Callable[[Message, Batch, bool], None]
"""Takes a fused request with its batch, and whether lists were marked after that read them."""

_open: "WeakSet[FusingBackend]" = WeakSet()
_forking = threading.local()


class FusingBackend(ABC):
    """Fuses, and takes messages to learn from. Every mode has one."""

    def __init__(self, config: Config, planner: Planner, lock: Lock) -> None:
        self.config, self.planner, self._lock = config, planner, lock
        self._ready = planner.ready
        self.losses = OutcomeCounts()
        """What `fuse` has dropped from bad lists."""
        self.loader = Loader(config, self.losses)
        self._idle_batches = [Batch(config)]
        """Each call of `fuse` takes a batch out of this list, so fusing needs no lock."""
        self._topics: dict[str, TopicReader] = {}
        self._stops: SimpleQueue[None] = SimpleQueue()
        self.judge = None if config.judge is None else BackgroundJudge(config)

    @property
    def lock(self) -> Lock:
        """It guards `planner` and all that is learned, and no reader holds it during I/O."""
        return self._lock

    def plan(self, stream: str) -> Plan:
        """Return the stream's method with its latest weights."""
        if plan := self.planner.ready(stream):
            return plan
        with self.lock:
            return self.planner.plan(stream)

    def fuse(
        self,
        message: Message,
        render: Render[Output],
        keep: Keep | None = None,
    ) -> Output:
        """Fuse a message, and learn nothing. `keep` then gets it, with the batch that read it."""
        # A stream's name is checked only when it has no plan yet.
        ready = self.planner.ready if keep else self._ready
        plan = ready(message.stream) or self.plan(stream_name(message.stream))
        try:
            batch = self._idle_batches.pop()
        except IndexError:
            batch = Batch(self.config)
        try:
            request = self.loader.one(batch, message)
            output = render(request, message, plan)
            if keep:
                has_texts = type(message.rankings) is RankingsWithHits
                keep(message, batch, has_texts and self._mark_off_topic(request, message))
        except UlaraError:
            self._idle_batches.append(batch)
            raise
        # After any other exception, such as Ctrl-C, the batch may be half changed and is let go.
        self._idle_batches.append(batch)
        return output

    def _mark_off_topic(self, request: Requests, message: Message) -> bool:
        """Read the texts here, since they go no further, and say whether lists were marked."""
        if (reader := self._topics.get(message.stream)) is None:
            if len(self._topics) >= self.config.max_streams:
                self._topics.clear()
            reader = self._topics[message.stream] = TopicReader()
        if not reader.read(request, (message,)):
            return False
        marks = dict(zip(request.rankers, request.batch.off_topic, strict=False))
        marked = [
            replace(each, off_topic=mark) if (mark := marks.get(each.ranker, -1)) >= 0 else each
            for each in message.rankings
        ]
        message.rankings = with_hits(marked, hits_of(message.rankings))
        return True

    @abstractmethod
    def fuse_and_learn(
        self, message: Message, render: Render[Output], *, may_lag: bool = False
    ) -> Output:
        """Fuse a whole request with the weights that came before it, and then learn from it.

        With `may_lag`, the weights may follow the request a moment late.
        """

    @abstractmethod
    def learn(self, message: Message) -> list[Alert]:
        """Take a checked request or feedback."""

    @abstractmethod
    def feedback(self, message: Message) -> FeedbackResult:
        """Take checked feedback, and say what became of it as far as this process can know."""

    @abstractmethod
    def learn_many(self, messages: Sequence[Message]) -> dict[int, str]:
        """Take checked messages. Return the cause for each unusable one, by its position."""

    @abstractmethod
    def catch_up(self, fused: deque[Message], *, may_wait: bool) -> bool:
        """Empty a queue of fused requests and learn from them, or return False if it must wait."""

    def forget_in_judge(self, forgotten: Forgotten) -> None:
        """Keep this process's judge from bringing back a text that is to be forgotten."""
        if self.judge:
            self.judge.erase(Unwanted(self.config, forgotten=[forgotten]))

    @abstractmethod
    def counts(self) -> dict[str, int]:
        """Count by outcome the messages that were given for learning."""

    @property
    @abstractmethod
    def age(self) -> float:
        """Seconds since the weights were last known to be the latest."""

    @property
    def saving_error(self) -> str | None:
        """Why the last save to a state file failed, if it did."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Save or deliver what is pending, and stop."""

    @abstractmethod
    def forked(self) -> None:
        """Go on in a child process, which has none of the parent's threads."""

    def register_for_forks(self) -> None:
        """Have `forked` called in every child process. Call it once the backend is whole."""
        _open.add(self)

    def stop(self) -> None:
        """Tell the background thread to end. A finalizer may call it, since it takes no lock."""
        self._stops.put(None)

    def is_stopped_within(self, seconds: float) -> bool:
        """Wait up to so long for `stop`, and say whether it was called."""
        try:
            self._stops.get(timeout=seconds)
        except Empty:
            return False
        self.stop()
        return True


class Backend(FusingBackend):
    """A backend that can also read what was learned and change controls, as a client cannot."""

    @abstractmethod
    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """Replace a stream's control with what `change` makes of it. That runs under the lock."""

    @abstractmethod
    def export(self) -> bytes:
        """Return all the state, in the form of `LocalEngine.save`."""

    @abstractmethod
    def forget(self, forgotten: Forgotten) -> Erased:
        """Erase the texts of the requests that are meant."""

    @abstractmethod
    def streams(self) -> set[str]:
        """Return the streams of which something is learned. Call it under the lock."""

    @abstractmethod
    def inspect(
        self, stream: str, look: Callable[[Sequence[StreamLearner], bytes | None], Output]
    ) -> Output:
        """Call `look` with each partition's learner of the stream, and its incident record."""

    @abstractmethod
    def tallies(self, stream: str) -> list[Tally]:
        """Return each partition's counts in the stream's experiment."""

    @abstractmethod
    def alerts(self, limit: int) -> list[Alert]:
        """Return the latest alerts, newest first."""

    @abstractmethod
    def review(self, stream: str, limit: int) -> Review:
        """Return what a review of the stream's judgments finds."""


def start(work: Callable[..., object], name: str, *arguments: Any) -> threading.Thread:
    """Run on a thread that never keeps the process from ending."""
    thread = threading.Thread(target=work, args=arguments, name=f"ulara-{name}", daemon=True)
    thread.start()
    return thread


def _before_fork() -> None:
    """Take every backend's lock, so that the child inherits no state that is half changed."""
    _forking.held = sorted(_open, key=id)
    for backend in _forking.held:
        backend._lock.acquire()


def _after_fork() -> list[FusingBackend]:
    held: list[FusingBackend] = vars(_forking).pop("held", [])
    for backend in held:
        backend._lock.release()
    return held


def _in_child() -> None:
    for backend in _after_fork():
        is_stopped, backend._stops = not backend._stops.empty(), SimpleQueue()
        if is_stopped:
            backend.stop()
        backend.judge = backend.judge and BackgroundJudge(backend.config)
        backend.forked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
