import asyncio

import pytest
from haystack import Document, Pipeline, component
from haystack.components.joiners import DocumentJoiner
from haystack.utils import Secret
from hypothesis import assume, given
from hypothesis import strategies as st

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
from ulara import Aggregator, UlaraError
from ulara.integrations.haystack import UlaraJoiner


def documents(name, query):
    return [Document(id=item, content=item, score=score) for item, score in search(name, query)]


@component
class Search:
    def __init__(self, name: str):
        self.name = name

    @component.output_types(documents=list[Document])
    def run(self, query: str):
        return {} if query == f"not {self.name}" else {"documents": documents(self.name, query)}

    @component.output_types(documents=list[Document])
    async def run_async(self, query: str):
        for _ in range(50 * (self.name == "bm25")):
            await asyncio.sleep(0)
        return self.run(query)


def pipeline_with(joiner):
    pipeline = Pipeline()
    pipeline.add_component("joiner", joiner)
    for name in NAMES:
        pipeline.add_component(name, Search(name))
        pipeline.connect(name, f"joiner.{name}" if getattr(joiner, "names", None) else "joiner")
    return pipeline


def found(pipeline, query, is_async=False, **inputs):
    data = {"query": query, **inputs}
    output = asyncio.run(pipeline.run_async(data)) if is_async else pipeline.run(data)
    return output["joiner"]["documents"]


def test_the_manual_s_switch():
    shown = run_manual("Haystack")
    assert shown["documents"][0].content == "green tea"
    assert shown["joiner"].aggregator.counts() == {"requests": 1, "feedback": 1}


@pytest.mark.parametrize(
    ("names", "junk", "is_async"),
    [(None, "input-3", False), (NAMES, "junk", False), (NAMES, "junk", True)],
)
def test_it_learns_and_sinks_the_junk(names, junk, is_async):
    pipeline = pipeline_with(joiner := UlaraJoiner(names, top_k=8))
    for query in QUERIES:
        best = found(pipeline, query, is_async)
    assert has_learned(joiner.aggregator, junk)
    assert {each["answer_rate"] for each in joiner.aggregator.health()["rankers"].values()} == {1}
    assert (len(best), [each.id for each in best if "junk" in each.id]) == (8, [])
    assert joiner.feedback(QUERIES[-1], shown=best, clicks=best[3:4]).matched == 8


@pytest.mark.parametrize(("query", "is_async", "lists"), [("q", True, 3), ("not bm25", False, 2)])
def test_lists_of_unknown_senders_are_fused_but_not_learned_from(query, is_async, lists, caplog):
    pipeline = pipeline_with(joiner := UlaraJoiner())
    expected = {item for name in NAMES[-lists:] for item, _ in search(name, query)}
    assert {each.id for each in found(pipeline, query, is_async)} == expected
    assert (joiner.aggregator.counts(), "give `names`" in caplog.text) == ({}, True)


def test_a_named_retriever_may_be_skipped():
    pipeline = pipeline_with(joiner := UlaraJoiner(NAMES))
    best = found(pipeline, "not junk", top_k=3, request_id="mine")
    assert (len(best), sorted(joiner.aggregator.weights())) == (3, ["bm25", "dense"])
    assert joiner.feedback(request_id="mine", judgments={best[0].id: 1}).matched == 1


@quickly
@given(
    ID_LISTS, WEIGHTS, st.none() | st.integers(1, 9), st.booleans(), st.none() | st.integers(0, 9)
)
def test_with_rrf_it_equals_the_original(lists, weights, top_k, sort_by_score, top_k_now):
    weights = weights and weights[: len(lists)]
    assume(not weights or any(weights))
    inputs = [
        [Document(id=item, meta={"from": (n, at)}, score=at % 2) for at, item in enumerate(ids)]
        for n, ids in enumerate(lists)
    ]
    arguments = "reciprocal_rank_fusion", weights, top_k, sort_by_score
    ours = UlaraJoiner(*arguments, method="rrf").run(inputs, top_k_now)
    assert ours == DocumentJoiner(*arguments).run(inputs, top_k_now)


@pytest.mark.parametrize("is_async", [False, True])
def test_unequal_weights_give_the_framework_s_own_documents(is_async):
    options = {"join_mode": "reciprocal_rank_fusion", "weights": [0.53, 0.36, 0.11]}
    ours, theirs = pipeline_with(UlaraJoiner(**options)), pipeline_with(DocumentJoiner(**options))
    assert found(ours, "q", is_async) == found(theirs, "q", is_async)


def test_filters_are_the_context_and_documents_name_their_search():
    pipeline = pipeline_with(joiner := UlaraJoiner(NAMES, versions={"junk": "v2"}))
    first, _ = (found(pipeline, "not junk", filters={"value": user}) for user in (1, 2))
    result = joiner.feedback(shown=first, clicks=first[1:2])
    assert (result.request_id, result.outcome) == (first[0].meta["ulara_request_id"], "learned")
    with pytest.raises(UlaraError, match="different searches"):
        joiner.feedback("not junk", judgments={first[0].id: 1})


def test_collapse_keeps_the_best_chunk_of_each_source_and_is_saved():
    chunks = [Document(id=name, meta={"source_id": name[0]}) for name in ("a1", "a2", "b1")]
    joiner = UlaraJoiner.from_dict(UlaraJoiner(collapse="source_id").to_dict())
    assert [each.id for each in joiner.run([chunks])["documents"]] == ["a1", "b1"]


def test_scores_go_on_copies():
    given = [Document(content="tea", meta={"hot": True}, score=9), Document(content="ice", score=1)]
    joiner = UlaraJoiner(settings={"method": "rrf:k=0"})
    first, second = joiner.run(documents=[given, []])["documents"]
    assert (first, second.score) == (Document(content="tea", meta={"hot": True}, score=1), 0.5)
    assert [each.score for each in given] == [9, 1]
    assert joiner.run(documents=[given], top_k=0) == joiner.run(documents=[]) == {"documents": []}


def test_a_saved_pipeline_goes_on_from_its_state_file(tmp_path):
    joiner = UlaraJoiner(NAMES, top_k=4, settings={"state": tmp_path / "state"})
    found(first := pipeline_with(joiner), "q")
    first.close()
    second = Pipeline.loads(
        first.dumps(), allowed_modules=["ulara.integrations.haystack", __name__]
    )
    assert len(found(second, "r")) == 4
    assert second.get_component("joiner").aggregator.counts() == {"requests": 2}
    second.close()


def test_a_saved_pipeline_holds_no_token(monkeypatch):
    monkeypatch.setenv("RERANK_KEY", token := "a-token-of-some-length")
    judge = {"judge": "http://127.0.0.1/rerank"}
    saved = pipeline_with(
        UlaraJoiner(**judge, judge_token=Secret.from_env_var("RERANK_KEY"))
    ).dumps()
    loaded = Pipeline.loads(saved, allowed_modules=["ulara.integrations.haystack", __name__])
    settings = loaded.get_component("joiner").aggregator.settings
    assert (token in saved, settings.judge_token.get_secret_value()) == (False, token)
    with pytest.raises(UlaraError, match="from_env_var"):
        UlaraJoiner(**judge, judge_token=token).to_dict()


def test_mistakes_are_named():
    with pytest.raises(UlaraError, match="join_mode"):
        UlaraJoiner(join_mode="concatenate")
    with pytest.raises(UlaraError, match="'query' is the name of another input"):
        UlaraJoiner(["query", "title"])
    with pytest.raises(UlaraError, match="no input 'dnese'"):
        UlaraJoiner(NAMES).run(dnese=[])
    with pytest.raises(UlaraError, match="cannot be serialised"):
        UlaraJoiner(aggregator=Aggregator()).to_dict()


def test_a_retriever_s_output_goes_straight_into_an_aggregator():
    output = Search("bm25").run("q")
    fused = Aggregator(method="combsum").fuse({"bm25": output})
    assert (list(map(id, fused.hits)), fused.scores[1]) == (
        list(map(id, output["documents"])),
        8 / 9,
    )
