"""Learning in process, with no server."""

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ulara.aggregator.backend import Backend, Output, Render, start
from ulara.aggregator.learning_queue import (
    BATCH_BYTES,
    MOST_BYTES,
    SHORT_WAIT_SECONDS,
    CaughtUpLock,
    LearningQueue,
)
from ulara.engine.local import LocalEngine
from ulara.engine.planner import Plan
from ulara.engine.stream import StreamLearner
from ulara.experiments.verdict import Tally
from ulara.feedback.review import Review, review
from ulara.ingest.intake import Admitted
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.errors import SHARE_A_SERVER, InvalidMessageError, StateError
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.messages import Alert, Message

if TYPE_CHECKING:
    from ulara.aggregator.saving import Saver

log = logging.getLogger(__name__)


def _now() -> float:
    return time.time()


def _log_alert(alert: Alert) -> None:
    log.warning("%s: ranker %r of stream %r", alert.kind, alert.ranker, alert.stream)


def _raise_if_rejected(admitted: Admitted) -> None:
    """Raise for a rejected message. Announce alerts first, or those of other requests are lost."""
    if admitted.rejections:
        raise InvalidMessageError(admitted.rejections[0].cause)


class Embedded(Backend):
    """The backend that learns in process. It fits labels and saves outside the lock."""

    age = 0.0

    def __init__(
        self,
        config: Config,
        state: str | os.PathLike[str] | None,
        on_alert: Callable[[Alert], object] | None,
    ) -> None:
        lock = self._engine_lock = threading.Lock()
        self._saver: Saver | None = None
        if state is None:
            self._engine = LocalEngine(config)
        else:
            from ulara.aggregator.saving import opened

            self._engine, self._saver = opened(config, state, lock)
        caught_up: Any = CaughtUpLock(lock, self._drain)
        super().__init__(config, self._engine.planner, caught_up)
        self._queue, self._ready = LearningQueue(self._drain), self._latest_plan
        self._room: dict[str, int] = {}
        """By stream, how many more requests may wait before its plan is due to change."""
        self._engine.partition.learner.now = _now
        self._on_alert = on_alert or _log_alert
        self._times = [0.0]
        """When the last messages were admitted. The times never go back, though the clock may."""
        self._fitting, self._is_forked = threading.Lock(), False
        self.register_for_forks()
        if self._saver:
            atexit.register(self.close)
            start(self._keep_saved, "state", self._saver)

    def fuse_and_learn(
        self, message: Message, render: Render[Output], *, may_lag: bool = False
    ) -> Output:
        """Fuse, and put off learning until the plan is due to change or the batch is large.

        So results are those of learning singly, whenever the queue happens to be emptied, except
        that an alert takes effect only then. A fit that falls due runs in the background.
        """
        if self._saver:
            self._saver.check_open()
        queue, room = self._queue, self._room
        if may_lag:
            # The timer alone then keeps the weights fresh.
            queue.wait_seconds = SHORT_WAIT_SECONDS
        output = self.fuse(message, render, queue.add)
        if self.judge:
            self.judge.offer([message], self.learn)
        room[message.stream] = left = room.get(message.stream, 1) - 1
        if left <= 0 and not may_lag:
            self._drain()
        elif queue.bytes >= BATCH_BYTES:
            self._drain(may_wait=queue.bytes >= MOST_BYTES)
        return output

    def _drain(self, *, may_wait: bool = True) -> None:
        """Learn from the waiting requests, unless the state is in use and we may not wait."""
        if not self._engine_lock.acquire(may_wait):
            return
        try:
            alerts, _ = self._learn_batch(batch := self._queue.take(), is_offered=True)
        except StateError as error:
            log.warning("requests that came while closing are not learned from: %s", error)
            return
        finally:
            self._engine_lock.release()
        if batch:
            self._follow_up(alerts)

    def _latest_plan(self, stream: str) -> Plan | None:
        if self._queue.waiting:
            self._drain(may_wait=False)
        return self.planner.ready(stream)

    def learn_many(self, messages: Sequence[Message]) -> dict[int, str]:
        """Learn from all the messages as one batch."""
        with self.lock:
            alerts, causes = self._learn_batch(messages)
        self._follow_up(alerts)
        return causes

    def catch_up(self, fused: deque[Message], *, may_wait: bool) -> bool:
        """Learn from the whole queue as one batch."""
        self._drain(may_wait=may_wait)
        if not self.lock.acquire(may_wait):
            return False
        try:
            alerts, _ = self._learn_batch([fused.popleft() for _ in range(len(fused))])
        finally:
            self.lock.release()
        self._follow_up(alerts)
        return True

    def _learn_batch(
        self, messages: Sequence[Message], *, is_offered: bool = False
    ) -> tuple[list[Alert], dict[int, str]]:
        if not messages:
            return [], {}
        admitted = self._admit(*messages)
        alerts = self._learn(admitted, is_offered=is_offered)
        # With its plan ready, the next request needs no lock.
        for stream in {message.stream for message in messages}:
            self.planner.plan(stream)
        return alerts, dict(admitted.rejections)

    def _follow_up(self, alerts: list[Alert]) -> None:
        if self._engine.refits.due and not self._fitting.locked():
            start(self._fit, "fit")
        self._announce(alerts)

    def learn(self, message: Message) -> list[Alert]:
        """As in `replay`, a fit that falls due ends before the caller's next request."""
        return self._learn_now(message)[0]

    def feedback(self, message: Message) -> FeedbackResult:
        """Learn from feedback, and return its outcome."""
        _, result = self._learn_now(message)
        assert result is not None
        return result

    def _learn_now(self, message: Message) -> tuple[list[Alert], FeedbackResult | None]:
        with self.lock:
            admitted = self._admit(message)
            alerts, result = self._learn(admitted), self._engine.partition.labels.last_result
        if self._engine.refits.due:
            self._fit()
        self._announce(alerts)
        _raise_if_rejected(admitted)
        return alerts, result

    def _admit(self, *messages: Message) -> Admitted:
        if self._saver:
            self._saver.check_open()
            self._saver.note_change()
        self._times = [max(self._times[0], time.time())] * len(messages)
        return self._engine.partition.intake.admit(messages, self._times)

    def _learn(self, admitted: Admitted, *, is_offered: bool = False) -> list[Alert]:
        """`is_offered` says that the judge saw these requests when they were fused."""
        alerts = self._engine.learn(admitted, self._times, fit_now=False)
        self._engine.alerts.extend(alerts)
        if len(self._room) >= 2 * self.config.max_streams:
            self._room.clear()
        came_meanwhile = len(self._queue.waiting)
        for group in admitted.groups:
            self._room[group.stream] = self._engine.left_in_batch(group.stream) - came_meanwhile
        if self.judge and not is_offered:
            for group in admitted.groups:
                self.judge.offer(group.messages, self.learn)
        return alerts

    def _announce(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            try:
                self._on_alert(alert)
            except Exception:
                log.exception("on_alert raised an error")

    def _fit(self) -> None:
        with self._fitting:
            with self._engine_lock:
                streams, self._engine.refits.due = sorted(self._engine.refits.due), set()
            for stream in streams:
                with self._engine_lock:
                    if not self._engine.unfitted(stream):
                        continue
                    fitting = self._engine.fitting(stream)
                fit = fitting()
                with self._engine_lock:
                    self._engine.take_fit(stream, fit)
                    if self._saver:
                        self._saver.note_change()

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """A control is saved before it takes effect, so that no crash can undo it."""
        if not (saver := self._saver):
            with self.lock:
                self._engine.follow(self.planner.amended(stream, change, time.time_ns()))
            if self._is_forked:
                log.warning("the control holds in this process only. %s", SHARE_A_SERVER)
            return
        # Catching up may call `on_alert`, which may set a control, so it precedes `Saver.turn`.
        self._drain()
        with saver.turn:
            with self._engine_lock:
                saver.check_open()
                overrides = self.planner.amended(stream, change, time.time_ns())
                # The plans at hand were made without the control, so they are not kept.
                snapshot = replace(self._engine.snapshot(), overrides=overrides, plans={})
            saver.write(snapshot)
            with self._engine_lock:
                self._engine.follow(overrides)
                saver.note_change()

    def streams(self) -> set[str]:
        """Return the streams that have requests or labels."""
        return {*self._engine.partition.learner.streams, *self.planner.fits}

    def inspect(
        self, stream: str, look: Callable[[Sequence[StreamLearner], bytes | None], Output]
    ) -> Output:
        """Call `look` with this process's learner of the stream, which is the only one."""
        with self.lock:
            learner = self._engine.partition.learner.streams.get(stream)
            return look([learner] if learner else [], self._engine.incidents.get(stream))

    def tallies(self, stream: str) -> list[Tally]:
        """Return this process's counts, since it is the only partition."""
        with self.lock:
            tally = self._engine.partition.visits.tallies.get(stream)
        return [tally] if tally else []

    def alerts(self, limit: int) -> list[Alert]:
        """Return the latest alerts, which are saved with the state."""
        with self.lock:
            return list(islice(reversed(self._engine.alerts), limit))

    def review(self, stream: str, limit: int) -> Review:
        """Check the judgments against the fit that is in force."""
        with self.lock:
            examples = self._engine.partition.labels.training_set.examples(stream)
            fit = self.planner.fits.get(stream)
        return review(stream, examples, fit, limit)

    def counts(self) -> dict[str, int]:
        """Count the messages by outcome, such as `requests` or `unmatched_feedback`."""
        with self.lock:
            return dict(self._engine.partition.intake.counts)

    @property
    def saving_error(self) -> str | None:
        """Why the last save failed, if it did."""
        return self._saver.error if self._saver else None

    def close(self) -> None:
        """Save for the last time, and let the file go."""
        atexit.unregister(self.close)
        try:
            self._drain()
            if self._saver:
                self._saver.close()
        finally:
            self.stop()

    def forked(self) -> None:
        """The child learns for itself, unless there is a state file, which stays the parent's."""
        self._fitting, self._is_forked = threading.Lock(), True
        self._queue.forked()
        if self._saver:
            self._saver.forked()

    def _keep_saved(self, saver: "Saver") -> None:
        """Save now and then, and close if the `Aggregator` was dropped without being closed."""
        saver.keep_saved(self.is_stopped_within)
        with suppress(StateError):  # The saver has logged it.
            self.close()
