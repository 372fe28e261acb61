"""An embedded engine's life: opening, repairing, saving, erasing, posting alerts and closing."""

import atexit
import logging
import os
import time
from abc import abstractmethod
from contextlib import suppress
from functools import partial
from math import inf
from typing import TYPE_CHECKING
from weakref import WeakSet

from ulara.aggregator.backend import Backend, start
from ulara.aggregator.steps import Steps
from ulara.engine.local import LocalEngine
from ulara.schemas.config import Config
from ulara.schemas.erased import OUTSIDE, Erased
from ulara.schemas.errors import StateError
from ulara.schemas.messages import Alert
from ulara.state.erasure import Forgotten, Unwanted, erased_alert, oldest_kept, sweep_seconds
from ulara.telemetry.exit_hooks import run_at_exit
from ulara.telemetry.webhook import Webhook

if TYPE_CHECKING:
    from ulara.aggregator.saving import Saver

_SAVE_SECONDS = 1.0
_REST_AFTER_SAVE = 4
"""The pause is at least this many times the last save's CPU time, so that requests still run."""

_kept: "WeakSet[Durable]" = WeakSet()
log = logging.getLogger(__name__)


def _now() -> float:
    return time.time()


class Durable(Backend):
    """A backend that holds an engine, and changes it only in `_steps`."""

    def __init__(self, config: Config, state: str | os.PathLike[str] | None) -> None:
        self._saver: Saver | None = None
        if state is None:
            engine = LocalEngine(config)
        else:
            from ulara.aggregator import saving

            self._saver = saving.Saver(state)
            try:
                engine = self._saver.engine(config)
            except BaseException:
                self._saver.release()
                raise
        self._steps = Steps(self._repair, is_shielded=state is not None)
        super().__init__(config, engine.planner, self._steps.lock)
        self.webhook: Webhook | None = None
        self._has_changes = False
        self._take(engine)

    def _take(self, engine: LocalEngine) -> None:
        engine.partition.learner.now = _now
        self._engine, self.planner = engine, engine.planner
        self._swept_at, self._has_erased = -inf, engine.was_erased
        self._has_changes |= engine.was_erased
        self._unposted: list[Alert] = []
        """The webhook gets an alert after the save, so that no crash forgets an open incident."""

    def _begin(self) -> None:
        """Start the work in the background. Call it once the backend is whole."""
        if self.config.webhook:
            self.webhook = Webhook(self.config, self._open_incidents)
            self.webhook.add(self._engine.unposted, is_late=True)
        if self._saver or self.webhook:
            _kept.add(self)
            atexit.register(self.close)
            start(self._keep_saved, "state")

    @abstractmethod
    def _catch_up(self) -> None:
        """Bring the engine up to the present. Most steps begin with it."""

    @abstractmethod
    def _announce(self) -> None:
        """Tell the caller of new alerts, outside any step."""

    def _repair(self) -> None:
        """Replace an engine that a step has left half changed.

        With a file, the last snapshot takes its place. Without one, it is rebuilt from its own
        state, which sets aside what no longer fits together.
        """
        log.warning("learning was interrupted, so the latest requests may not count")
        if self._saver:
            self._take(self._saver.engine(self.config))
            return
        try:
            engine = LocalEngine(self.config, self._engine.save(), "the state in memory")
        except Exception:
            log.exception("the state in memory is damaged, and learning starts afresh")
            engine = LocalEngine(self.config)
            engine.follow(self.planner.overrides)
        self._take(engine)

    def _open_incidents(self) -> list[Alert]:
        with self._lock:
            return self._engine.open_incidents()

    @property
    def _is_sweep_due(self) -> bool:
        return abs(time.time() - self._swept_at) >= sweep_seconds(self.config)

    def _sweep(self) -> None:
        """Erase the texts whose retention time is up."""
        self._swept_at = time.time()
        self._erase(Unwanted(self.config, oldest_kept(self.config, self._swept_at)))

    def _erase(self, is_unwanted: Unwanted) -> int:
        erased = partial(erased_alert, is_unwanted=is_unwanted)
        self._unposted = list(map(erased, self._unposted))
        if self.webhook:
            self.webhook.rewrite(erased)
        copies = self._engine.erase(is_unwanted)
        if copies or (self._saver and self._saver.file.is_updated):
            self._has_changes = self._has_erased = True
        return copies

    def forget(self, forgotten: Forgotten) -> Erased:
        """The texts have left the file on return."""

        def step() -> int:
            if self._saver:
                self._saver.check_open()
            self._catch_up()
            # Even if nothing is erased now, the file may hold what an earlier release evicted.
            self._has_changes = self._has_erased = True
            return self._erase(Unwanted(self.config, forgotten=[forgotten]))

        self.forget_in_judge(forgotten)
        copies = self._steps.take(step)
        self.save()
        return Erased(copies, OUTSIDE)

    def export(self) -> bytes:
        """Return all the state, as it is between two steps."""

        def step() -> bytes:
            self._catch_up()
            return self._engine.save()

        return self._steps.take(step)

    @property
    def saving_error(self) -> str | None:
        """Why the last save failed, if it did."""
        return self._saver.error if self._saver else None

    def save(self, *, is_last: bool = False) -> None:
        """Bring the file up to date, if there is one, and then give the webhook the new alerts."""

        def step_and_write() -> None:
            alerts = self._steps.take(self._snapshot, is_last)
            try:
                if self._saver:
                    self._saver.write()
            finally:
                if self.webhook:
                    self.webhook.add(alerts)
                if self._saver and is_last:
                    self._saver.release()

        if not self._steps.is_inside:
            self._steps.shielded(step_and_write)
            self._announce()

    def _snapshot(self, is_last: bool) -> list[Alert]:
        """Give the saver what it is to write outside the lock, and return the alerts in that."""
        self._catch_up()
        alerts, self._unposted = self._unposted, []
        if not (saver := self._saver) or saver.refusal:
            return alerts
        if self.webhook and (unposted := self.webhook.waiting + alerts) != self._engine.unposted:
            self._engine.unposted, self._has_changes = unposted, True
        if self._has_changes:
            saver.latest = self._engine.snapshot()
            if self._has_erased:
                saver.must_start_over = True
            self._has_changes = self._has_erased = False
        if is_last:
            saver.refusal = f"the Aggregator is closed, and no longer saves to {saver.file.path}"
        return alerts

    def flush(self) -> None:
        """Save, and give the webhook a moment to take the last alerts."""
        with suppress(StateError):  # The saver has logged it.
            self.save()
        if self.webhook:
            self.webhook.flush()

    def close(self) -> None:
        """Save for the last time, and let the file go."""
        try:
            if self.webhook:
                self.flush()
                self.webhook.close()
            self.save(is_last=True)
        finally:
            self.stop()
        atexit.unregister(self.close)

    def forked(self) -> None:
        """A state file stays the parent's, and so do the alerts that have been raised."""
        self.webhook, self._unposted = None, []
        if self._saver:
            self._saver.forked()
        else:
            self._begin()

    def _keep_saved(self) -> None:
        """Save every second, and close if the `Aggregator` was dropped without being closed."""
        pause = _SAVE_SECONDS
        while not self.is_stopped_within(pause):
            started, worked = time.monotonic(), time.thread_time()
            try:
                with suppress(StateError):  # The saver has logged it, and the next round retries.
                    self.save()
            except Exception:
                log.exception("the state is not saved this time")
            rest = _REST_AFTER_SAVE * (time.thread_time() - worked)
            pause = max(_SAVE_SECONDS - (time.monotonic() - started), rest)
        with suppress(StateError):
            self.close()
        atexit.unregister(self.close)


def _flush_all() -> None:
    """Other threads may go on learning, so the aggregators stay open."""
    for backend in list(_kept):
        backend.flush()
        if backend.webhook:
            backend.flush()  # This saves that the webhook has taken its alerts.


run_at_exit(_flush_all)
