"""Changing an engine in steps that are either whole or undone.

Python runs a signal's handler on the main thread, between any two instructions. The handler may
raise, as Ctrl-C does, or call `close`. So where state is saved, the main thread has another thread
take each step, and only waits for it.
"""

import os
import threading
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue
from typing import Any, TypeVar

from ulara.aggregator.backend import start
from ulara.schemas.errors import StateError, UlaraError

_Result = TypeVar("_Result")
_Job = tuple[Callable[[], Any], SimpleQueue[Any]]


class Steps:
    """Guards an engine, and notices a step that did not end.

    Args:
        repair: Makes the engine whole again. It is called before the next step.
        is_shielded: Whether to keep steps off the main thread, which costs two thread switches.
    """

    def __init__(self, repair: Callable[[], None], *, is_shielded: bool) -> None:
        self.lock = threading.RLock()
        """Readers take it too. It is re-entrant, so that no signal handler waits for itself."""
        self.is_unfinished = False
        self._repair, self._is_shielded = repair, is_shielded
        if is_shielded:
            _helper(os.getpid())

    @property
    def _is_held_here(self) -> bool:
        # `threading.Condition` asks a lock in the same way.
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    @property
    def is_inside(self) -> bool:
        """Whether the caller is a signal handler that has interrupted a step."""
        return self.is_unfinished and self._is_held_here

    @property
    def is_busy(self) -> bool:
        """Whether another thread has the lock just now."""
        if self._is_held_here:
            return False
        try:
            if is_free := self.lock.acquire(blocking=False):
                self.lock.release()
        except BaseException:
            if self._is_held_here:
                self.lock.release()
            raise
        return not is_free

    def take(self, step: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call `step` under the lock. It may raise a `UlaraError` only while the state is whole."""
        if self.is_inside:
            raise StateError("a signal handler cannot change an Aggregator that it has interrupted")

        def whole() -> _Result:
            with self.lock:
                if self.is_unfinished:
                    self._repair()
                self.is_unfinished = True
                try:
                    result = step(*arguments)
                except UlaraError:
                    self.is_unfinished = False
                    raise
                self.is_unfinished = False
                return result

        return self.shielded(whole)

    def shielded(self, work: Callable[[], _Result]) -> _Result:
        """Do work that goes on to its end, even if a signal's handler stops our wait for it."""
        is_exposed = self._is_shielded and threading.current_thread() is threading.main_thread()
        if not is_exposed or self._is_held_here:
            return work()
        # These queues are written in C, so an exception cannot leave one of them locked.
        reply: SimpleQueue[tuple[_Result, BaseException | None]] = SimpleQueue()
        _helper(os.getpid()).put((work, reply))
        result, error = reply.get()
        if error:
            raise error
        return result


@cache
def _helper(_process: int) -> SimpleQueue[_Job]:
    """Return the queue of the thread that works for this process's main thread."""
    jobs: SimpleQueue[_Job] = SimpleQueue()
    start(_serve, "steps", jobs)
    return jobs


def _serve(jobs: SimpleQueue[_Job]) -> None:
    while True:
        _do(*jobs.get())


def _do(work: Callable[[], Any], reply: SimpleQueue[Any]) -> None:
    try:
        reply.put((work(), None))
    except BaseException as error:
        reply.put((None, error))
