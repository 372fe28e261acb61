import asyncio
import copy
import gc
import pickle
import threading
import uuid

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from langchain_classic.retrievers import EnsembleRetriever
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.vectorstores import InMemoryVectorStore

from tests.integrations.world import (
    ID_LISTS,
    NAMES,
    QUERIES,
    WEIGHTS,
    has_learned,
    quickly,
    run_manual,
    search,
)
from tests.worker.deployment import eventually
from ulara import Aggregator, InvalidMessageError, UlaraError
from ulara.integrations.langchain import UlaraRetriever
from ulara.schemas.hits import texts_of


class Search(BaseRetriever):
    k: int = 10

    def _get_relevant_documents(self, query):
        found = search(self.name, query)[: self.k]
        return [Document(f"{item} " * 400, metadata={"key": item, "score": s}) for item, s in found]


RETRIEVERS = [Search(name=name) for name in NAMES]


def test_a_refused_argument_is_named_and_no_token_is_quoted():
    with pytest.raises(ValueError, match="wieghts: there is no such setting") as refused:
        UlaraRetriever(retrievers=RETRIEVERS, wieghts=[1, 2, 3], judge_token="hush")
    assert "hush" not in str(refused.value)


def keys(documents):
    return [each.metadata["key"] for each in documents]


def test_the_manual_s_switch():
    shown = run_manual("LangChain")
    assert sorted(each.page_content for each in shown["documents"]) == sorted(shown["texts"])
    assert shown["retriever"].aggregator.counts() == {"requests": 1, "feedback": 1}


@pytest.mark.parametrize("id_key", [None, "key"])
def test_it_learns_and_sinks_the_junk(id_key):
    retriever = UlaraRetriever(retrievers=RETRIEVERS, weights=[1 / 3] * 3, id_key=id_key, k=8)
    retriever.batch(QUERIES)
    assert has_learned(retriever.aggregator)
    found = keys(retriever.invoke("new"))
    assert (len(found), [key for key in found if "junk" in key]) == (8, [])


@quickly
@given(ID_LISTS, WEIGHTS, st.sampled_from([0, 7, 60]), st.sampled_from([None, "key"]), st.data())
def test_with_rrf_it_equals_the_original(lists, weights, c, id_key, data):
    weights = weights and weights[: len(lists)]
    assume(not weights or any(weights))
    documents = [
        [
            Document(item, metadata={"key": ord(item) % 6, "from": (n, at)})
            for at, item in enumerate(ids)
        ]
        for n, ids in enumerate(lists)
    ]
    retrievers = [RunnableLambda(lambda _, own=own: own) for own in documents]
    options = {"retrievers": retrievers, "weights": weights, "c": c, "id_key": id_key}
    is_kept = c != 60 or len(set(weights or ())) > 1
    ways = [{"method": "rrf"}, {"aggregator": Aggregator(method="rrf")}]
    way = data.draw(st.sampled_from([*ways, {}, {"aggregator": Aggregator()}] if is_kept else ways))
    assert UlaraRetriever(**options, **way).invoke("q") == EnsembleRetriever(**options).invoke("q")


def test_weights_may_be_assigned_or_given_for_one_call_and_controls_hold():
    def best(**options):
        return retriever.invoke("q", **options)[0].page_content

    retrievers = [RunnableLambda(lambda _, own=own: [own], name=own) for own in "ab"]
    for first in (None, [2, 1]):
        retriever = UlaraRetriever(retrievers=retrievers, weights=first)
        retriever.weights = [1, 3]
        assert (best(), best(weights=[3, 1])) == ("b", "a")
        retriever.aggregator.mute("b")
        assert retriever.invoke("q") == [Document("a")]
    retriever = UlaraRetriever(retrievers=retrievers, weights=[3, 1])
    assert retriever.aggregator.weights() == {"a": 0.75, "b": 0.25}
    retriever.aggregator.pin("b", 0.9)
    assert best() == best(weights=[5, 1]) == "b"
    retriever = UlaraRetriever(retrievers=retrievers, method="borda")
    assert (best(weights=[1, 3]), best(weights=[3, 1])) == ("b", "a")


@pytest.mark.parametrize("collapse", [None, "source"])
def test_equal_weights_for_one_call_or_none_replace_unequal_ones(collapse):
    def best(**options):
        return retriever.invoke("q", **options)[0].page_content

    lists = [[Document(text, metadata={"source": text})] for text in "abb"]
    retrievers = [RunnableLambda(lambda _, own=own: own) for own in lists]
    retriever = UlaraRetriever(retrievers=retrievers, weights=[9, 1, 1], collapse=collapse)
    assert (best(), best(weights=[1, 1, 1])) == ("a", "b")
    retriever.weights = None
    assert best() == "b"


def test_a_result_is_a_whole_copy_even_of_a_subclass():
    class Page(Document, extra="allow"):
        _cache: int = 7

    given = Page("tea", id="t", metadata={"page": 1}, colour="green")
    [found] = UlaraRetriever(retrievers=[RunnableLambda(lambda _: [given])]).invoke("q")
    assert (type(found), found.__getstate__()) == (Page, given.model_copy().__getstate__())
    found.page_content, found.colour, found._cache = "ice", "blue", 0
    assert (given.page_content, given.colour, given._cache) == ("tea", "green", 7)


def test_any_key_of_a_dict_may_identify_a_document():
    pages = [Document(str(key), metadata={"key": key}) for key in (("a", 1), ("a", 2), 1.5, True)]
    retriever = UlaraRetriever(retrievers=[RunnableLambda(lambda _: pages)], id_key="key")
    assert retriever.invoke("q") == pages
    assert retriever.feedback("q", judgments={("a", 2): 1, 1.5: 0}).matched == 2


def test_collapse_keeps_the_best_chunk_of_each_source():
    chunks = [Document(text, metadata={"source": text[0]}) for text in ("a1", "a2", "b1", "c1")]
    retriever = UlaraRetriever(retrievers=[RunnableLambda(lambda _: chunks)], k=2, method="rrf")
    assert retriever.invoke("q", collapse="source") == [chunks[0], chunks[2]]
    with pytest.raises(InvalidMessageError, match="no item has"):
        retriever.invoke("q", collapse="sorce")


@pytest.fixture
def fused_with(monkeypatch):
    """The options of each call of `Aggregator.fuse`."""
    calls, fuse = [], Aggregator.fuse
    monkeypatch.setattr(Aggregator, "fuse", lambda *a, **o: calls.append(o) or fuse(*a, **o))
    return calls


class Tenants(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager, tenant=None):
        return [Document(f"{tenant} {n}") for n in range(3)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_filter_reaches_every_retriever_or_the_search_is_refused(is_async, fused_with):
    def invoke(*retrievers, **options):
        ours = UlaraRetriever(retrievers=retrievers)
        return (
            asyncio.run(ours.ainvoke("q", **options)) if is_async else ours.invoke("q", **options)
        )

    store = InMemoryVectorStore.from_texts(["mine", "yours"], DeterministicFakeEmbedding(size=4))
    for _ in range(2):
        found = invoke(store.as_retriever(), filter=lambda each: each.page_content == "mine")
        assert [each.page_content for each in found] == ["mine"]
    assert fused_with[0]["context"] != fused_with[1]["context"]
    found = invoke(Tenants() | list, Tenants().with_config(tags=["x"]), tenant=7, k=1)
    assert (found, fused_with[-1]["context"]) == ([Document("7 0")], {"tenant": "7", "k": "1"})
    for unfiltered in (
        RETRIEVERS[0],
        RETRIEVERS[0].with_retry(),
        RETRIEVERS[0] | list,
        RunnablePassthrough() | Tenants(),
        RunnableLambda(lambda query: [query]),
        Tenants().with_fallbacks(RETRIEVERS),
        Tenants().configurable_alternatives(ConfigurableField(id="which"), other=RETRIEVERS[0]),
    ):
        with pytest.raises(UlaraError, match="cannot take `tenant`"):
            invoke(Tenants(), unfiltered, tenant=7)


def test_a_dict_and_configured_fields_become_the_query_and_the_context(fused_with):
    tunable = Search(name="bm25").configurable_fields(k=ConfigurableField(id="depth"))
    retriever = UlaraRetriever(
        retrievers=[RunnableLambda(lambda given: given["question"]) | tunable],
        names=["bm25"],
        context=lambda: {"locale": "de"},
        versions={"bm25": 2},
    )
    config = {"configurable": {"depth": 2, "thread_id": "unrelated"}}
    given = {"question": "tea", "user": 7, "api_key": "secret"}
    assert len(retriever.invoke(given, config, context={"page": 1})) == 2
    [options] = fused_with
    assert "secret" not in options["context"].pop("api_key")
    assert options["context"] == {"locale": "de", "user": "7", "depth": "2", "page": "1"}
    assert (options["query"], options["versions"]) == ("tea", {"bm25": 2})


def test_streams_that_are_chosen_for_each_call_learn_in_one_state_file(tmp_path):
    retriever = UlaraRetriever(retrievers=RETRIEVERS, state=tmp_path / "state")
    tunable = retriever.configurable_fields(stream=ConfigurableField(id="tenant"))
    tunable.invoke("q", {"configurable": {"tenant": "a"}})
    found = tunable.invoke("q", {"configurable": {"tenant": "a"}})
    retriever.invoke("q", stream="b")
    assert retriever.feedback(shown=found, clicks=found[1:2]).stream == "a"
    assert (
        retriever.feedback(request_id=retriever.request_id(found), judgments={"x": 1}).stream == "a"
    )
    retriever.close()
    with Aggregator(state=tmp_path / "state") as saved:
        assert {name: each["queries"] for name, each in saved.report().items()} == {"a": 2, "b": 1}


def test_labels_reach_the_search_that_returned_their_documents():
    shared = [Document("a", metadata={"n": 1}), Document("b")]
    retriever = UlaraRetriever(retrievers=[RunnableLambda(lambda _: shared)])
    first, second = (retriever.invoke("q", context={"user": user}) for user in (1, 2))
    assert (first, shared[0].metadata) == (second, {"n": 1})
    assert first[0].metadata["ulara_score"] > first[1].metadata["ulara_score"]
    reranked = [(Document(**each.model_dump()), n) for n, each in enumerate(first)]
    for result in (
        retriever.feedback("q", shown=pickle.loads(pickle.dumps(first)), clicks=first[1:]),
        retriever.feedback(scores=reranked),
    ):
        assert (result.request_id, result.matched) == (first[0].metadata["ulara_request_id"], 2)
    with pytest.raises(InvalidMessageError, match="different searches had this query"):
        retriever.feedback("q", judgments={"a": 1})
    with pytest.raises(InvalidMessageError, match="from 2 searches"):
        retriever.feedback(shown=first + second, clicks=[])


def test_actions_and_clicks_need_only_the_documents_that_they_were_on(fused_with):
    retriever = UlaraRetriever(retrievers=RETRIEVERS)
    found = retriever.invoke("q", visitor="ann")
    assert (fused_with[0]["visitor"], fused_with[0]["context"]) == ("ann", None)
    for labels in ({"clicks": found[1:2]}, {"actions": [(found[2], "purchase")]}):
        result = retriever.feedback(**labels)
        assert (result.request_id, result.outcome) == (retriever.request_id(found), "learned")


def test_labels_on_ids_reach_the_search_that_returned_those():
    retriever = UlaraRetriever(retrievers=[Tenants()])
    first, _ = (retriever.invoke("q", tenant=tenant) for tenant in (1, 2))
    result = retriever.feedback("q", judgments={"1 0": 1, "1 1": 0})
    assert (result.request_id, result.matched) == (retriever.request_id(first), 2)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_late_retriever_is_left_out(is_async):
    ended = threading.Event()
    slow = RunnableLambda(lambda _: ended.wait(60) and ["late"], name="slow")
    retriever = UlaraRetriever(retrievers=[RETRIEVERS[0], slow], deadline=0.5)
    found = asyncio.run(retriever.ainvoke("q")) if is_async else retriever.invoke("q")
    assert (keys(found), ended.set()) == (keys(RETRIEVERS[0].invoke("q")), None)
    assert retriever.aggregator.health()["rankers"]["slow"]["answer_rate"] == 0


@pytest.mark.parametrize("ending", ["close", "drop"])
def test_probes_run_for_as_long_as_the_retriever_lives(ending):
    retriever = UlaraRetriever(retrievers=RETRIEVERS, probes=["a", "b"], probe_every=0.01)
    watch, aggregator = retriever.fusion.watch, retriever.aggregator
    eventually(lambda: watch.rounds >= 2)
    assert aggregator.counts().keys() == {"probes"}
    if ending == "close":
        retriever.close()
    else:
        del retriever
    eventually(lambda: not watch.is_running or gc.collect() < 0)


def test_the_query_the_texts_and_the_scores_are_passed_on_and_documents_come_back(monkeypatch):
    aggregator, calls, own = Aggregator(), [], [Document("tea", metadata={"score": 2})]
    fuse = aggregator.fuse
    monkeypatch.setattr(aggregator, "fuse", lambda *a, **o: calls.append((*a, o)) or fuse(*a, **o))
    retrievers = [RunnableLambda(lambda _: own), RunnableLambda(lambda _: ["coffee", "tea"])]
    retriever = UlaraRetriever(retrievers=retrievers, aggregator=aggregator, stream="drinks")
    first, second = next(retriever.stream("hot"))
    assert (first, second) == (own[0], Document("coffee"))
    [(rankings, options)] = calls
    assert (options["query"], aggregator.streams(), rankings[0].scores) == ("hot", ["drinks"], [2])
    assert sorted(texts_of(rankings).values()) == ["coffee", "tea"]


@pytest.mark.parametrize("is_async", [False, True])
def test_callbacks_config_and_failures(is_async):
    def invoke(retriever, config=None):
        if is_async:
            return asyncio.run(retriever.ainvoke("q", config))
        return retriever.invoke("q", config)

    broken = RunnableLambda(lambda _: 1 / 0, name="broken")
    tunable = RETRIEVERS[0].configurable_fields(k=ConfigurableField(id="depth"))
    retriever = UlaraRetriever(retrievers=[tunable, broken], names=["bm25", "broken"])
    tracer, run_id = RunCollectorCallbackHandler(), uuid.uuid4()
    config = {"callbacks": [tracer], "run_id": run_id, "configurable": {"depth": 3}}
    documents = invoke(retriever, config)
    assert (len(documents), [spec.id for spec in retriever.config_specs]) == (3, ["depth"])
    [run] = tracer.traced_runs
    children = {(each.tags[0], bool(each.error)) for each in run.child_runs}
    assert (run.id, children) == (run_id, {("retriever_1", False), ("retriever_2", True)})
    assert retriever.aggregator.health()["rankers"]["broken"]["answer_rate"] == 0
    assert retriever.feedback(request_id=run_id, shown=documents, clicks=documents[2:]).matched == 3
    with pytest.raises(ZeroDivisionError):
        invoke(UlaraRetriever(retrievers=[broken, broken]))


def test_feedback_by_query_takes_documents_or_their_content():
    retriever = UlaraRetriever(retrievers=RETRIEVERS)
    first, second, *_ = retriever.invoke("q")
    assert retriever.feedback("q", scores=[(first, 0.1), (second, 0.9)]).matched == 2
    assert retriever.feedback("q", judgments={first.page_content: 1}).matched == 1
    assert retriever.feedback("never asked", judgments={"x": 1}).outcome == "no_request"
    with pytest.raises(InvalidMessageError, match="feedback needs"):
        retriever.feedback("q")


def test_configured_copies_learn_together_and_a_deep_copy_by_itself():
    retriever = UlaraRetriever(retrievers=RETRIEVERS, stream="web")
    tunable = retriever.configurable_fields(k=ConfigurableField(id="k"))
    assert len(tunable.invoke("q", {"configurable": {"k": 2}})) == 2
    copy.deepcopy(retriever).invoke("r")
    assert retriever.aggregator.report()["web"]["queries"] == 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"names": ["a", "a", "b"]}, "3 different names"),
        ({"weights": [1, 2]}, "weights: give 3"),
        ({"settings": {"topp": 1}}, "no such setting"),
        ({"judeg": "http://127.0.0.1"}, "no such setting"),
        ({"explain": True}, "no effect"),
        ({"c": 7, "method": "borda"}, "no effect"),
        ({"versions": {"dnese": 2}}, "dnese"),
        ({"deadline": 0}, "deadline"),
        ({"probe_every": 5}, "give the `probes`"),
    ],
)
def test_a_mistake_is_named_at_once(options, cause):
    with pytest.raises((UlaraError, ValueError), match=cause):
        UlaraRetriever(retrievers=RETRIEVERS, **options)


def test_documents_go_straight_into_an_aggregator():
    tea, cocoa = Document("Tea", id="t"), Document("Cocoa", id="c")
    fused = Aggregator().fuse({"bm25": [tea], "store": [(cocoa, 0.1), (tea, 0.4)]})
    assert list(map(id, fused.hits)) == [id(tea), id(cocoa)]
    unnamed = {"bm25": [Document("Tea"), Document("Cocoa")]}
    with pytest.raises(InvalidMessageError, match=r"fields=.*page_content"):
        Aggregator().fuse(unnamed)
    assert Aggregator().fuse(unnamed, fields={"id": "page_content"}).items == ["Tea", "Cocoa"]


def test_a_query_that_was_cut_within_an_emoji_is_searched_and_takes_feedback():
    retriever = UlaraRetriever(retrievers=[RunnableLambda(lambda _: ["a", "b"])] * 2)
    found = retriever.invoke(query := "tea \ud83c")
    assert retriever.feedback(query, shown=found, clicks=found[1:]).matched == 2
