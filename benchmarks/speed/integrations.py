"""Each integration, learning included, against its framework's own RRF.

Both sides are given results that are already retrieved, so only the fusing is timed. A second
row times the whole call that users make, with retrievers that take no time.
"""

import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import cycle, islice, starmap

import msgpack

from benchmarks.speed import workloads
from benchmarks.speed.items import timed
from benchmarks.speed.timing import Row
from ulara import Aggregator

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "false"

_SHAPE = workloads.Shape(3, 100, texts=True)
_NAMES = [f"ranker-{number}" for number in range(_SHAPE.rankers)]
_REQUESTS, _ROUND, _ROUNDS = 1024, 256, 4
"""A round has so many requests that it holds several batches of learning."""
_current: dict[str, list] = {}

Rivals = tuple[Callable, Callable, Callable]
"""What makes a document from a hit's fields, and our call and theirs on a query and lists."""


def _langchain(aggregator: Aggregator, top: int | None) -> Rivals:
    from langchain_classic.retrievers import EnsembleRetriever
    from langchain_core.documents import Document
    from langchain_core.runnables import RunnableLambda

    from ulara.integrations.langchain import UlaraRetriever

    retrievers = [RunnableLambda(list, name=name) for name in _NAMES]
    ours = UlaraRetriever(retrievers=retrievers, k=top, aggregator=aggregator)
    theirs = EnsembleRetriever(retrievers=retrievers)
    return (
        lambda item, score, text: Document(text),
        lambda query, lists: ours.fuse(query, list(lists.values())),
        lambda _, lists: theirs.weighted_reciprocal_rank(list(lists.values()))[:top],
    )


def _llama_index(aggregator: Aggregator, top: int | None) -> Rivals:
    from llama_index.core.llms import MockLLM
    from llama_index.core.retrievers import QueryFusionRetriever
    from llama_index.core.schema import NodeWithScore, TextNode

    from ulara.integrations.llama_index import UlaraRetriever

    ours = UlaraRetriever([None] * len(_NAMES), similarity_top_k=top, aggregator=aggregator)
    theirs = QueryFusionRetriever([None] * len(_NAMES), MockLLM())
    return (
        lambda item, score, text: NodeWithScore(node=TextNode(id_=item, text=text), score=score),
        ours.fuse,
        lambda _, lists: theirs._reciprocal_rerank_fusion(lists)[:top],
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


def _asking(search: Callable[[str], list], top: int | None) -> Callable[[str, dict], list]:
    def ask(query: str, lists: dict[str, list]) -> list:
        _current.update(lists)
        return search(query)[:top]

    return ask


def _haystack(aggregator: Aggregator, top: int | None) -> Rivals:
    from haystack import Document
    from haystack.components.joiners import DocumentJoiner

    from ulara.integrations.haystack import UlaraJoiner

    ours = UlaraJoiner(_NAMES, top_k=top, aggregator=aggregator)
    theirs = DocumentJoiner("reciprocal_rank_fusion", top_k=top)
    return (
        lambda item, score, text: Document(id=item, content=text, score=score),
        lambda query, lists: ours.run(query, **lists)["documents"],
        lambda _, lists: theirs.run(lists.values())["documents"],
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

    def call(fusion: pt.Transformer, topics: pd.DataFrame, results: dict) -> pd.DataFrame:
        frames.update(results)
        return fusion(topics)

    def as_frames(query: str, lists: dict[str, list]) -> tuple[pd.DataFrame, dict]:
        topic = {"qid": "1", "query": query}
        columns = ["docno", "score"]
        results = {n: pd.DataFrame(p, columns=columns).assign(**topic) for n, p in lists.items()}
        return pd.DataFrame([topic]), results

    return as_frames, partial(call, ours), partial(call, theirs)


@cache
def _stored_requests() -> list[bytes]:
    messages = workloads.requests(_SHAPE, _REQUESTS * _SHAPE.rankers * _SHAPE.depth)
    return [
        msgpack.packb([each.query, {r.ranker: list(map(_hit, r.items)) for r in each.rankings}])
        for each in messages
    ]


def _hit(item: dict) -> tuple[str, float, str]:
    """The text ends with the id, since frameworks tell documents apart by their texts."""
    return item["id"], item["score"], f"{item['text']} {item['id']}"


def _row(
    name: str, rivals_of: Callable[..., Rivals], top: int | None, target: float | None = 2
) -> Row:
    aggregator, stored = Aggregator(), cycle(_stored_requests())
    make, ours, theirs = rivals_of(aggregator, top)

    def request(query: str, lists: dict[str, list]) -> tuple:
        if rivals_of is _pyterrier:
            return make(query, {name: [hit[:2] for hit in hits] for name, hits in lists.items()})
        return query, {name: list(starmap(make, hits)) for name, hits in lists.items()}

    def fresh() -> list[tuple]:
        return list(starmap(request, map(msgpack.unpackb, islice(stored, _ROUND))))

    # A stream's first requests are learned from in shorter batches, which cost more.
    for _ in range(_REQUESTS // _ROUND):
        for each in fresh():
            found = ours(*each)
    if len(found) != len(theirs(*each)):
        raise AssertionError(f"{name}: the output is incomplete")
    costs = timed(fresh, lambda each: ours(*each), lambda each: theirs(*each), rounds=_ROUNDS)
    return Row(name, str(_SHAPE), *costs, "µs", target)


def integration_rows(top: int | None) -> Iterator[Row]:
    yield _row("LangChain", _langchain, top)
    yield _row("LlamaIndex", _llama_index, top)
    yield _row("LangChain, the whole call", _langchain_call, top, None)
    yield _row("LlamaIndex, the whole call", _llama_index_call, top, None)
    yield _row("Haystack", _haystack, top)
    yield _row("PyTerrier", _pyterrier, top)
