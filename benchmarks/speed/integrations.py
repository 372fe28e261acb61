"""Each integration, learning included, against its framework's own RRF.

Both sides are given results that are already retrieved, so only the fusing is timed. A second
row times the whole call that users make, with retrievers that take no time.
"""

import os
from collections.abc import Callable, Iterator
from itertools import count

from benchmarks.speed.items import as_items, scored_lists, timed
from benchmarks.speed.timing import Row
from benchmarks.speed.workloads import Shape
from ulara import Aggregator

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"

_SHAPE = Shape(3, 100)
_NAMES = [f"ranker-{number}" for number in range(_SHAPE.rankers)]
_PASSAGE = " is one of the teas that this passage is about." * 10
_queries = map("query {}".format, count())
_current: dict[str, list] = {}

Rivals = tuple[Callable, Callable, Callable]
"""What makes a document from an id and a score, and our call and theirs on lists of those."""


def _langchain(aggregator: Aggregator, top: int | None) -> Rivals:
    from langchain_classic.retrievers import EnsembleRetriever
    from langchain_core.documents import Document
    from langchain_core.runnables import RunnableLambda

    from ulara.integrations.langchain import UlaraRetriever

    retrievers = [RunnableLambda(list, name=name) for name in _NAMES]
    ours = UlaraRetriever(retrievers=retrievers, k=top, aggregator=aggregator)
    theirs = EnsembleRetriever(retrievers=retrievers)
    return (
        lambda item, _: Document(item + _PASSAGE),
        lambda lists: ours.fuse(next(_queries), list(lists.values())),
        lambda lists: theirs.weighted_reciprocal_rank(list(lists.values()))[:top],
    )


def _llama_index(aggregator: Aggregator, top: int | None) -> Rivals:
    from llama_index.core.llms import MockLLM
    from llama_index.core.retrievers import QueryFusionRetriever
    from llama_index.core.schema import NodeWithScore, TextNode

    from ulara.integrations.llama_index import UlaraRetriever

    ours = UlaraRetriever([None] * len(_NAMES), similarity_top_k=top, aggregator=aggregator)
    theirs = QueryFusionRetriever([None] * len(_NAMES), MockLLM())
    return (
        lambda item, s: NodeWithScore(node=TextNode(id_=item, text=item + _PASSAGE), score=s),
        lambda lists: ours.fuse(next(_queries), lists),
        lambda lists: theirs._reciprocal_rerank_fusion(lists)[:top],
    )


def _langchain_call(aggregator: Aggregator, top: int | None) -> Rivals:
    from langchain_classic.retrievers import EnsembleRetriever
    from langchain_core.retrievers import BaseRetriever

    from ulara.integrations.langchain import UlaraRetriever

    class Stored(BaseRetriever):
        def _get_relevant_documents(self, query: str, *, run_manager: object) -> list:
            return _current[self.name]

    retrievers = [Stored(name=name) for name in _NAMES]
    ours = UlaraRetriever(retrievers=retrievers, k=top, aggregator=aggregator)
    theirs = EnsembleRetriever(retrievers=retrievers)
    return _langchain(aggregator, top)[0], _asking(ours.invoke, top), _asking(theirs.invoke, top)


def _llama_index_call(aggregator: Aggregator, top: int | None) -> Rivals:
    from llama_index.core.llms import MockLLM
    from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever

    from ulara.integrations.llama_index import UlaraRetriever

    class Stored(BaseRetriever):
        def _retrieve(self, query_bundle: object) -> list:
            return _current[self.name]

    retrievers = [Stored() for _ in _NAMES]
    for name, retriever in zip(_NAMES, retrievers, strict=True):
        retriever.name = name
    arguments = retrievers, MockLLM(), None, "reciprocal_rerank", top, 1
    ours = UlaraRetriever(*arguments, names=_NAMES, aggregator=aggregator).retrieve
    theirs = QueryFusionRetriever(*arguments).retrieve
    return _llama_index(aggregator, top)[0], _asking(ours, top), _asking(theirs, top)


def _asking(search: Callable[[str], list], top: int | None) -> Callable[[dict], list]:
    def ask(lists: dict[str, list]) -> list:
        _current.update(lists)
        return search(next(_queries))[:top]

    return ask


def _haystack(aggregator: Aggregator, top: int | None) -> Rivals:
    from haystack import Document
    from haystack.components.joiners import DocumentJoiner

    from ulara.integrations.haystack import UlaraJoiner

    ours = UlaraJoiner(_NAMES, top_k=top, aggregator=aggregator)
    theirs = DocumentJoiner("reciprocal_rank_fusion", top_k=top)
    return (
        lambda item, score: Document(id=item, content=item + _PASSAGE, score=score),
        lambda lists: ours.run(next(_queries), **lists)["documents"],
        lambda lists: theirs.run(lists.values())["documents"],
    )


def _pyterrier(aggregator: Aggregator, top: int | None) -> Rivals:
    import pandas as pd
    import pyterrier as pt
    from pyterrier_alpha import RRFusion

    from ulara.integrations.pyterrier import UlaraFusion

    frames = {}
    sources = [pt.apply.generic(lambda _, name=name: frames[name]) for name in _NAMES]
    ours = UlaraFusion(*sources, num_results=top, names=_NAMES, aggregator=aggregator)
    theirs = RRFusion(*sources, num_results=top or 1000)

    def call(fusion: pt.Transformer, request: tuple[pd.DataFrame, dict]) -> pd.DataFrame:
        frames.update(request[1])
        return fusion(request[0])

    def as_frames(lists: dict[str, list]) -> tuple[pd.DataFrame, dict]:
        topic = {"qid": "1", "query": next(_queries)}
        columns = ["docno", "score"]
        results = {n: pd.DataFrame(p, columns=columns).assign(**topic) for n, p in lists.items()}
        return pd.DataFrame([topic]), results

    return as_frames, lambda request: call(ours, request), lambda request: call(theirs, request)


def _row(
    name: str, rivals_of: Callable[..., Rivals], top: int | None, target: float | None = 2
) -> Row:
    aggregator, stored = Aggregator(), scored_lists(_SHAPE, 32 * 300)
    make, ours, theirs = rivals_of(aggregator, top)

    def fresh() -> list:
        if rivals_of is _pyterrier:
            return list(map(make, as_items(stored, lambda *pair: pair)))
        return as_items(stored, make)

    # A stream's first requests cost more. Other traffic would put its rankers in doubt.
    while aggregator.counts().get("requests", 0) < 1100:
        for request in fresh():
            ours(request)
    if len(ours(request := fresh()[0])) != len(theirs(request)):
        raise AssertionError(f"{name}: the output is incomplete")
    return Row(name, str(_SHAPE), *timed(fresh, ours, theirs), "µs", target)


def integration_rows(top: int | None) -> Iterator[Row]:
    yield _row("LangChain", _langchain, top)
    yield _row("LlamaIndex", _llama_index, top)
    yield _row("LangChain, the whole call", _langchain_call, top, None)
    yield _row("LlamaIndex, the whole call", _llama_index_call, top, None)
    yield _row("Haystack", _haystack, top)
    yield _row("PyTerrier", _pyterrier, top)
