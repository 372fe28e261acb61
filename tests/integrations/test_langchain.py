import asyncio
import copy
import uuid

import pytest
from langchain_classic.retrievers import EnsembleRetriever
from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from tests.integrations.world import NAMES, QUERIES, has_learned, run_manual, search
from ulara import Aggregator, InvalidMessageError, UlaraError
from ulara.integrations.langchain import UlaraRetriever
from ulara.schemas.hits import texts_of


class Search(BaseRetriever):
    k: int = 10

    def _get_relevant_documents(self, query):
        found = search(self.name, query)[: self.k]
        return [Document(f"{item} " * 400, metadata={"key": item, "score": s}) for item, s in found]


RETRIEVERS = [Search(name=name) for name in NAMES]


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


def test_unequal_weights_give_the_framework_s_own_ranking():
    options = {"retrievers": RETRIEVERS, "weights": [0.53, 0.36, 0.11], "c": 7}
    ours, theirs = UlaraRetriever(**options), EnsembleRetriever(**options)
    assert all(keys(ours.invoke(query)) == keys(theirs.invoke(query)) for query in QUERIES[:5])


def test_the_query_the_texts_and_the_scores_are_passed_on_and_documents_come_back(monkeypatch):
    aggregator, calls, own = Aggregator(), [], [Document("tea", metadata={"score": 2})]
    fuse = aggregator.fuse
    monkeypatch.setattr(aggregator, "fuse", lambda *a, **o: calls.append((*a, o)) or fuse(*a, **o))
    retrievers = [RunnableLambda(lambda _: own), RunnableLambda(lambda _: ["coffee", "tea"])]
    retriever = UlaraRetriever(retrievers=retrievers, aggregator=aggregator, stream="drinks")
    first, second = next(retriever.stream("hot"))
    assert (first is own[0], second) == (True, Document("coffee"))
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
