"""Calling several rankers at once, under a deadline."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Annotated, Any, NamedTuple, TypeVar

from msgspec import Meta
from msgspec.structs import replace

from ulara.aggregator.calling import Caller, HungError
from ulara.aggregator.checks import argument
from ulara.schemas.containers import drained
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Fused, Name, Ranking

Rankers = Mapping[str, Callable[..., Any]]

_Output = TypeVar("_Output")
_Seconds = Annotated[float, Meta(gt=0, le=3600)]
_SECONDS_BETWEEN_WARNINGS = 10
_READING_OPTIONS = ("stream", "fields")

log = logging.getLogger(__name__)


class Answer(NamedTuple):
    """What a ranker returned or raised, and how long that took if it was called."""

    results: Any
    latency_ms: float | None = None


class Gatherer:
    """Whatever a ranker does, the outcome is an `Answer`. A late one's is a `TimeoutError`."""

    def __init__(self, doing: str = "fusing") -> None:
        """`doing` begins the warning that a ranker has failed."""
        self._caller, self._doing = Caller(), doing
        self._warned: dict[str, float] = {}

    def ask(
        self, rankers: Rankers, arguments: tuple[Any, ...], deadline: float
    ) -> dict[str, Answer]:
        """Call each ranker on a thread."""
        started = time.monotonic()
        calls = {
            name: self._caller.submit(name, partial(_call, ranker, arguments, started))
            for name, ranker in rankers.items()
        }
        wait(calls.values(), started + deadline - time.monotonic())
        for name, call in calls.items():
            self._caller.note(name, call)
        return {name: _outcome(call, started) for name, call in calls.items()}

    async def ask_async(
        self, rankers: Rankers, arguments: tuple[Any, ...], deadline: float | None
    ) -> dict[str, Answer]:
        """Run coroutines on the loop, and other functions on threads. Late ones are cancelled."""
        started = time.monotonic()
        tasks = {
            name: asyncio.create_task(self._call_async(name, ranker, arguments, started))
            for name, ranker in rankers.items()
        }
        try:
            if tasks:
                await asyncio.wait(tasks.values(), timeout=deadline)
            return {name: _outcome(task, started) for name, task in tasks.items()}
        finally:
            for task in tasks.values():
                task.cancel()

    async def _call_async(
        self, name: str, ranker: Callable[..., Any], arguments: tuple[Any, ...], started: float
    ) -> Answer:
        try:
            if inspect.iscoroutinefunction(ranker):
                results = ranker(*arguments)
            else:
                call = self._caller.submit(name, partial(_call, ranker, arguments, started))
                try:
                    results, _ = await asyncio.wrap_future(call)
                finally:
                    self._caller.note(name, call)
            if inspect.isawaitable(results):
                results = drained(await results)
            return _answer(results, started)
        except Exception as error:
            return _answer(error, started)

    def use(
        self,
        answers: Mapping[str, Answer],
        take: Callable[..., _Output],
        fuse: Callable[..., Fused],
        options: Mapping[str, Any],
    ) -> _Output:
        """Pass the answers to `take` as rankings, with the options.

        A list that `fuse` cannot read is one ranker's failure, and not the whole search's.
        """
        rankings = [self._ranking(name, answer) for name, answer in answers.items()]
        try:
            return take(rankings, **options)
        except InvalidMessageError:
            reading = {name: options[name] for name in _READING_OPTIONS if name in options}
            read = partial(fuse, top=1, **reading)
            # Beside one list alone, a setting's name for another ranker could seem misspelt.
            read({name: [] for name in answers})
            return take([self._readable(read, each) for each in rankings], **options)

    def _ranking(self, name: str, answer: Answer) -> Ranking:
        results, latency = answer
        if isinstance(results, Ranking):
            return replace(results, ranker=name, latency_ms=latency)
        if isinstance(results, BaseException):
            self.warn(name, results)
            results = None
        return Ranking(name, results, failed=results is None, latency_ms=latency)

    def _readable(self, read: Callable[..., Fused], ranking: Ranking) -> Ranking:
        try:
            read([ranking])
        except InvalidMessageError as error:
            return self._ranking(ranking.ranker, Answer(error, ranking.latency_ms))
        return ranking

    def warn(self, name: str, error: BaseException) -> None:
        """Log a ranker's failure, unless another of its failures was logged a moment ago."""
        now = time.monotonic()
        if now > self._warned.get(name, -math.inf) + _SECONDS_BETWEEN_WARNINGS:
            self._warned[name] = now
            # A ranker's own error may quote a URL with a key in it, so only its type is logged.
            cause = error if isinstance(error, InvalidMessageError) else type(error).__name__
            log.warning("%s without ranker %r: %s", self._doing, name, cause)


def checked_deadline(rankers: Rankers, deadline: float) -> float:
    """Return the deadline, or raise `SettingsError` if it or a ranker's name is unusable."""
    argument("rankers", list(rankers), list[Name])
    seconds: float = argument("deadline, in seconds", deadline, _Seconds)
    return seconds


def _call(ranker: Callable[..., Any], arguments: tuple[Any, ...], started: float) -> Answer:
    try:
        return _answer(drained(ranker(*arguments)), started)
    except Exception as error:
        return _answer(error, started)


def _outcome(call: "Future[Answer] | asyncio.Task[Answer]", started: float) -> Answer:
    if not call.done() or call.cancelled():
        return _answer(TimeoutError("it did not answer within the deadline"), started)
    error = call.exception()
    return _answer(error, started) if error else call.result()


def _answer(results: Any, started: float) -> Answer:
    was_called = not isinstance(results, HungError)
    return Answer(results, 1000 * (time.monotonic() - started) if was_called else None)
