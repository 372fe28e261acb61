"""Threads for calls of rankers, any of which may hang for ever.

A `ThreadPoolExecutor` will not do: hung calls fill it, and the process waits for them at exit.
"""

import contextvars
import os
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

from ulara.aggregator.backend import start

MOST_OVERDUE = 16
_IDLE_SECONDS = 30
_SHORTEST_REST = 1.0

_Job = tuple["Future[Any]", Callable[[], Any]]


class HungError(TimeoutError):
    """So many of the ranker's calls are overdue that it was not called again."""


@dataclass
class _Overdue:
    """A ranker's calls that are past their deadline, since it last answered in time."""

    since: float = field(default_factory=time.monotonic)
    calls: "set[Future[Any]]" = field(default_factory=set)
    next_try: float = 0.0


class Caller:
    """Gives each call an idle thread or a new one, so that no call waits for another."""

    def __init__(self) -> None:
        self._begin()

    def _begin(self) -> None:
        self._idle: list[SimpleQueue[_Job]] = []
        self._overdue: dict[str, _Overdue] = {}
        self._pid = os.getpid()

    def submit(self, ranker: str, call: Callable[[], Any]) -> "Future[Any]":
        """Start a call. A hung ranker is only tried now and then, ever less often."""
        if self._pid != os.getpid():
            self._begin()
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        overdue, now = self._overdue.get(ranker), time.monotonic()
        if overdue and len(overdue.calls) >= MOST_OVERDUE:
            if now < overdue.next_try:
                future.set_exception(HungError("its earlier calls have not returned"))
                return future
            overdue.next_try = now + max(_SHORTEST_REST, (now - overdue.since) / 8)
        try:
            inbox = self._idle.pop()
        except IndexError:
            start(self._work, "ranker", inbox := SimpleQueue())
        context = contextvars.copy_context()
        inbox.put((future, lambda: context.run(call)))
        return future

    def note(self, ranker: str, future: "Future[Any]") -> None:
        """At a call's deadline, count it as overdue, or clear the ranker's count if it answered."""
        if not future.done():
            overdue = self._overdue.setdefault(ranker, _Overdue())
            overdue.calls.add(future)
            future.add_done_callback(overdue.calls.discard)
        elif future.exception() is None:
            self._overdue.pop(ranker, None)

    def _work(self, inbox: SimpleQueue[_Job]) -> None:
        while True:
            try:
                self._run(inbox, *inbox.get(timeout=_IDLE_SECONDS))
            except Empty:
                # If the inbox is no longer listed, a job is on its way to it.
                with suppress(ValueError):
                    self._idle.remove(inbox)
                    return

    def _run(
        self, inbox: SimpleQueue[_Job], future: "Future[Any]", call: Callable[[], Any]
    ) -> None:
        settle: Callable[[Any], None]
        try:
            settle, outcome = future.set_result, call()
        except BaseException as error:
            settle, outcome = future.set_exception, error
        self._idle.append(inbox)
        settle(outcome)
