"""Calling several rankers at once, under a deadline."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from typing import Annotated, Any

from msgspec import Meta
from msgspec.structs import replace

from ulara.aggregator.calling import Caller, HungError
from ulara.aggregator.checks import argument
from ulara.schemas.containers import is_plain_iterable
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import Fused, Name, Ranking

Rankers = Mapping[str, Callable[..., Any]]

_Seconds = Annotated[float, Meta(gt=0, le=3600)]
_SECONDS_BETWEEN_WARNINGS = 10

log = logging.getLogger(__name__)


class Gatherer:
    """Whatever a ranker does, the outcome is a `Ranking`, with its latency or marked as failed."""

    def __init__(self) -> None:
        self._caller = Caller()
        self._warned: dict[str, float] = {}

    def ask(self, rankers: Rankers, arguments: tuple[Any, ...], deadline: float) -> list[Ranking]:
        """Call each ranker on a thread."""
        deadline, started = _checked(rankers, deadline), time.monotonic()
        calls = {
            name: self._caller.submit(name, partial(self._call, name, ranker, arguments, started))
            for name, ranker in rankers.items()
        }
        wait(calls.values(), started + deadline - time.monotonic())
        for name, call in calls.items():
            self._caller.note(name, call)
        return [self._outcome(name, call, started) for name, call in calls.items()]

    async def ask_async(
        self, rankers: Rankers, arguments: tuple[Any, ...], deadline: float
    ) -> list[Ranking]:
        """Run coroutines on the loop, and other functions on threads. Late ones are cancelled."""
        deadline, started = _checked(rankers, deadline), time.monotonic()
        tasks = {
            name: asyncio.create_task(self._call_async(name, ranker, arguments, started))
            for name, ranker in rankers.items()
        }
        try:
            if tasks:
                await asyncio.wait(tasks.values(), timeout=deadline)
            return [self._outcome(name, task, started) for name, task in tasks.items()]
        finally:
            for task in tasks.values():
                task.cancel()

    def fused(self, fuse: Callable[..., Fused], rankings: list[Ranking], **options: Any) -> Fused:
        """A list that cannot be read is one ranker's failure, and not the whole search's."""
        try:
            return fuse(rankings, **options)
        except InvalidMessageError:
            reading = {name: options[name] for name in ("stream", "fields") if name in options}
            probe = partial(fuse, top=1, **reading)
            return fuse([self._readable(probe, each) for each in rankings], **options)

    def _readable(self, fuse: Callable[..., Fused], ranking: Ranking) -> Ranking:
        try:
            fuse([ranking])
        except InvalidMessageError as error:
            self._warn(ranking.ranker, error)
            return Ranking(ranking.ranker, failed=True, latency_ms=ranking.latency_ms)
        return ranking

    def _call(
        self, name: str, ranker: Callable[..., Any], arguments: tuple[Any, ...], started: float
    ) -> Ranking:
        try:
            return _ranking(name, ranker(*arguments), started)
        except Exception as error:
            return self._failure(name, error, started)

    async def _call_async(
        self, name: str, ranker: Callable[..., Any], arguments: tuple[Any, ...], started: float
    ) -> Ranking:
        try:
            if inspect.iscoroutinefunction(ranker):
                return _ranking(name, await ranker(*arguments), started)
            call = self._caller.submit(name, partial(_drained, ranker, arguments))
            try:
                results = await asyncio.wrap_future(call)
            finally:
                self._caller.note(name, call)
            return _ranking(
                name, await results if inspect.isawaitable(results) else results, started
            )
        except Exception as error:
            return self._failure(name, error, started)

    def _outcome(
        self, name: str, call: "Future[Ranking] | asyncio.Task[Ranking]", started: float
    ) -> Ranking:
        if not call.done() or call.cancelled():
            return self._failure(name, TimeoutError(), started)
        error = call.exception()
        return self._failure(name, error, started) if error else call.result()

    def _failure(self, name: str, error: BaseException, started: float) -> Ranking:
        self._warn(name, error)
        latency = None if isinstance(error, HungError) else _milliseconds_since(started)
        return Ranking(name, failed=True, latency_ms=latency)

    def _warn(self, name: str, error: BaseException) -> None:
        """A ranker's own error may quote a URL with a key in it, so only its type is logged."""
        if (now := time.monotonic()) > self._warned.get(
            name, -math.inf
        ) + _SECONDS_BETWEEN_WARNINGS:
            self._warned[name] = now
            cause = error if isinstance(error, InvalidMessageError) else type(error).__name__
            log.warning("fusing without ranker %r: %s", name, cause)


def _checked(rankers: Rankers, deadline: float) -> float:
    argument("rankers", list(rankers), list[Name])
    seconds: float = argument("deadline, in seconds", deadline, _Seconds)
    return seconds


def _drained(ranker: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    return _read_out(ranker(*arguments))


def _read_out(results: Any) -> Any:
    """Read a generator or a cursor to its end, so that its work is on the ranker's thread."""
    return list(results) if is_plain_iterable(results) else results


def _ranking(name: str, results: Any, started: float) -> Ranking:
    if isinstance(results, Ranking):
        ranking = results
    else:
        ranking = Ranking(name, _read_out(results), failed=results is None)
    return replace(ranking, ranker=name, latency_ms=_milliseconds_since(started))


def _milliseconds_since(started: float) -> float:
    return 1000 * (time.monotonic() - started)
