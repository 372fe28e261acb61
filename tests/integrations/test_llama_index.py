import asyncio
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.llms import CompletionResponse, MockLLM
from llama_index.core.retrievers import BaseRetriever, QueryFusionRetriever
from llama_index.core.schema import (
    ImageNode,
    NodeRelationship,
    NodeWithScore,
    RelatedNodeInfo,
    TextNode,
)

from tests.engine.drive import Pipeline
from tests.integrations.world import (
    ID_LISTS,
    NAMES,
    QUERIES,
    has_learned,
    quickly,
    run_manual,
    search,
)
from ulara import Aggregator, UlaraError
from ulara.integrations.llama_index import UlaraRetriever
from ulara.producer.packing import Packer
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings


class Search(BaseRetriever):
    def __init__(self, name, prefix=""):
        super().__init__()
        self.name, self.prefix, self.ended = name, prefix, threading.Event()

    def _retrieve(self, query_bundle):
        if self.name == "broken":
            raise ConnectionError
        if self.name == "slow":
            self.ended.wait(60)
        return [
            NodeWithScore(node=TextNode(id_=self.prefix + item, text=item), score=score)
            for item, score in search(self.name, query_bundle.query_str)
        ]


RETRIEVERS = list(map(Search, NAMES))


def test_the_manual_s_switch():
    shown = run_manual("LlamaIndex")
    assert len(shown["nodes"]) == 2
    assert shown["retriever"].aggregator.counts() == {"requests": 1, "feedback": 1}


def test_it_learns_and_sinks_the_junk():
    retriever = UlaraRetriever(RETRIEVERS, names=NAMES, similarity_top_k=8, use_async=False)
    for query in QUERIES:
        retriever.retrieve(query)
    assert has_learned(retriever.aggregator)
    nodes = retriever.retrieve("new")
    assert (len(nodes), [each.text for each in nodes if "junk" in each.text]) == (8, [])
    assert (
        retriever.feedback("new", scores=[(each, -n) for n, each in enumerate(nodes)]).matched == 8
    )


def test_with_rrf_it_merges_and_scores_as_the_framework_does():
    two_indexes = [Search("bm25", "one-"), Search("dense", "two-"), Search("junk")]
    options = {"mode": "reciprocal_rerank", "num_queries": 1, "similarity_top_k": 99}
    theirs = QueryFusionRetriever(two_indexes, MockLLM(), **options).retrieve("q")
    retriever = UlaraRetriever(two_indexes, settings={"method": "rrf:k=59"}, **options)
    ours = retriever.retrieve("q")
    assert {n.text: n.score for n in ours} == pytest.approx({n.text: n.score for n in theirs})
    assert retriever.feedback("q", shown=ours, clicks=ours[1:2]).matched == len(ours)


class Rewriter(MockLLM):
    def complete(self, prompt, **_):
        return CompletionResponse(text="```\n1\n\n q\n2\n1\n3\n```")


class Listed(BaseRetriever):
    """It gives each query another turn of its list, under ids of its own."""

    def __init__(self, name, texts, scores):
        super().__init__()
        self.name, self.texts, self.scores = name, texts, scores

    def _retrieve(self, query_bundle):
        turn = "q123".index(query_bundle.query_str)
        return [
            NodeWithScore(node=TextNode(id_=f"{self.name}-{n}", text=text), score=score)
            for (n, text), score in zip([*enumerate(self.texts)][turn:], self.scores, strict=False)
        ]


@quickly
@given(
    ID_LISTS,
    st.lists(st.sampled_from([None, -1.0, 0.0, 0.5, 2.0]), min_size=6, max_size=6),
    st.tuples(st.integers(1, 9), st.integers(1, 6), st.booleans()),
    st.none() | st.lists(st.sampled_from([0.5, 2]), min_size=4, max_size=4),
)
def test_with_rrf_it_equals_the_original(lists, scores, options, weights):
    retrievers = [Listed(n, texts, scores[n:]) for n, texts in enumerate(lists)]
    arguments = retrievers, Rewriter(), None, "reciprocal_rerank", *options
    keywords = {"retriever_weights": weights and weights[: len(lists)]}
    ours = UlaraRetriever(*arguments, **keywords, method="rrf").retrieve("q")
    theirs = QueryFusionRetriever(*arguments, **keywords).retrieve("q")
    assert [(n.node, n.score) for n in ours] == [(n.node, n.score) for n in theirs]


def test_by_default_nodes_in_no_order_are_sorted_and_distances_are_not():
    def order(*scores):
        retriever = UlaraRetriever([Listed(0, "abc", scores)], similarity_top_k=3)
        return "".join(each.text for each in retriever.retrieve("q"))

    assert (order(1, 3, 2), order(1, 2, 3), order(None, None, None)) == ("bca", "abc", "abc")


def test_labels_reach_the_search_that_returned_their_nodes():
    user = [1]
    retriever = UlaraRetriever(RETRIEVERS, context=lambda: {"user": user[0]}, stream="s")
    first, user[0] = retriever.retrieve("q"), 2
    assert retriever.retrieve("q")[0].request_id != first[0].request_id
    result = retriever.feedback("q", shown=first, clicks=first[1:])
    assert (result.request_id, result.stream, result.matched) == (first[0].request_id, "s", 2)
    with pytest.raises(UlaraError, match="different searches"):
        retriever.feedback("q", judgments={first[0].node_id: 1})


@pytest.mark.parametrize("is_async", [False, True])
def test_a_late_retriever_is_left_out(is_async):
    retriever = UlaraRetriever([slow := Search("slow"), Search("bm25")], deadline=0.5)
    found = asyncio.run(retriever.aretrieve("q")) if is_async else retriever.retrieve("q")
    slow.ended.set()
    assert [each.text for each in found] == [item for item, _ in search("bm25", "q")[:2]]
    assert retriever.aggregator.health()["rankers"]["Search-1"]["answer_rate"] == 0


def test_its_retrievers_can_be_probed(caplog):
    retriever = UlaraRetriever(RETRIEVERS, names=NAMES, versions={"dense": "v2"})
    retriever.probe(["a", "b"])
    assert (retriever.aggregator.counts(), caplog.text) == ({"probes": 2}, "")


@pytest.mark.parametrize("field", ["ref_doc_id", "file"])
def test_collapse_keeps_the_best_chunk_of_each_document(field):
    def chunk(text):
        source = {NodeRelationship.SOURCE: RelatedNodeInfo(node_id=text[0])}
        node = TextNode(text=text, metadata={"file": text[0]}, relationships=source)
        return NodeWithScore(node=node)

    retriever = UlaraRetriever(RETRIEVERS[:1], collapse=field)
    found = retriever.fuse("q", {"Search": list(map(chunk, ["a1", "a2", "b1"]))})
    assert [each.text for each in found] == ["a1", "b1"]


def test_nodes_without_text_or_scores_stay_apart():
    images = [NodeWithScore(node=ImageNode(image=data)) for data in ("AA==", "AQ==")]
    retriever = UlaraRetriever(RETRIEVERS[:1])
    assert [each.node for each in retriever.fuse("q", {"a": images})] == [i.node for i in images]
    assert retriever.aggregator.counts() == {"requests": 1}


@pytest.mark.parametrize("way", ["aretrieve", "use_async", "in turn"])
def test_callbacks_rewrites_and_failures(way):
    def retrieve(*names, **options):
        retrievers = list(map(Search, names))
        made = UlaraRetriever(retrievers, names=names, use_async=way != "in turn", **options)
        return made, asyncio.run(made.aretrieve("q")) if way == "aretrieve" else made.retrieve("q")

    handler = LlamaDebugHandler(print_trace_on_end=False)
    options = {"llm": MockLLM(), "num_queries": 2, "callback_manager": CallbackManager([handler])}
    retriever, nodes = retrieve("bm25", "broken", **options)
    assert handler.get_event_pairs(CBEventType.RETRIEVE)[0][1].payload["nodes"] == nodes
    rates = {n: r["answer_rate"] for n, r in retriever.aggregator.health()["rankers"].items()}
    assert rates == {"bm25": 1, "broken": 0}
    with pytest.raises(ConnectionError):
        retrieve("broken")


def test_another_mode_is_refused_rather_than_ignored():
    with pytest.raises(UlaraError, match="mode"):
        UlaraRetriever(RETRIEVERS, mode="relative_score")


def test_nodes_go_straight_into_an_aggregator_and_a_producer():
    nodes = RETRIEVERS[0].retrieve("q")
    fused = Aggregator(method="combsum").fuse({"index": nodes})
    assert (list(map(id, fused.hits)), fused.scores[1]) == (list(map(id, nodes)), 8 / 9)
    _, record = Packer(Settings()).pack(Message("r", as_rankings({"index": nodes})))
    hit = Pipeline().send(record)[0]["hits"][0]
    assert (hit["id"], hit["text"], hit["node"]["id_"]) == (nodes[0].node_id,) * 3
