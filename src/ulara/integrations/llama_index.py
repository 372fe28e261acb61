"""A LlamaIndex retriever that replaces `QueryFusionRetriever`. It needs `ulara[llama-index]`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.async_utils import asyncio_run
from llama_index.core.llms import MockLLM
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle
from pydantic import TypeAdapter

from ulara.aggregator import Aggregator
from ulara.integrations.fusion import (
    Fusion,
    Integration,
    Retrieved,
    keeping_weights,
    ranker_names,
)
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import DEFAULT_STREAM

_RRF, _RRF_CONSTANT = "reciprocal_rerank", 59  # LlamaIndex adds 60 to ranks that start at 0.
# One call for the whole list is twice as fast as making each node by itself.
_as_scored_nodes = TypeAdapter(list[NodeWithScore]).validate_python

Results = Mapping[str, list[NodeWithScore] | BaseException]


class UlaraRetriever(Integration, QueryFusionRetriever):
    """Fuses several retrievers' nodes, and learns how far to trust each retriever.

    It returns the retrievers' own nodes, with the fused scores. A retriever that raises is left
    out of that search, unless all do.
    """

    def __init__(
        self,
        retrievers: Sequence[BaseRetriever],
        llm: Any = None,
        *,
        num_queries: int = 1,
        mode: str = _RRF,
        retriever_weights: Sequence[float] | None = None,
        names: Sequence[str] | None = None,
        learn: bool = True,
        stream: str = DEFAULT_STREAM,
        settings: Mapping[str, Any] | None = None,
        aggregator: Aggregator | None = None,
        **options: Any,
    ) -> None:
        """Make a retriever.

        Args:
            retrievers: The retrievers to fuse.
            llm: The model that rewrites the query, if `num_queries` is over 1.
            num_queries: How many queries to run, the original among them. A retriever's results
                for each rewrite count as a ranker of their own.
            mode: It may only be `reciprocal_rerank`. Choose another method in `settings`.
            retriever_weights: If they are unequal, they stay in force, with RRF. Leave them out
                to learn them.
            names: A name for each retriever, for weights and alerts. By default it is its class's.
            learn: Whether to learn from each search.
            stream: The model to use.
            settings: The arguments of the `Aggregator` to make, such as `state`.
            aggregator: An `Aggregator` to use in place of a new one.
            **options: Those of `QueryFusionRetriever`, such as `similarity_top_k` and `use_async`.
        """
        if mode != _RRF:
            raise SettingsError("mode: leave it out, and name any other method in `settings`")
        # Without one, the base class would load the default model, though it is never asked.
        llm = MockLLM() if llm is None and num_queries == 1 else llm
        super().__init__(list(retrievers), llm, num_queries=num_queries, **options)
        own = ranker_names(names, [type(each).__name__ for each in retrievers])
        self.retrievers = dict(zip(own, retrievers, strict=True))
        rankers = [_ranker(name, number) for number in range(num_queries) for name in own]
        weights = retriever_weights and [*retriever_weights] * num_queries
        kept = keeping_weights(rankers, weights, _RRF_CONSTANT)
        self._fusion = Fusion(aggregator, {**kept, **(settings or {})}, stream, learn=learn)
        _ = self.aggregator  # Making it compiles the kernels, for which no search should wait.

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query = query_bundle.query_str
        calls = self._calls(query_bundle, self._get_queries(query) if self.num_queries > 1 else [])
        if self.use_async:
            return self.fuse(query, asyncio_run(_all_at_once(calls)))
        results = {}
        for ranker, (retriever, bundle) in calls.items():
            try:
                results[ranker] = retriever.retrieve(bundle)
            except Exception as error:
                results[ranker] = error
        return self.fuse(query, results)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        query = query_bundle.query_str
        rewrites = await self._aget_queries(query) if self.num_queries > 1 else []
        return self.fuse(query, await _all_at_once(self._calls(query_bundle, rewrites)))

    def _calls(self, original: QueryBundle, rewrites: list[QueryBundle]) -> dict[str, Any]:
        return {
            _ranker(name, number): (retriever, bundle)
            for number, bundle in enumerate([original, *rewrites])
            for name, retriever in self.retrievers.items()
        }

    def fuse(self, query: str, results: Results) -> list[NodeWithScore]:
        """Fuse the nodes that each retriever has already returned for the query, by its name."""
        retrieved = {
            name: found if isinstance(found, BaseException) else _read(found)
            for name, found in results.items()
        }
        _merge_twins([each for each in retrieved.values() if isinstance(each, Retrieved)])
        fused = self._fusion.fuse(query, retrieved, self.similarity_top_k)
        best = zip(fused.hits or (), fused.scores, strict=True)
        return _as_scored_nodes([{"node": node, "score": score} for node, score in best])

    def _id_of(self, document: Any) -> Any:
        return getattr(document, "node_id", document)

    def _get_fusion(self) -> Fusion:
        return self._fusion


def _ranker(name: str, rewrite: int) -> str:
    return f"{name}, rewrite {rewrite}" if rewrite else name


async def _all_at_once(calls: dict[str, Any]) -> Results:
    searches = (retriever.aretrieve(bundle) for retriever, bundle in calls.values())
    return dict(zip(calls, await asyncio.gather(*searches, return_exceptions=True), strict=True))


def _read(scored: list[NodeWithScore]) -> Retrieved:
    nodes = [each.node for each in scored]
    return Retrieved(nodes, [node.id_ for node in nodes], [each.score for each in scored])


def _merge_twins(lists: list[Retrieved]) -> None:
    """Two indexes of one document give its nodes different ids. Equal nodes become the first.

    LlamaIndex compares nodes by a hash that is slow to work out, so equal texts are sought first.
    """
    by_id: dict[str, BaseNode] = {}
    for nodes, ids, _ in lists:
        by_id.update(zip(ids, nodes, strict=True))
    if len({getattr(node, "text", None) for node in by_id.values()}) < len(by_id):
        first: dict[str, BaseNode] = {}
        for nodes, ids, _ in lists:
            nodes[:] = [first.setdefault(node.hash, node) for node in nodes]
            ids[:] = [node.id_ for node in nodes]
