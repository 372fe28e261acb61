"""The thread that repeats a round of probes."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self

from ulara.aggregator.backend import FusingBackend, start
from ulara.schemas.errors import StateError, UlaraError
from ulara.schemas.messages import Alert

Round = Callable[[], Iterator[Callable[[], list[Alert]]]]
"""Asks the rankers one query at a time, and yields a function that hands their answers on."""

_running: "set[Watch]" = set()

log = logging.getLogger(__name__)


class Watch:
    """Probes that repeat until `stop`, the end of a `with` block, or their aggregator's `close`."""

    def __init__(self, backend: FusingBackend, probes: Round, every: float) -> None:
        self._backend, self._probes, self._every = backend, probes, every
        self.rounds = 0
        """How many rounds have been completed."""
        _running.add(self)
        self._start(None)

    def _start(self, counts_at_fork: dict[str, int] | None) -> None:
        self._wakes: SimpleQueue[None] = SimpleQueue()
        start(self._run, "watch", counts_at_fork)

    @property
    def is_running(self) -> bool:
        """Whether it will go on probing."""
        return self in _running

    def stop(self) -> None:
        """Ask no more. It neither waits nor locks, so a signal handler may call it."""
        _running.discard(self)
        self._wakes.put(None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _run(self, counts_at_fork: dict[str, int] | None) -> None:
        # A child that serves no searches, such as a pool's worker, must not use its parent's
        # connections to the rankers.
        while self.is_running and self._backend.counts() == counts_at_fork:
            self._rest()
        while self.is_running:
            try:
                self._round()
            except StateError:
                self.stop()  # The state file closes by itself when the process exits.
            except Exception as error:
                if self.is_running:
                    cause = error if isinstance(error, UlaraError) else type(error).__name__
                    log.warning("a round of probes failed, and will be tried again: %s", cause)
            self._rest()

    def _round(self) -> None:
        for probe in self._probes():
            if self.is_running:
                probe()
            if not self.is_running:
                return
        self.rounds += 1

    def _rest(self) -> None:
        with suppress(Empty):
            self._wakes.get(timeout=self._every)


def stop_watches(backend: FusingBackend) -> None:
    """Stop all the watches that hand their probes to this backend."""
    for watch in _running.copy():
        if watch._backend is backend:
            watch.stop()


def _in_child() -> None:
    for watch in _running.copy():
        watch._start(watch._backend.counts())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)
