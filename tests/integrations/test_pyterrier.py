import pickle
import threading

import pandas as pd
import pyterrier as pt
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from pyterrier_alpha import RRFusion

from tests.integrations.world import (
    ID_LISTS,
    NAMES,
    QUERIES,
    has_learned,
    quickly,
    run_manual,
    search,
)
from ulara.integrations.pyterrier import UlaraFusion

TOPICS = pd.DataFrame({"qid": map(str, range(len(QUERIES))), "query": QUERIES})


class Search(pt.Transformer):
    def __init__(self, name, **columns):
        self.name, self.columns = name, columns

    def transform(self, topics):
        pt.validate.query_frame(topics, extra_columns=["query"])
        rows = [
            (qid, query, item, score)
            for qid, query in zip(topics["qid"], topics["query"], strict=True)
            for item, score in search(self.name, query)
            if query != f"not {self.name}"
        ]
        frame = pd.DataFrame(rows, columns=["qid", "query", "docno", "score"]).assign(
            **self.columns
        )
        return frame.sample(frac=1, random_state=0)


TRANSFORMERS = list(map(Search, NAMES))


def test_the_manual_s_switch():
    shown = run_manual("PyTerrier")
    assert shown["results"]["docno"].tolist() == ["b", "a", "c"]
    assert shown["fusion"].aggregator.counts()["feedback"] == 1


def test_it_learns_once_from_each_topic_and_sinks_the_junk():
    with_texts = [Search(name, text=lambda frame: frame["docno"]) for name in NAMES]
    fusion = UlaraFusion(*with_texts, names=NAMES, num_results=8)
    for _ in range(2):
        results = fusion(TOPICS)
    assert has_learned(fusion.aggregator)
    assert fusion.aggregator.counts() == {"requests": 60, "repeated_requests": 60}
    assert results["rank"].tolist() == list(range(8)) * 60
    assert not results["docno"].str.contains("junk").any()
    best = fusion.search("new")["docno"].tolist()
    assert fusion.feedback("new", shown=best, clicks=best[:1]).matched == 8


def test_with_rrf_it_gives_the_framework_s_own_frame():
    topics = pd.DataFrame({"qid": ["9", "10", "2"], "query": ["q", "not bm25", "r"]})
    ours, theirs = (
        each(topics).sort_values(["qid", "docno"], ignore_index=True).drop(columns="rank")
        for each in (
            UlaraFusion(*TRANSFORMERS, settings={"method": "rrf:k=59"}),
            RRFusion(*TRANSFORMERS),
        )
    )
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)


@settings(quickly, max_examples=25)
@given(ID_LISTS, st.sampled_from([1, 7, 60]), st.integers(1, 9))
def test_with_rrf_it_equals_the_original(lists, k, num_results):
    assume(any(lists))
    topic = {"qid": "1", "query": "q"}
    frames = [
        pd.DataFrame({"docno": pd.Series([*dict.fromkeys(ids)], dtype=str), **topic}).assign(
            score=lambda frame: frame.index % 3 * 1.0
        )
        for ids in lists
    ]
    transformers = [pt.apply.generic(lambda _, own=own: own.copy()) for own in frames]
    options, topics = {"k": k, "num_results": num_results}, pd.DataFrame([topic])
    ours = UlaraFusion(*transformers, **options, method="rrf")(topics)
    assert ours.to_dict("list") == RRFusion(*transformers, **options)(topics).to_dict("list")


def test_a_topic_s_other_columns_make_it_another_query():
    fusion = UlaraFusion(*TRANSFORMERS)
    for user in (1, 2, 2):
        fusion(TOPICS[:1].assign(user=user))
    fusion.probe(["a"])
    assert fusion.aggregator.counts() == {"requests": 2, "repeated_requests": 1, "probes": 1}


def test_a_late_transformer_is_left_out_but_an_error_is_raised():
    ended = threading.Event()
    slow = pt.apply.generic(lambda topics: ended.wait(60) and topics)
    results = UlaraFusion(TRANSFORMERS[0], slow, deadline=0.5)(TOPICS[:1])
    ended.set()
    assert results["docno"].tolist() == [item for item, _ in search("bm25", QUERIES[0])]
    with pytest.raises(ZeroDivisionError):
        UlaraFusion(TRANSFORMERS[0], pt.apply.generic(lambda _: 1 / 0))(TOPICS[:1])


def test_shared_columns_and_the_original_query_are_kept():
    text = {"text": lambda frame: "About " + frame["docno"], "docid": 7}
    rewriting = Search("dense", **text, query="rewritten", own=1)
    results = UlaraFusion(Search("bm25", **text), rewriting)(TOPICS[:2].assign(user="u"))
    assert list(results.columns) == ["qid", "query", "docno", "text", "score", "rank"]
    assert (results["text"] == "About " + results["docno"]).all()
    assert (results["query"] == results["docno"].str.rpartition("-")[0]).all()


def test_fitting_learns_from_judgments_while_transforming_may_not_learn():
    fusion = UlaraFusion(*TRANSFORMERS, names=NAMES, learn=False)
    fusion(TOPICS)
    assert fusion.aggregator.counts() == {}
    qrels = Search("dense")(healthy := TOPICS[:30]).eval("label = (score > 7) * 1")
    fusion.fit(healthy, qrels, None, None)
    assert fusion.aggregator.counts()["feedback"] == 30
    weights = fusion.aggregator.weights()
    assert max(weights, key=weights.get) == "dense"
    unlabelled = UlaraFusion(*TRANSFORMERS, names=NAMES)
    unlabelled(healthy)
    assert weights["dense"] > unlabelled.aggregator.weights()["dense"]


@pytest.mark.parametrize("topics", [TOPICS[:0], TOPICS[:1].assign(query="not bm25")])
def test_no_results_are_an_empty_frame(topics):
    results = UlaraFusion(Search("bm25"))(topics)
    assert (len(results), list(results.columns)) == (0, ["qid", "query", "docno", "score", "rank"])


def test_it_can_be_inspected_and_pickled():
    fusion = UlaraFusion(*TRANSFORMERS, learn=False)
    assert pt.inspect.transformer_outputs(fusion, ["qid", "query"])[-3:] == [
        "docno",
        "score",
        "rank",
    ]
    assert pt.inspect.subtransformers(fusion) == {"transformers": TRANSFORMERS}
    results = fusion(TOPICS[:1])
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fusion))(TOPICS[:1]), results)
