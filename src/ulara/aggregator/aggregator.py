"""The in-process interface: two verbs, `fuse` and `learn`."""

import os
import sys
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from ulara.aggregator.backend import FusingBackend
from ulara.aggregator.checks import argument, checked_request, envelope, stream_name
from ulara.aggregator.experiments import Experiments
from ulara.aggregator.feedback import Feedback
from ulara.aggregator.gathering import Gatherer, Rankers, checked_deadline
from ulara.aggregator.keeping import Keeping
from ulara.aggregator.modes import OnAlert, State, backend_for, config_from
from ulara.aggregator.probing import Probes
from ulara.aggregator.reports import Reports
from ulara.aggregator.serving import Serving
from ulara.aggregator.status import Status
from ulara.aggregator.watching import stop_watches
from ulara.engine.output import fuse_one
from ulara.schemas.config import Config
from ulara.schemas.context import Context, checked_context
from ulara.schemas.decoder import Decoder
from ulara.schemas.directions import Rises
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.fields import Fields
from ulara.schemas.lists import Lists, as_rankings
from ulara.schemas.messages import (
    DEFAULT_STREAM,
    Alert,
    Count,
    Fused,
    ItemId,
    Message,
    Offset,
)
from ulara.schemas.spelling import Spelling
from ulara.schemas.versions import Versions, set_versions
from ulara.schemas.visitors import pseudonym
from ulara.stores.atomic_file import atomic_file
from ulara.telemetry.tracing import SDK, traced


class Aggregator(Reports, Status, Experiments, Probes, Keeping, Feedback, Serving):
    """Fuses rankers' lists, and learns from them how far to trust each ranker.

    Threads, asyncio tasks and forked processes may all use one.

    >>> aggregator = Aggregator(top=2)
    >>> lists = {"bm25": ["a", "b", "c"], "dense": ["b", "d"], "title": ["b", "a"]}
    >>> aggregator.fuse(lists).items
    ['b', 'a']
    """

    def __init__(
        self,
        *,
        state: State = None,
        server: str | None = None,
        on_alert: OnAlert = None,
        **settings: Any,
    ) -> None:
        """Make an embedded aggregator, a client of a `server`, or with `redis` a connected one.

        Args:
            state: A file in which an embedded aggregator keeps what it learns.
            server: The URL of a `ulara serve` that learns for several processes. Fusing happens
                here, with the server's method and weights, and goes on while it is down.
            on_alert: A function that gets each alert of an embedded aggregator. By default,
                alerts are logged.
            **settings: Any setting, such as `method`, `top`, `judge`, `redis` or `kafka`. Those
                left out fall back to `ULARA_*` variables, except that embedded, none is read.
                One that would have no effect in this mode is refused.
        """
        self._open(config_from(settings, server), state, on_alert, server)

    @classmethod
    def from_config(cls, config: Config, *, state: State = None, on_alert: OnAlert = None) -> Self:
        """Make one with exactly these settings. It is connected if they name Redis."""
        aggregator = cls.__new__(cls)
        aggregator._open(config, state, on_alert, None)
        return aggregator

    def _open(self, config: Config, state: State, on_alert: OnAlert, server: str | None) -> None:
        self.settings, self._decoder = config, Decoder(config)
        self.is_connected = config.redis is not None or server is not None
        self.is_read_only = config.redis is not None and config.kafka is None
        self._fusing: FusingBackend
        if server is not None:
            from ulara.aggregator.remote.backend import client_of, forwarded

            self._fusing = remote = client_of(server, config, state=state, on_alert=on_alert)
            vars(self).update(forwarded(remote))
        else:
            self._fusing = self._backend = backend_for(config, state, on_alert)
        self._gatherer, self._prober, self._has_warned = Gatherer(), Gatherer("probing"), False
        self._rises: Rises = {}
        streams = config, *config.streams.values()
        self._names_fields = any(own.fields for own in streams)
        self._spelling = Spelling(config)
        weakref.finalize(self, self._fusing.stop).atexit = False

    def fuse(
        self,
        lists: Lists,
        *,
        stream: str = DEFAULT_STREAM,
        request_id: str | int = "",
        top: int | None = None,
        offset: int = 0,
        explain: bool = False,
        weights: Mapping[str, float] | None = None,
        collapse: str | None = None,
        learn: bool = False,
        query: str | None = None,
        context: Context | None = None,
        versions: Versions | None = None,
        visitor: str | int | None = None,
        fields: Fields | None = None,
    ) -> Fused:
        """Return one ranking from the lists, with the latest weights.

        Args:
            lists: Each ranker's results by its name, best first: ids, items with an id, pairs of
                either with a score, `{id: score}`, arrays or a data frame. None is a failure.
            stream: The model whose weights to use.
            request_id: The id by which feedback names the request. With `learn`, it is made up if
                it is not given, and the result holds it.
            top: How many items to return. The default is the setting `top`, or all.
            offset: How many of the best items to skip, for a later page.
            explain: Add each ranker's rank, score and contribution for each item.
            weights: Rankers' weights for this request, in place of the learned or fixed ones. One
                that is not named gets 1, and 0 leaves its list out. Mutes and pins still hold.
            collapse: A field of the items. Of those with the same value, only the best is kept.
            learn: Also learn from the lists. Otherwise nothing is learned or published.
            query: The query's text, for learning and for a judge.
            context: Whatever else changes the results, such as `{"locale": "de", "user": 7}`.
                The same text in another context is another query.
            versions: Which deployment of each ranker answered, such as `{"dense": "v2"}`.
            visitor: Who is searching. A visitor's clicks count once for a query, and a holdout
                keeps them in one arm. Only a hash of it is published or stored.
            fields: The names of the items' `id`, `score` or `distance`, and `text`, if they are
                not the usual ones. A ranker's own go under its name.

        >>> lists = {
        ...     "bm25": [{"sku": "a", "title": "Assam"}, {"sku": "b", "title": "Bancha"}],
        ...     "dense": [{"id": "b", "score": 0.9}, {"id": "c", "score": 0.7}],
        ... }
        >>> fused = Aggregator().fuse(lists, fields={"bm25": {"id": "sku"}}, offset=1, top=1)
        >>> fused.items, fused.hits
        (['a'], [{'sku': 'a', 'title': 'Assam'}])
        """
        # Every search comes this way, so an argument is checked in full only if it looks odd.
        if type(stream) is not str:
            stream = stream_name(stream)
        if top is not None and (type(top) is not int or not 0 < top <= 2**31):
            top = argument("top", top, Count, InvalidMessageError)
        if type(request_id) is not str:
            request_id = str(argument("request_id", request_id, ItemId, InvalidMessageError))
        if self._names_fields:
            fields = fields or self.settings.fields_of(stream)
        rankings = as_rankings(lists, fields, self._rises, stream)
        if fields:
            self._spelling.check_fields(fields, stream, rankings)
        if self._spelling.unseen:
            self._spelling.check_settings(stream, rankings)
        message = Message(request_id, rankings, stream, None, query, None, top, explain)
        if context is not None:
            message.context = checked_context(context)
        if versions is not None:
            set_versions(rankings, versions)
        if visitor is not None:
            message.visitor = pseudonym(visitor)
        if offset:
            message.offset = argument("offset", offset, Offset, InvalidMessageError)
        if learn:
            message = checked_request(message, self._decoder, self.settings)
        message.weights, message.collapse = weights, collapse
        fuse = self._fusing.fuse_and_learn if learn else self._fusing.fuse
        return traced(fuse, message, fuse_one) if SDK in sys.modules else fuse(message, fuse_one)

    def learn(
        self,
        lists: Lists,
        *,
        stream: str = DEFAULT_STREAM,
        request_id: str | int = "",
        query: str | None = None,
        context: Context | None = None,
        versions: Versions | None = None,
        visitor: str | int | None = None,
        fields: Fields | None = None,
    ) -> list[Alert]:
        """Learn from the lists without fusing them, unless the same ones came under this id before.

        The arguments are those of `fuse`. Embedded, it returns the alerts that the lists set off.
        Connected, it publishes them without waiting, and returns none.

        >>> aggregator = Aggregator()
        >>> for _ in range(2):
        ...     alerts = aggregator.learn({"bm25": ["a", "b"], "dense": ["b"]}, request_id="r-1")
        >>> aggregator.counts()
        {'requests': 1, 'repeated_requests': 1}
        """
        message = self._request(lists, stream, query, context, versions, fields, request_id)
        if visitor is not None:
            message.visitor = pseudonym(visitor)
        return self._fusing.learn(message)

    def _request(
        self,
        lists: Lists,
        stream: str,
        query: str | None,
        context: Context | None,
        versions: Versions | None,
        fields: Fields | None,
        request_id: Any = "",
    ) -> Message:
        fields = fields or self.settings.fields_of(stream)
        rankings = as_rankings(lists, fields, self._rises, stream)
        if fields:
            self._spelling.check_fields(fields, stream, rankings)
        message = Message(request_id, rankings, stream, query=query)
        if context is not None:
            message.context = checked_context(context)
        if versions is not None:
            set_versions(rankings, versions)
        return envelope(message, self._decoder)

    def gather(self, rankers: Rankers, *arguments: Any, deadline: float, **options: Any) -> Fused:
        """Call all the rankers at once, and fuse the results that come in time.

        A ranker that is late, raises or returns something unusable is named in `missing`.

        Args:
            rankers: Each ranker's function by its name. It returns results as `fuse` takes them.
            *arguments: What each function is called with, such as the query.
            deadline: How many seconds to wait.
            **options: Those of `fuse`, such as `top` or `learn`.

        >>> rankers = {"words": str.split, "broken": int}
        >>> fused = Aggregator().gather(rankers, "green tea", deadline=30)
        >>> fused.items, fused.missing
        (['green', 'tea'], ['broken'])
        """
        answers = self._gatherer.ask(rankers, arguments, checked_deadline(rankers, deadline))
        return self._gatherer.use(answers, self.fuse, self.fuse, options)

    async def gather_async(
        self, rankers: Rankers, *arguments: Any, deadline: float, **options: Any
    ) -> Fused:
        """Do as `gather` under asyncio. The rankers may be coroutine functions or plain ones."""
        deadline = checked_deadline(rankers, deadline)
        answers = await self._gatherer.ask_async(rankers, arguments, deadline)
        return self._gatherer.use(answers, self.fuse, self.fuse, options)

    def backup(self, path: str | os.PathLike[str]) -> None:
        """Write all the state to a file that only its owner can read, while learning goes on.

        Args:
            path: The file. `Aggregator(state=…)` opens it, and `ulara state import` takes it.
        """
        saved = self.export()
        with atomic_file(Path(path).expanduser(), is_private=True) as write:
            write(saved)

    def close(self) -> None:
        """Save the state or deliver what is published, and stop. `fuse` still works."""
        stop_watches(self._fusing)
        if judge := self._fusing.judge:
            judge.close()
        self._fusing.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
