"""What all the integrations share: an aggregator, rankers' names, and feedback by query."""

import logging
from collections import Counter, OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ulara.aggregator import Aggregator
from ulara.schemas.counts import Counts
from ulara.schemas.errors import SettingsError
from ulara.schemas.feedback import FeedbackResult
from ulara.schemas.hits import Hits, portable, with_hits
from ulara.schemas.messages import DEFAULT_STREAM, Fused, Ranking

Labels = Mapping[Any, float] | Iterable[tuple[Any, float]]
"""A number for each id, or pairs of a document and its number."""

_REMEMBERED_QUERIES = 10_000

log = logging.getLogger(__name__)


class Retrieved(NamedTuple):
    """One retriever's documents, best first, with their ids and any scores."""

    documents: list[Any]
    ids: list[Any]
    scores: Sequence[Any] | None = None


def ranker_names(given: Sequence[str] | None, usual: Sequence[str]) -> list[str]:
    """Return the given names, or else the usual ones, numbered where they repeat."""
    if given is None:
        counts = Counter(usual)
        return [f"{name}-{n}" if counts[name] > 1 else name for n, name in enumerate(usual, 1)]
    if isinstance(given, str) or not len(set(given)) == len(given) == len(usual):
        raise SettingsError(f"names: give {len(usual)} different names, one for each retriever")
    return list(given)


def keeping_weights(
    names: Sequence[str], weights: Sequence[float] | None, k: int
) -> dict[str, Any]:
    """Return the settings that keep a framework's weighted RRF, if its weights are unequal.

    Someone chose those weights for a reason. Equal ones say nothing, and learned ones replace them.
    """
    if weights and len(weights) != len(names):
        raise SettingsError(f"weights: give {len(names)}, one for each retriever")
    if not weights or len(set(weights)) == 1:
        return {}
    return {"method": f"rrf:k={k}", "fixed_weights": dict(zip(names, weights, strict=True))}


class Fusion:
    """Fuses a framework's results, learns from them, and remembers each query's last request."""

    def __init__(
        self,
        aggregator: Aggregator | None = None,
        settings: Mapping[str, Any] | None = None,
        stream: str = DEFAULT_STREAM,
        *,
        learn: bool = True,
    ) -> None:
        """Use the aggregator, or make one from the settings when it is first needed."""
        if aggregator and settings:
            raise SettingsError(
                f"with your own aggregator, give it the settings yourself: {', '.join(settings)}"
            )
        self.settings, self.stream, self.learn = dict(settings or {}), stream, learn
        self.is_shared = aggregator is not None
        self._request_ids: OrderedDict[int, str] = OrderedDict()
        self._failures = Counts()
        if aggregator:
            self.aggregator = aggregator

    @cached_property
    def aggregator(self) -> Aggregator:
        """The aggregator, which has the weights, the health reports and the controls."""
        return Aggregator(**self.settings)

    def fuse(
        self,
        query: str | None,
        results: Mapping[str, Retrieved | BaseException],
        top: int | None = None,
        request_id: str = "",
        *,
        learn: bool = True,
    ) -> Fused:
        """Fuse and learn. A retriever's error makes it `missing`, and is raised if all failed."""
        rankings = []
        hits: Hits = {}
        for name, found in results.items():
            if isinstance(found, BaseException):
                self._note_failure(name, found, results.values())
                rankings.append(Ranking(name, failed=True))
                continue
            documents, ids, scores = found
            if scores and scores[0] is None and scores.count(None) == len(scores):
                scores = None
            rankings.append(Ranking(name, ids, scores))
            if documents:
                hits[name] = documents, {}
        aggregator = self.aggregator
        learn = learn and self.learn and not aggregator.is_read_only
        fused = aggregator.fuse(
            with_hits(rankings, hits),
            stream=self.stream,
            request_id=request_id,
            top=top,
            learn=learn,
            query=portable(query),  # A query that was cut within an emoji is not valid UTF-8.
        )
        if learn and query is not None:
            self._request_ids.pop(key := hash(query), None)
            self._request_ids[key] = fused.request_id
            if len(self._request_ids) > _REMEMBERED_QUERIES:
                self._request_ids.popitem(last=False)
        return fused

    def _note_failure(self, name: str, error: BaseException, all_results: Iterable[Any]) -> None:
        another_answered = not all(isinstance(each, BaseException) for each in all_results)
        if not (another_answered and isinstance(error, Exception)):
            raise error
        if self._failures.is_worth_logging(name):
            count = self._failures[name]
            # An error's text may quote a URL with a key in it, so only its type is logged.
            log.warning("fusing without %r: %s (%d so far)", name, type(error).__name__, count)

    def request_id(self, query: str) -> str | None:
        """Return the id of this process's last request with the query, if that was recent."""
        return self._request_ids.get(hash(query))

    def close(self) -> None:
        """Close an aggregator that was made here. One with a file or a server opens again."""
        if not self.is_shared and "aggregator" in vars(self):
            self.aggregator.close()
            if self.settings.keys() & {"state", "redis", "server"}:
                del self.aggregator

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own aggregator from the settings."""
        if self.is_shared:
            raise TypeError("an Aggregator cannot be copied; pass `settings` in its place")
        state: dict[str, Any] = vars(self) | {"_request_ids": OrderedDict()}
        state.pop("aggregator", None)
        return state


class Integration:
    """What every integration offers besides fusing: its aggregator, and feedback."""

    def _get_fusion(self) -> Fusion:
        raise NotImplementedError

    def _id_of(self, document: Any) -> Any:
        raise NotImplementedError

    @property
    def aggregator(self) -> Aggregator:
        """The aggregator, which has the weights, the health reports and the controls."""
        return self._get_fusion().aggregator

    def request_id(self, query: str) -> str | None:
        """Return the id of the last search for this query, to give feedback from elsewhere."""
        return self._get_fusion().request_id(query)

    def feedback(
        self,
        query: str | None = None,
        *,
        judgments: Labels | None = None,
        scores: Labels | None = None,
        shown: Iterable[Any] | None = None,
        clicks: Iterable[Any] | None = None,
        request_id: object = None,
    ) -> FeedbackResult:
        """Give one kind of labels on a search, and return what became of them.

        Args:
            query: The query. The labels are for this process's last search with it.
            judgments: People's grades, as (document, grade) pairs or by id. Higher is better.
            scores: A reranker's scores on any scale, in the same forms.
            shown: The documents or ids that a visitor saw, in their order.
            clicks: Those of `shown` that the visitor clicked.
            request_id: The search's id, in place of the query.
        """
        fusion, id_of = self._get_fusion(), self._id_of
        if request_id is None and (query is None or not (request_id := fusion.request_id(query))):
            return FeedbackResult("", fusion.stream, "no_request")

        def by_id(labels: Labels) -> dict[Any, float]:
            pairs = labels.items() if isinstance(labels, Mapping) else labels
            return {id_of(document): label for document, label in pairs}

        return fusion.aggregator.feedback(
            str(request_id),
            judgments=None if judgments is None else by_id(judgments),
            scores=None if scores is None else by_id(scores),
            shown=None if shown is None else list(map(id_of, shown)),
            clicks=None if clicks is None else list(map(id_of, clicks)),
            stream=fusion.stream,
        )
