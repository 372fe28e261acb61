"""Asking the rankers fixed queries, so that the monitor can compare each answer with the last."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from ulara.aggregator.backend import FusingBackend
from ulara.aggregator.checks import argument
from ulara.aggregator.gathering import Gatherer, Rankers, checked_deadline
from ulara.aggregator.watching import Round, Watch
from ulara.schemas.context import Context, query_key
from ulara.schemas.errors import SettingsError
from ulara.schemas.fields import Fields
from ulara.schemas.messages import DEFAULT_STREAM, Alert, Fused, Message, Ranking
from ulara.schemas.versions import Versions

DEADLINE_SECONDS, EVERY_SECONDS = 10.0, 60.0

_Queries = Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(min_length=1)]
_Interval = Annotated[float, Meta(gt=0, le=30 * 86_400)]


class Probes:
    """The calls of an `Aggregator` that test rankers whose real queries never repeat."""

    is_read_only: bool
    fuse: Callable[..., Fused]
    _fusing: FusingBackend
    _request: Callable[..., Message]
    _prober: Gatherer
    """Probes have threads of their own, so that their hung calls cost no search a ranker."""

    def probe(
        self,
        rankers: Rankers,
        queries: Iterable[str],
        *,
        deadline: float = DEADLINE_SECONDS,
        stream: str = DEFAULT_STREAM,
        context: Context | None = None,
        versions: Versions | None = None,
        fields: Fields | None = None,
    ) -> list[Alert]:
        """Ask the rankers each query once, for the monitor to compare with their earlier answers.

        A probe moves no weight and counts as no request. Embedded, it returns the alerts that the
        answers set off. Otherwise it publishes them without waiting, and returns none.

        Args:
            rankers: Each ranker's function by its name, as for `gather`. It is called with a query.
            queries: Queries whose results should stay the same. About twenty are enough.
            deadline: How many seconds to wait for the answers to one query.
            stream: The stream that the rankers serve.
            context: The context in which the functions search, as in `fuse`.
            versions: Which deployment of each ranker answers, as in `fuse`.
            fields: The names of the items' fields, as in `fuse`.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator()
        >>> aggregator.probe({"words": str.split}, ["green tea", "black coffee"])
        []
        >>> aggregator.counts()
        {'probes': 2}
        """
        options = {"stream": stream, "context": context, "versions": versions, "fields": fields}
        probes = self._round(rankers, queries, deadline, options, None)
        return [alert for probe in probes() for alert in probe()]

    def watch(
        self,
        rankers: Rankers,
        queries: Iterable[str],
        *,
        every: float = EVERY_SECONDS,
        deadline: float = DEADLINE_SECONDS,
        stream: str = DEFAULT_STREAM,
        context: Context | None = None,
        versions: Versions | None = None,
        fields: Fields | None = None,
    ) -> Watch:
        """Do as `probe` on a thread, now and then `every` so many seconds after each round.

        It goes on until `close`, or until `stop` is called on the result. Coroutine functions run
        on the caller's event loop, if it has one. `versions` is read anew for each query.

        >>> from ulara import Aggregator
        >>> watch = Aggregator().watch({"words": str.split}, ["green tea"], every=300)
        >>> watch.stop()
        """
        if self._fusing.is_stopped_within(0):
            raise SettingsError("the aggregator is closed, so it cannot watch")
        seconds, loop = argument("every, in seconds", every, _Interval), None
        with suppress(RuntimeError):
            loop = asyncio.get_running_loop()
        options = {"stream": stream, "context": context, "versions": versions, "fields": fields}
        return Watch(self._fusing, self._round(rankers, queries, deadline, options, loop), seconds)

    def _round(
        self,
        rankers: Rankers,
        queries: Iterable[str],
        deadline: float,
        options: dict[str, Any],
        loop: asyncio.AbstractEventLoop | None,
    ) -> Round:
        """Check the arguments, and return the work of one round."""
        if self.is_read_only:
            raise SettingsError("with Redis alone, nothing can be probed: give `kafka` too")
        deadline = checked_deadline(rankers, deadline)
        if not rankers or not all(map(callable, rankers.values())):
            raise SettingsError("rankers: give each ranker's function by its name")
        is_several = isinstance(queries, Iterable) and not isinstance(queries, str)
        texts = argument("queries", list(queries) if is_several else queries, _Queries)
        unasked = [Ranking(name, failed=True) for name in rankers]
        self._request(unasked, query=max(texts, key=len), **options)
        calls = {name: partial(_ask, each, deadline, loop) for name, each in rankers.items()}

        def ask(query: str) -> Callable[[], list[Alert]]:
            answers, own = self._prober.ask(calls, (query,), deadline), options | {"query": query}
            return partial(self._prober.use, answers, self._learn_probe, self.fuse, own)

        return lambda: map(ask, dict.fromkeys(texts))

    def _learn_probe(self, rankings: list[Ranking], **options: Any) -> list[Alert]:
        message = self._request(rankings, **options)
        # Kafka partitions by this id, so a query always reaches the learner of its last answer.
        message.request_id = f"probe-{query_key(message.query, message.context):016x}"
        message.probe = True
        return self._fusing.learn(message)


def _ask(
    ranker: Callable[..., Any], deadline: float, loop: asyncio.AbstractEventLoop | None, query: str
) -> Any:
    results = ranker(query)
    if not inspect.isawaitable(results):
        return results
    if loop and loop.is_running():
        # An asynchronous client's connections belong to the loop that opened them.
        return asyncio.run_coroutine_threadsafe(_awaited(results, deadline), loop).result()
    return asyncio.run(_awaited(results, deadline))


async def _awaited(results: Awaitable[Any], deadline: float) -> Any:
    return await asyncio.wait_for(results, deadline)
