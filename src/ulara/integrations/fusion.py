"""The aggregator behind an integration, and how one search's documents go through it."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ulara.aggregator import Aggregator
from ulara.aggregator.gathering import Gatherer
from ulara.aggregator.watching import Watch
from ulara.controls.shares import with_own_weights
from ulara.engine.planner import Plan
from ulara.fusion.method import normalised_spec
from ulara.integrations.searches import Origin, RecentSearches
from ulara.schemas.errors import SettingsError
from ulara.schemas.hits import Hits, portable, with_hits
from ulara.schemas.messages import Ranking
from ulara.schemas.rewrites import merged, voting_places
from ulara.schemas.settings import DEFAULT_METHOD
from ulara.schemas.versions import Versions


class Retrieved(NamedTuple):
    """One retriever's documents, best first, with their ids and any scores."""

    documents: list[Any]
    ids: list[Any]
    scores: Sequence[Any] | None = None


Results = Mapping[str, Retrieved | list[Retrieved] | BaseException]
"""By ranker, what it retrieved, or that for each rewrite of the query, or its error."""
Original = Callable[[dict[str, float], int | None], Retrieved]
"""The framework's own RRF of a search, given the weights of the rankers to use, and a length."""


class SearchArguments(NamedTuple):
    """All that one search asks for. `weights` and `k` are those of the framework's RRF."""

    query: str | None
    stream: str
    learn: bool
    top: int | None
    weights: dict[str, float]
    k: int
    context: dict[str, str]
    versions: Versions | None
    request_id: str = ""
    collapse: str | None = None
    visitor: str | int | None = None
    latencies: Mapping[str, float | None] = {}


class Page(NamedTuple):
    """A search's fused documents, best first."""

    documents: list[Any]
    scores: Sequence[float]
    origin: Origin


class Fusion:
    """What an integration keeps between searches. Its configured copies share one."""

    def __init__(
        self,
        aggregator: Aggregator | None,
        settings: dict[str, Any],
        weights: dict[str, float],
        k: int,
        usual_k: int,
    ) -> None:
        """Use the aggregator, or make one from the settings when it is first needed.

        Someone chose unequal weights or an unusual `k` for a reason, so they stay in force, with
        RRF. Equal weights say nothing, and learned ones replace them.
        """
        if aggregator and settings:
            raise SettingsError(
                f"with your own aggregator, give it the settings yourself: {', '.join(settings)}"
            )
        self.settings, self.is_shared, self._usual_k = settings, aggregator is not None, usual_k
        self._rrf = f"rrf:k={k}"
        self._implied: dict[str, Any] = {}
        """The settings that the framework's own arguments stand for."""
        self._equal_weights = [] if _are_unequal(weights) else list(weights.values())
        method = normalised_spec(settings.get("method", "rrf"))
        if k != usual_k and method not in ("rrf", self._rrf):
            raise SettingsError("RRF's constant has no effect on another method: leave one out")
        if _are_unequal(weights) and settings.get("fixed_weights"):
            raise SettingsError("give either weights or `fixed_weights`, but not both")
        if not aggregator and (_are_unequal(weights) or k != usual_k):
            self._implied["method"] = self._rrf
            # Among fixed weights, 0 would leave a ranker out, where frameworks put its items last.
            if _are_unequal(weights) and min(weights.values()) > 0:
                self._implied["fixed_weights"] = weights
        self._begin()
        if aggregator:
            self.aggregator = aggregator

    def _begin(self) -> None:
        self.recent, self.gatherer = RecentSearches(), Gatherer()
        self.watch: Watch | None = None

    @cached_property
    def aggregator(self) -> Aggregator:
        """The aggregator, which has the weights, the health reports and the controls."""
        settings = self._implied | self.settings
        if normalised_spec(settings.get("method", "")) == "rrf":
            settings["method"] = self._rrf
        return Aggregator(**settings)

    def fuse(self, search: SearchArguments, results: Results, original: Original) -> Page:
        """Fuse and learn. A retriever's error makes it `missing`, and is raised if all failed."""
        aggregator, rankings = self.aggregator, self._rankings(results, search.latencies)
        plan, top = aggregator.plan(search.stream), search.top
        if plan.top:
            top = min(top or plan.top, plan.top)
        weights = self._own_weights(search.weights, results)
        is_original = not search.collapse and self._is_original(plan, search.k, weights)
        learn = search.learn and not aggregator.is_read_only
        fused = aggregator.fuse(
            rankings,
            stream=search.stream,
            request_id=search.request_id,
            top=top,
            weights=None if is_original else weights or None,
            collapse=search.collapse,
            learn=learn,
            query=portable(search.query),  # A query that was cut within an emoji is not UTF-8.
            context=search.context or None,
            versions=search.versions,
            visitor=search.visitor,
        )
        documents, ids, scores = Retrieved(fused.hits or [], fused.items, fused.scores)
        if is_original:
            unused = {*fused.missing, *(fused.left_out or ())}
            weights = _controlled(plan, weights, results)
            used = {name: weights.get(name, 1.0) for name in results if name not in unused}
            documents, ids, scores = original(used, top)
        origin = Origin(fused.request_id, search.stream)
        if learn:
            self.recent.add(search.query, search.context, rankings, ids, origin)
        return Page(documents, scores or (), origin)

    def _own_weights(self, weights: dict[str, float], results: Results) -> dict[str, float]:
        """Return the weights that stand in for the stream's in one search, if any do."""
        if planned := self._implied.get("fixed_weights"):
            if weights == planned:
                return {}
            weights = weights or dict.fromkeys(results, 1.0)
        elif not weights or list(weights.values()) == self._equal_weights:
            return {}
        return {name: weight for name, weight in weights.items() if name in results}

    def _is_original(self, plan: Plan, k: int, weights: dict[str, float]) -> bool:
        """Whether the search is to be ordered by the framework's own RRF."""
        if plan.is_experimenting or self.aggregator.settings.identity != "exact":
            return False
        if (method := plan.fuser.method.name) == DEFAULT_METHOD:
            return k != self._usual_k or bool(weights)
        return method in ("rrf", self._rrf)

    def _rankings(self, results: Results, latencies: Mapping[str, float | None]) -> list[Ranking]:
        rankings = []
        hits: Hits = {}
        for name, found in results.items():
            if isinstance(found, BaseException):
                is_alone = all(isinstance(each, BaseException) for each in results.values())
                if is_alone or not isinstance(found, Exception):
                    raise found
                self.gatherer.warn(name, found)
                rankings.append(Ranking(name, failed=True, latency_ms=latencies.get(name)))
                continue
            if isinstance(found, list):
                documents, ids, scores = _merged(found) if found[1:] else found[0]
            else:
                documents, ids, scores = found
            if scores and scores[0] is None and scores.count(None) == len(scores):
                scores = None
            rankings.append(Ranking(name, ids, scores, latency_ms=latencies.get(name)))
            if documents:
                hits[name] = documents, {}
        return with_hits(rankings, hits)

    def close(self) -> None:
        """Stop probing, and close an aggregator that was made here. It may then open again."""
        if self.watch:
            self.watch.stop()
        if not self.is_shared and "aggregator" in vars(self):
            self.aggregator.close()
            if self.settings.keys() & {"state", "redis", "server"}:
                del self.aggregator
                self.watch = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy makes its own aggregator from the settings."""
        if self.is_shared:
            raise TypeError("an Aggregator cannot be copied; pass `settings` in its place")
        running = ("aggregator", "recent", "gatherer", "watch")
        return {name: value for name, value in vars(self).items() if name not in running}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin()


def _controlled(plan: Plan, weights: dict[str, float], results: Results) -> dict[str, float]:
    """Return the weights for the framework's RRF: the search's or the plan's, within any pins."""
    planned = plan.fuser.weights
    if not (weights or plan.fuser.method.is_learned):
        return planned.by_ranker
    if not planned.bounds:
        return weights
    bounded = with_own_weights(planned, weights, results).by_ranker
    return {name: max(weight, 0.0) for name, weight in bounded.items()}


def _merged(rewrites: list[Retrieved]) -> Retrieved:
    ids, documents = merged(
        [(ids[place], documents[place]) for place in voting_places(Ranking("", ids, scores))]
        for documents, ids, scores in rewrites
    )
    return Retrieved(documents, ids)


def _are_unequal(weights: dict[str, float]) -> bool:
    return len(set(weights.values())) > 1
