"""A LlamaIndex retriever that replaces `QueryFusionRetriever`. It needs `ulara[llama-index]`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import partial
from itertools import zip_longest
from typing import Any

from llama_index.core import Settings
from llama_index.core.async_utils import asyncio_run
from llama_index.core.constants import DEFAULT_SIMILARITY_TOP_K
from llama_index.core.llms import MockLLM
from llama_index.core.llms.utils import resolve_llm
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import BaseNode, NodeWithScore, QueryBundle
from pydantic import Field, SerializeAsAny, SkipValidation, TypeAdapter

from ulara.aggregator import Aggregator
from ulara.aggregator.gathering import Answer, Rankers
from ulara.aggregator.probing import EVERY_SECONDS
from ulara.fusion.method import normalised_spec
from ulara.integrations.arguments import (
    context_from,
    joined_settings,
    ranker_names,
    weights_by_name,
)
from ulara.integrations.fusion import Fusion, Retrieved, SearchArguments
from ulara.integrations.integration import ContextSource, RetrievingIntegration
from ulara.integrations.original import best_first, reciprocal_rank_sums
from ulara.integrations.searches import Origin
from ulara.schemas.context import Context
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import DEFAULT_STREAM

_RRF, _RRF_CONSTANT = "reciprocal_rerank", 59  # LlamaIndex adds 60 to ranks that start at 0.
_OPENING = 32
"""Most texts differ within so many characters, which are quicker to compare than the whole."""

_Answers = Mapping[str, Sequence[list[NodeWithScore] | BaseException]]
"""By retriever, its nodes or its error for the query and then for each rewrite."""

log = logging.getLogger(__name__)


class FusedNode(NodeWithScore):
    """A retriever's own node with its fused score, and the search that returned it."""

    # Checking the class of a node that a retriever has returned would take a third of the time.
    node: SerializeAsAny[SkipValidation[BaseNode]]
    origin: SkipValidation[Origin] = Field(Origin("", DEFAULT_STREAM), exclude=True, repr=False)

    @property
    def request_id(self) -> str:
        """The id of the search, which is empty if it was not learned from."""
        return self.origin.request_id


# One call for the whole list is twice as fast as making each node by itself.
_as_fused_nodes = TypeAdapter(list[FusedNode]).validate_python


class UlaraRetriever(RetrievingIntegration, QueryFusionRetriever):
    """Fuses several retrievers' nodes, and learns how far to trust each retriever.

    It returns the retrievers' own nodes, each with its fused `score` and the search's `request_id`.
    A retriever that raises or is late is left out of that search, unless all are.
    """

    def __init__(
        self,
        retrievers: Sequence[BaseRetriever],
        llm: Any = None,
        query_gen_prompt: str | None = None,
        mode: str = _RRF,
        similarity_top_k: int = DEFAULT_SIMILARITY_TOP_K,
        num_queries: int = 1,
        use_async: bool = True,
        verbose: bool = False,
        callback_manager: Any = None,
        objects: Any = None,
        object_map: Any = None,
        retriever_weights: Sequence[float] | None = None,
        *,
        collapse: str | None = None,
        names: Sequence[str] | None = None,
        learn: bool = True,
        stream: str = DEFAULT_STREAM,
        context: ContextSource = None,
        versions: dict[str, Any] | None = None,
        visitor: Callable[[], str | int | None] | None = None,
        deadline: float | None = None,
        probes: Sequence[str] | None = None,
        probe_every: float = EVERY_SECONDS,
        settings: Mapping[str, Any] | None = None,
        aggregator: Aggregator | None = None,
        **more_settings: Any,
    ) -> None:
        """Make a retriever. The arguments that are not described are `QueryFusionRetriever`'s.

        Args:
            retrievers: The retrievers to fuse.
            llm: The model that rewrites the query, if `num_queries` is over 1.
            mode: It may only be `reciprocal_rerank`. Choose another method with `method`.
            num_queries: How many queries to run, the original among them. A retriever's results
                for all of them count as one list.
            retriever_weights: If they are unequal, they stay in force, with RRF. Leave them out
                to learn them. `method="rrf"` is LlamaIndex's own RRF, which does not use them.
            collapse: `ref_doc_id`, or a metadata field. Of the nodes that share a value, only the
                best is kept.
            names: A name for each retriever, for weights and alerts. By default it is its class's.
            learn: Whether to learn from each search.
            stream: The model to use.
            context: Whatever else changes the results, such as the retrievers' filters, or a
                function that returns it for each search.
            versions: Which deployment of each retriever answers, by its name.
            visitor: A function that says who is searching, for clicks and holdouts.
            deadline: How many seconds to wait for the retrievers, which are then asked at once.
            probes: Fixed queries to ask the retrievers on a thread.
            probe_every: The seconds between two rounds of them.
            settings: The arguments of the `Aggregator` to make, such as `state`.
            aggregator: An `Aggregator` to use in place of a new one.
            **more_settings: More of `settings`.
        """
        if mode != _RRF:
            raise SettingsError("mode: leave it out, and name any other method with `method`")
        if not (visitor is None or callable(visitor)):
            raise SettingsError("visitor: give a function that says who is searching")
        if llm:
            self.llm = resolve_llm(llm, callback_manager)
        else:
            # The default model would be loaded, though without rewrites it is never asked.
            self.llm = Settings.llm if num_queries > 1 else None
        super().__init__(
            retrievers=list(retrievers),
            llm=self.llm or MockLLM(),
            query_gen_prompt=query_gen_prompt,
            mode=mode,
            similarity_top_k=similarity_top_k,
            num_queries=num_queries,
            use_async=use_async,
            verbose=verbose,
            callback_manager=callback_manager,
            objects=objects,
            object_map=object_map,
        )
        self.names = ranker_names(names, [type(each).__name__ for each in retrievers])
        self.retrievers = dict(zip(self.names, retrievers, strict=True))
        self.verbose, self.collapse, self.learn, self.stream = verbose, collapse, learn, stream
        self.context, self.versions, self.deadline = context, versions, deadline
        self.visitor, self.probes, self.probe_every = visitor, probes, probe_every
        settings = joined_settings(settings, more_settings)
        weights = weights_by_name(self.names, retriever_weights)
        method = aggregator.plan(stream).fuser.method.name if aggregator else settings.get("method")
        if len(set(weights.values())) > 1 and normalised_spec(method or "") == "rrf":
            log.warning("LlamaIndex's RRF does not use retriever_weights: set `fixed_weights`")
            weights = {}
        self.retriever_weights = list(weights.values())
        self.fusion = Fusion(aggregator, settings, weights, _RRF_CONSTANT, _RRF_CONSTANT)
        self._start()

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        bundles, context = [query_bundle], _context_of(query_bundle)
        if self.num_queries > 1:
            bundles += self._rewrites(
                query_bundle, self._model().complete(self._prompt(query_bundle))
            )
        # Many a retriever blocks the event loop, so only threads can keep a deadline.
        if self.use_async and self.deadline is None:
            answers = asyncio_run(self._ask_async(self._calls(bundles, is_async=True)))
        else:
            answers = self._ask(self._calls(bundles, is_async=False))
        return self._fuse_answers(bundles, context, answers)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        bundles, context = [query_bundle], _context_of(query_bundle)
        if self.num_queries > 1:
            response = await self._model().acomplete(self._prompt(query_bundle))
            bundles += self._rewrites(query_bundle, response)
        answers = await self._ask_async(self._calls(bundles, is_async=True))
        return self._fuse_answers(bundles, context, answers)

    def _model(self) -> Any:
        return self.llm or Settings.llm

    def _prompt(self, original: QueryBundle) -> str:
        template: str = self.query_gen_prompt
        return template.format(num_queries=self.num_queries - 1, query=original.query_str)

    def _rewrites(self, original: QueryBundle, response: Any) -> list[QueryBundle]:
        """Return the model's queries, which come one to a line, less any repeats."""
        lines = [line.strip() for line in response.text.strip("`").split("\n") if line.strip()]
        if self.verbose:
            print("Generated queries:", *lines, sep="\n")
        distinct = dict.fromkeys(lines[: self.num_queries - 1])
        return [QueryBundle(line) for line in distinct if line != original.query_str]

    def _calls(self, bundles: list[QueryBundle], *, is_async: bool) -> Rankers:
        calls = {}
        for number, bundle in enumerate(bundles):
            for name, each in self.retrievers.items():
                # Without a coroutine of its own, a retriever blocks the loop past the deadline.
                blocks = type(each)._aretrieve is BaseRetriever._aretrieve
                needs_thread = not is_async or (blocks and self.deadline is not None)
                call = each.retrieve if needs_thread else partial(_aretrieve, each)
                # A retriever may write its embedding into the bundle, so threads share none.
                own = bundle if self.deadline is None else copy(bundle)
                calls[f"{number} {name}"] = partial(call, own)
        return calls

    def _fuse_answers(
        self, bundles: list[QueryBundle], context: Context, answers: dict[str, Answer]
    ) -> list[NodeWithScore]:
        results = {
            name: [answers[f"{number} {name}"].results for number in range(len(bundles))]
            for name in self.retrievers
        }
        search = self._search(bundles[0].query_str, context)
        latencies = {name: answers[f"0 {name}"].latency_ms for name in self.retrievers}
        return self._fuse(search._replace(latencies=latencies), results)

    def fuse(
        self,
        query: str,
        results: Mapping[str, list[NodeWithScore] | BaseException],
        *,
        context: Context | None = None,
    ) -> list[NodeWithScore]:
        """Fuse the nodes that each retriever has already returned for the query, by its name."""
        answers = {name: [found] for name, found in results.items()}
        return self._fuse(self._search(query, context), answers)

    def _search(self, query: str, context: Context | None) -> SearchArguments:
        if self.mode != _RRF:
            raise SettingsError("mode: leave it as it is, and call `aggregator.set_method`")
        weights = weights_by_name(self.names, self.retriever_weights)
        if (field := self.collapse) and field != "ref_doc_id":
            field = f"metadata.{field}"
        return SearchArguments(
            query=query,
            stream=self.stream,
            learn=self.learn,
            top=self.similarity_top_k,
            weights=weights,
            k=_RRF_CONSTANT,
            context=self._context(context),
            versions=self.versions,
            collapse=field,
            visitor=self.visitor() if self.visitor else None,
        )

    def _fuse(self, search: SearchArguments, answers: _Answers) -> list[NodeWithScore]:
        lists = {
            name: [_read(each) for each in own if not isinstance(each, BaseException)]
            for name, own in answers.items()
        }
        _merge_twins([each for turn in zip_longest(*lists.values()) for each in turn if each])
        results: dict[str, Any] = {name: own or answers[name][0] for name, own in lists.items()}
        if search.top == 0:
            return []
        nodes, scores, origin = self.fusion.fuse(search, results, partial(_original_rrf, answers))
        fused: list[NodeWithScore] = _as_fused_nodes(
            [
                {"node": node, "score": score, "origin": origin}
                for node, score in zip(nodes, scores, strict=True)
            ]
        )
        return fused

    def _retrieve_alone(self, name: str, query: str) -> Retrieved:
        nodes, _, scores = _read(self.retrievers[name].retrieve(query))
        return Retrieved(nodes, [node.hash for node in nodes], scores)

    def _id_of(self, document: Any) -> Any:
        return getattr(document, "node_id", document)

    def _origin_of(self, document: Any) -> Origin | None:
        return document.origin if isinstance(document, FusedNode) and document.request_id else None


def _context_of(bundle: QueryBundle) -> Context:
    """Return what a caller's bundle holds besides the query's text."""
    vector = None if bundle.embedding is None else hash(tuple(bundle.embedding))
    texts = bundle.custom_embedding_strs
    return context_from({"image": bundle.image_path, "embedded": texts, "embedding": vector})


async def _aretrieve(retriever: BaseRetriever, bundle: QueryBundle) -> Any:
    """LlamaIndex wraps `aretrieve` in an object that does not look like a coroutine function."""
    return await retriever.aretrieve(bundle)


def _by_score(scored: list[NodeWithScore]) -> list[NodeWithScore]:
    return sorted(scored, key=lambda each: each.score or 0.0, reverse=True)


def _read(scored: list[NodeWithScore]) -> Retrieved:
    """Nodes in no order are sorted by score. Rising scores are distances, so their order stays."""
    scores = [each.score for each in scored]
    try:
        if (falling := sorted(scores, reverse=True)) != scores and falling[::-1] != scores:
            scored, scores = _by_score(scored), falling
    except TypeError:
        pass  # Some have no score.
    nodes = [each.node for each in scored]
    return Retrieved(nodes, [node.id_ for node in nodes], scores)


def _merge_twins(lists: list[Retrieved]) -> None:
    """Two indexes of one document give its nodes different ids. Equal nodes become the last.

    LlamaIndex compares nodes by a hash that is slow to work out, so equal texts are sought first.
    """
    by_id: dict[str, BaseNode] = {}
    for nodes, ids, _ in lists:
        by_id.update(zip(ids, nodes, strict=True))
    texts = [getattr(node, "text", "") for node in by_id.values()]
    if len({text[:_OPENING] for text in texts}) == len(texts) or len(set(texts)) == len(texts):
        return
    counts = Counter(texts)
    alike = {item for item, text in zip(by_id, texts, strict=True) if counts[text] > 1}
    last: dict[str, BaseNode] = {}
    for nodes, ids, _ in reversed(lists):
        for place in reversed([place for place, item in enumerate(ids) if item in alike]):
            nodes[place] = node = last.setdefault(nodes[place].hash, nodes[place])
            ids[place] = node.id_


def _original_rrf(answers: _Answers, weights: dict[str, float], top: int | None) -> Retrieved:
    """Do as `QueryFusionRetriever`, which goes query by query and compares nodes by their hash."""
    lists, by_list = [], []
    nodes: dict[str, BaseNode] = {}
    for of_query in zip(*(answers[name] for name in weights), strict=True):
        for scored, weight in zip(of_query, weights.values(), strict=True):
            if not isinstance(scored, BaseException):
                own = [each.node for each in _by_score(scored)]
                lists.append(hashes := [node.hash for node in own])
                by_list.append(weight)
                nodes.update(zip(hashes, own, strict=True))
    sums = reciprocal_rank_sums(lists, by_list, _RRF_CONSTANT)
    best = best_first(sums, top)
    found = [nodes[key] for key in best]
    return Retrieved(found, [node.id_ for node in found], [sums[key] for key in best])
