"""Learning in process, with no server."""

import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from ulara.aggregator.backend import Lock, Output, Render, start
from ulara.aggregator.durable import Durable
from ulara.aggregator.learning_queue import (
    BATCH_BYTES,
    MOST_BYTES,
    SHORT_WAIT_SECONDS,
    LearningQueue,
)
from ulara.engine.planner import Plan
from ulara.engine.stream import StreamLearner
from ulara.experiments.verdict import Tally
from ulara.feedback.fitting import Fit
from ulara.feedback.review import Review, review
from ulara.ingest.intake import Admitted
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.errors import SHARE_A_SERVER, InvalidMessageError
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.messages import Alert, Message
from ulara.telemetry.alerts import announced
from ulara.telemetry.sentences import summary

log = logging.getLogger(__name__)


def _log_alert(alert: Alert) -> None:
    log.warning("%s: %s", alert.kind, summary(alert))


class Embedded(Durable):
    """The backend that learns in process. It fits labels and saves outside the lock."""

    age = 0.0

    def __init__(
        self,
        config: Config,
        state: str | os.PathLike[str] | None,
        on_alert: Callable[[Alert], object] | None,
    ) -> None:
        super().__init__(config, state)
        self._queue, self._ready = LearningQueue(self._drain), self._latest_plan
        self._room: dict[str, int] = {}
        """By stream, how many more requests may wait before its plan is due to change."""
        self._on_alert, self._unannounced = on_alert or _log_alert, deque[Alert]()
        self._times = [0.0]
        """When the last messages were admitted. The times never go back, though the clock may."""
        self._fitting, self._is_forked = threading.Lock(), False
        self.register_for_forks()
        self._begin()

    @property
    def lock(self) -> Lock:
        """Asking for it catches up first, so that its holder sees all earlier requests."""
        if self._is_behind:
            self._drain()
        return self._lock

    @property
    def _is_behind(self) -> bool:
        has_joins = self._engine.partition.intake.open_joins
        return bool(
            self._queue.waiting or self._steps.is_unfinished or has_joins or self._is_sweep_due
        )

    def fuse_and_learn(
        self, message: Message, render: Render[Output], *, may_lag: bool = False
    ) -> Output:
        """Fuse, and put off learning until the plan is due to change or the queue is due.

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
        elif queue.is_urgent or queue.bytes >= BATCH_BYTES:
            self._drain(may_wait=queue.bytes >= MOST_BYTES)
        return output

    def _drain(self, *, may_wait: bool = True) -> None:
        """Learn from the waiting requests, unless the state is in use and we may not wait."""
        if not self._steps.is_inside and (may_wait or not self._steps.is_busy):
            self._steps.take(self._catch_up)
            self._follow_up()

    def _catch_up(self) -> None:
        """Learn from the waiting requests and from overdue joins, and erase what is too old."""
        batch, intake = self._queue.take(), self._engine.partition.intake
        if self._saver and self._saver.refusal:
            if batch:
                log.warning("requests that came while closing are not learned from")
            return
        self._learn_batch(batch, is_offered=True)
        if intake.open_joins and (closed := intake.expire(self._advance_time(1))).groups:
            self._learn(closed)
        if self._is_sweep_due:
            self._sweep()
        self._raise(self._engine.take_alerts())

    def _latest_plan(self, stream: str) -> Plan | None:
        if self._queue.waiting:
            self._drain(may_wait=False)
        return self.planner.ready(stream)

    def learn_many(self, messages: Sequence[Message]) -> dict[int, str]:
        """Learn from all the messages as one batch."""

        def step() -> dict[int, str]:
            self._catch_up()
            return self._learn_batch(messages)

        causes = self._steps.take(step)
        self._follow_up()
        return causes

    def catch_up(self, fused: deque[Message], *, may_wait: bool) -> bool:
        """Learn from the whole queue as one batch."""

        def step() -> None:
            self._catch_up()
            self._learn_batch([fused.popleft() for _ in range(len(fused))])

        if not may_wait and self._steps.is_busy:
            return False
        self._steps.take(step)
        self._follow_up()
        return True

    def _learn_batch(
        self, messages: Sequence[Message], *, is_offered: bool = False
    ) -> dict[int, str]:
        if not messages:
            return {}
        admitted = self._admit(*messages)
        self._learn(admitted, is_offered=is_offered)
        # With its plan ready, the next request needs no lock.
        for stream in {message.stream for message in messages}:
            self.planner.plan(stream)
        return dict(admitted.rejections)

    def _follow_up(self) -> None:
        if self._engine.refits.due and not self._fitting.locked():
            with suppress(RuntimeError):  # No thread can start while the process ends.
                start(self._fit, "fit")
        self._announce()

    def learn(self, message: Message) -> list[Alert]:
        """As in `replay`, a fit that falls due ends before the caller's next request."""
        return self._learn_now(message)[0]

    def feedback(self, message: Message) -> FeedbackResult:
        """Learn from feedback, and return its outcome."""
        _, result = self._learn_now(message)
        assert result is not None
        return result

    def _learn_now(self, message: Message) -> tuple[list[Alert], FeedbackResult | None]:
        def step() -> tuple[Admitted, list[Alert], FeedbackResult | None]:
            self._catch_up()
            admitted = self._admit(message)
            return admitted, self._learn(admitted), self._engine.partition.labels.last_result

        admitted, alerts, result = self._steps.take(step)
        if self._engine.refits.due:
            self._steps.shielded(self._fit)
        self._announce()
        if admitted.rejections:
            raise InvalidMessageError(admitted.rejections[0].cause)
        return alerts, result

    def _advance_time(self, messages: int) -> float:
        self._times = [max(self._times[0], time.time())] * messages
        return self._times[0]

    def _admit(self, *messages: Message) -> Admitted:
        if self._saver:
            self._saver.check_open()
        self._advance_time(len(messages))
        return self._engine.partition.intake.admit(messages, self._times)

    def _learn(self, admitted: Admitted, *, is_offered: bool = False) -> list[Alert]:
        """`is_offered` says that the judge saw these requests when they were fused."""
        self._has_changes = True
        alerts = self._raise(self._engine.learn(admitted, self._times, fit_now=False))
        if len(self._room) >= 2 * self.config.max_streams:
            self._room.clear()
            self._queue.sharing.clear()
        came_meanwhile = len(self._queue.waiting)
        for group in admitted.groups:
            self._room[group.stream] = self._engine.left_in_batch(group.stream) - came_meanwhile
        if self.judge and not is_offered:
            for group in admitted.groups:
                self.judge.offer(group.messages, self.learn)
        return alerts

    def _raise(self, alerts: list[Alert]) -> list[Alert]:
        """Queue alerts for the webhook and for `on_alert`, and return those that users see."""
        if alerts:
            self._unposted += alerts if self.webhook else []
            self._engine.alerts.extend(alerts := announced(alerts))
            self._unannounced.extend(alerts)
        return alerts

    def _announce(self) -> None:
        """Call `on_alert` outside any step, since it may well set a control."""
        while self._unannounced:
            try:
                alert = self._unannounced.popleft()
            except IndexError:
                return
            try:
                self._on_alert(alert)
            except Exception:
                log.exception("on_alert raised an error")

    def _fit(self) -> None:
        def due() -> list[str]:
            streams, self._engine.refits.due = sorted(self._engine.refits.due), set()
            return streams

        def fitting(stream: str) -> Callable[[], Fit] | None:
            return self._engine.fitting(stream) if self._engine.unfitted(stream) else None

        def take(stream: str, fit: Fit) -> None:
            self._engine.take_fit(stream, fit)
            self._has_changes = True

        with self._fitting:
            for stream in self._steps.take(due):
                if work := self._steps.take(fitting, stream):
                    self._steps.take(take, stream, work())

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """A control is saved before it takes effect, so that no crash can undo it."""

        def step() -> None:
            self._catch_up()
            overrides = self.planner.amended(stream, change, time.time_ns())
            if self._saver:
                self._saver.check_open()
                self._has_changes = True
                # The plans at hand were made without the control, so they are not kept.
                self._saver.write(replace(self._engine.snapshot(), overrides=overrides, plans={}))
            self._engine.follow(overrides)
            self._raise(self._engine.take_alerts())

        self._steps.take(step)
        self._follow_up()
        if self._is_forked:
            log.warning("the control holds in this process only. %s", SHARE_A_SERVER)

    def streams(self) -> set[str]:
        """Return the streams that have requests, labels or preferences."""
        learned = self._engine.partition.learner.streams
        return {*learned, *self.planner.fits, *self.planner.preferences}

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

    def forked(self) -> None:
        """The child learns for itself, unless there is a state file."""
        self._fitting, self._is_forked = threading.Lock(), True
        self._queue.forked()
        self._unannounced.clear()
        super().forked()
