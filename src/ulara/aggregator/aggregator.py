"""The in-process interface: two verbs, `fuse` and `learn`."""

import threading
import time
from typing import Any

from ulara.engine.fusing import fuse_one
from ulara.engine.intake import Admitted, Group
from ulara.engine.local import LocalEngine
from ulara.engine.preparation import preparer
from ulara.fusion.batch import Requests
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.lists import Lists, as_rankings
from ulara.schemas.messages import DEFAULT_STREAM, Alert, Fused, Message
from ulara.schemas.settings import Settings, checked


class Aggregator:
    """Fuses rankers' lists, and learns from them how far to trust each ranker.

    >>> aggregator = Aggregator(top=2)
    >>> lists = {"bm25": ["a", "b", "c"], "dense": ["b", "d"], "title": ["b", "a"]}
    >>> aggregator.fuse(lists).items
    ['b', 'a']
    """

    def __init__(self, **settings: Any) -> None:
        """Takes any field of `Settings`, such as `method` or `top`."""
        self.settings = checked(Settings, **settings)
        self._engine = LocalEngine(self.settings)
        self._prepare = preparer(self.settings)
        self._lock = threading.Lock()

    def fuse(
        self,
        lists: Lists,
        *,
        stream: str = DEFAULT_STREAM,
        request_id: str = "",
        top: int | None = None,
        explain: bool = False,
    ) -> Fused:
        """One ranking from the lists, with the latest weights. Nothing is learned."""
        if top is not None and top < 1:
            raise InvalidMessageError("top must be at least 1")
        message = Message(request_id, as_rankings(lists), stream, top=top, explain=explain)
        with self._lock:
            return fuse_one(self._read(message), message, self._engine.book.plan(stream))

    def learn(
        self, lists: Lists, *, stream: str = DEFAULT_STREAM, request_id: str = ""
    ) -> list[Alert]:
        """Update the stream's weights. Returns the alerts that this request set off."""
        message = Message(request_id, as_rankings(lists), stream)
        with self._lock:
            group = Group(stream, self._read(message), [message], [0])
            return self._engine.learn(Admitted([group]), [time.time()])

    def weights(self, stream: str = DEFAULT_STREAM, method: str | None = None) -> dict[str, float]:
        """Each ranker's share of the stream's weight."""
        with self._lock:
            return self._engine.book.plan_for(stream, method).fuser.weights.shares()

    def _read(self, message: Message) -> Requests:
        rankings = message.rankings
        if self._prepare:
            rankings = self._prepare(message.stream, rankings)
        return self._engine.batch.one(rankings)
