"""Learning in process, with no server."""

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from ulara.aggregator.backend import Backend, Output, Render, start
from ulara.engine.local import LocalEngine
from ulara.engine.stream import StreamLearner
from ulara.feedback.review import Suspect, suspects
from ulara.ingest.intake import Admitted
from ulara.schemas.config import Config
from ulara.schemas.controls import Control
from ulara.schemas.errors import InvalidMessageError, StateError, UlaraError
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.messages import Alert, Message
from ulara.state.format import serialise_in_pieces

if TYPE_CHECKING:
    from ulara.stores.state_file import StateFile

_SAVE_SECONDS = 1.0
_REST_AFTER_SAVE = 50
"""Times as long as the save took, so that a large state is saved less often."""

log = logging.getLogger(__name__)


def _log_alert(alert: Alert) -> None:
    log.warning("%s: ranker %r of stream %r", alert.kind, alert.ranker, alert.stream)


def _raise_if_rejected(admitted: Admitted) -> None:
    """Call it last: other requests' joins may have closed, and set off alerts."""
    if admitted.rejections:
        raise InvalidMessageError(admitted.rejections[0].cause)


class Embedded(Backend):
    """Fitting labels, encoding the state and writing it all happen outside the lock."""

    age = 0.0

    def __init__(
        self,
        config: Config,
        state: str | os.PathLike[str] | None,
        on_alert: Callable[[Alert], object] | None,
    ) -> None:
        self._file: StateFile | None = None
        self._engine = LocalEngine(config) if state is None else self._load(config, state)
        super().__init__(config, self._engine.planner, threading.Lock())
        self._on_alert = on_alert or _log_alert
        self._changes = self._saved_changes = 0
        self._times = [0.0]
        """Of the messages last admitted. They never go back, though the clock may."""
        self._refusal = ""
        """Why nothing more may change, if a change could no longer be saved."""
        self._saving, self._fitting = threading.Lock(), threading.Lock()
        self.opened()
        if self._file:
            atexit.register(self.close)
            start(self._keep_saved, "state")

    def _load(self, config: Config, state: str | os.PathLike[str]) -> LocalEngine:
        from ulara.stores.state_file import StateFile

        file = self._file = StateFile(state)
        try:
            engine = LocalEngine(config, file.read(), str(file.path))
        except BaseException:
            file.release()
            raise
        return engine

    def fuse_and_learn(self, message: Message, render: Render[Output]) -> Output:
        """A search must not wait for a fit, so one that falls due runs in the background."""
        with self.lock:
            admitted = self._admit(message)
            plan, groups = self.planner.plan(message.stream), admitted.groups
            own = [one for each in groups for one in each.singly() if one.messages[0] is message]
            output = render(own[0].requests, message, plan) if own else None
            alerts = self._learn(admitted)
        self._follow_up(alerts)
        _raise_if_rejected(admitted)
        return self.fuse(message, render) if output is None else output

    def catch_up(self, fused: deque[Message], *, may_wait: bool) -> bool:
        """Learn from all of them at once."""
        if not self.lock.acquire(may_wait):
            return False
        try:
            messages = [fused.popleft() for _ in range(len(fused))]
            alerts = self._learn(self._admit(*messages)) if messages else []
            # With its plan ready, the next request needs no lock.
            for stream in {message.stream for message in messages}:
                self.planner.plan(stream)
        finally:
            self.lock.release()
        self._follow_up(alerts)
        return True

    def _follow_up(self, alerts: list[Alert]) -> None:
        if self._engine.refits.due and not self._fitting.locked():
            start(self._fit, "fit")
        self._announce(alerts)

    def learn(self, message: Message) -> list[Alert]:
        """As in `replay`, a fit that falls due ends before the caller's next request."""
        return self._learn_now(message)[0]

    def feedback(self, message: Message) -> FeedbackResult:
        """The outcome is known at once."""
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
        self._note_change()
        self._times = [max(self._times[0], time.time())] * len(messages)
        return self._engine.partition.intake.admit(messages, self._times)

    def _learn(self, admitted: Admitted) -> list[Alert]:
        alerts = self._engine.learn(admitted, self._times, fit_now=False)
        self._engine.alerts.extend(alerts)
        return alerts

    def _announce(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            try:
                self._on_alert(alert)
            except Exception:
                log.exception("on_alert raised an error")

    def _fit(self) -> None:
        with self._fitting:
            with self.lock:
                streams, self._engine.refits.due = sorted(self._engine.refits.due), set()
            for stream in streams:
                with self.lock:
                    if not self._engine.unfitted(stream):
                        continue
                    fitting = self._engine.fitting(stream)
                fit = fitting()
                with self.lock:
                    self._engine.take_fit(stream, fit)
                    self._changes += 1

    def amend(self, stream: str, change: Callable[[Control], Control]) -> None:
        """A control is saved at once, so that no crash can undo it."""
        with self.lock:
            overrides = self.planner.amended(stream, change, time.time_ns())
            self._note_change()
            self._engine.follow(overrides)
        self._save()

    def streams(self) -> set[str]:
        """Those with requests or labels."""
        return {*self._engine.partition.learner.streams, *self.planner.fits}

    def inspect(
        self, stream: str, look: Callable[[Sequence[StreamLearner], bytes | None], Output]
    ) -> Output:
        """This process is the only partition."""
        with self.lock:
            learner = self._engine.partition.learner.streams.get(stream)
            return look([learner] if learner else [], self._engine.incidents.get(stream))

    def alerts(self, limit: int) -> list[Alert]:
        """They are saved with the state."""
        with self.lock:
            return list(islice(reversed(self._engine.alerts), limit))

    def review(self, stream: str, limit: int) -> list[Suspect]:
        """Against the fit that is in force."""
        with self.lock:
            examples = self._engine.partition.labels.training_set.examples(stream)
            fit = self.planner.fits.get(stream)
        return suspects(stream, examples, fit, limit) if fit and fit.rankers else []

    def counts(self) -> dict[str, int]:
        """By outcome, such as `requests` or `unmatched_feedback`."""
        with self.lock:
            return dict(self._engine.partition.intake.counts)

    def close(self) -> None:
        """Save for the last time, and let the file go."""
        atexit.unregister(self.close)
        if file := self._file:
            with self.lock:
                self._refusal = f"the Aggregator is closed, and no longer saves to {file.path}"
            self.stop()
            self._save(is_last=True)

    def forked(self) -> None:
        """The file stays the parent's."""
        self._saving, self._fitting = threading.Lock(), threading.Lock()
        if file := self._file:
            file.release()
            self._file = None
            self._refusal = (
                f"{file.path} belongs to the process that forked this one, so what is learned here "
                "would be lost. Make the Aggregator after the fork, or use Kafka and Redis"
            )

    def _note_change(self) -> None:
        if self._refusal:
            raise StateError(self._refusal)
        self._changes += 1

    def _save(self, *, is_last: bool = False) -> None:
        with self._saving:
            if not (file := self._file):
                return
            try:
                if self._changes != self._saved_changes:
                    with self.lock:
                        changes, snapshot = self._changes, self._engine.snapshot()
                    file.write(serialise_in_pieces(snapshot))
                    self._saved_changes = changes
            finally:
                if is_last:
                    self._file = None
                    file.release()

    def _keep_saved(self) -> None:
        """Save now and then, and close if the `Aggregator` was dropped without that."""
        pause, trouble = _SAVE_SECONDS, ""
        while self._file:
            is_dropped = self.is_stopped_within(pause)
            if self._refusal:
                return
            started = time.thread_time()
            try:
                (self.close if is_dropped else self._save)()
                trouble = ""
            except (UlaraError, OSError) as error:
                if trouble != (trouble := str(error)):
                    log.error("the state is not saved: %s", error)
            pause = max(_SAVE_SECONDS, _REST_AFTER_SAVE * (time.thread_time() - started))
