from math import log2

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

from ulara.replay.evaluation import Evaluator, holm, means, significance
from ulara.schemas.errors import InputError


def test_measures_by_hand_with_a_repeated_id():
    qrels = {"q": {"a": 2, "b": 1, "c": 1, "x": -2}}
    values = Evaluator(qrels, k=2).evaluate({"q": ["x", "x", "a", "y", "b", "a"]})
    ndcg = (2 / log2(3)) / (2 + 1 / log2(3))
    expected = {"map": 1 / 3, "ndcg@2": ndcg, "p@2": 0.5, "recall": 2 / 3, "mrr": 0.5}
    assert means(values) == pytest.approx(expected)


def test_topics_need_a_relevant_item_and_score_zero_without_a_ranking():
    evaluator = Evaluator({"hit": {"a": 1}, "absent": {"a": 1}, "empty": {"a": 1}, "no": {"a": 0}})
    values = evaluator.evaluate({"hit": ["a"], "empty": [], "no": ["a"], "unjudged": ["a"]})
    assert values["map"] == {"hit": 1, "absent": 0, "empty": 0}
    assert set(means(evaluator.evaluate({})).values()) == {0}


def test_the_given_order_counts_down_to_the_depth():
    items = [f"{n:04}" for n in range(1001)]
    evaluator = Evaluator({"last": {"0999": 1}, "past": {"1000": 1}})
    assert evaluator.evaluate({"last": items, "past": items})["mrr"] == {"last": 0.001, "past": 0}


ITEMS = st.sampled_from("abcdefghijkl")


@given(
    grades=st.dictionaries(ITEMS, st.integers(0, 3), min_size=1),
    items=st.lists(ITEMS, unique=True, min_size=1),
    k=st.integers(1, 6),
    level=st.integers(1, 3),
)
def test_every_measure_is_trec_evals(grades, items, k, level):
    pytrec_eval = pytest.importorskip("pytrec_eval", reason="it has no wheel for Linux on Arm")
    qrels = {"q": grades, "other": {"a": 3}}
    ours = Evaluator(qrels, k=k, relevance_level=level, as_trec_eval=True).score("q", items)
    names = ["map", f"ndcg_cut_{k}", f"P_{k}", "recall_1000", "recip_rank"]
    run = {"q": {item: -place for place, item in enumerate(items)}}
    theirs = pytrec_eval.RelevanceEvaluator(qrels, names, level).evaluate(run)["q"]
    assert list(ours.values()) == pytest.approx([theirs[name] for name in names], abs=1e-12)


def test_the_relevance_level_decides_the_topics_unless_as_trec_eval():
    qrels = {"high": {"a": 2, "b": 1}, "low": {"a": 1}}
    assert Evaluator(qrels, relevance_level=2).topics == ["high"]
    assert Evaluator(qrels, relevance_level=2, as_trec_eval=True).topics == ["high", "low"]


def test_as_trec_eval_looks_past_a_thousand_items_except_for_recall():
    scores = Evaluator({"q": {"1000": 1}}, as_trec_eval=True).score("q", [*map(str, range(1001))])
    assert (scores["map"], scores["recall"]) == (1 / 1001, 0)


def test_a_querys_own_id_can_be_dropped():
    assert Evaluator({"q": {"a": 1}}, drop_query_id=True).score("q", ["q", "a"])["mrr"] == 1
    assert Evaluator({"q": {"a": 1}}).score("q", ["q", "a"])["mrr"] == 0.5


def test_judgments_with_nothing_relevant_are_refused():
    with pytest.raises(InputError, match="no relevant item"):
        Evaluator({"q": {"a": 0}})


def test_holm_by_hand():
    corrected = holm({"a": 0.04, "b": 0.01, "c": 0.03, "d": 0.9})
    assert corrected == pytest.approx({"a": 0.09, "b": 0.04, "c": 0.09, "d": 0.9})


def test_the_test_is_paired_by_topic_and_corrected():
    baseline = {"1": 0.1, "2": 0.5, "3": 0.3, "4": 0.9}
    better = {"4": 0.89, "3": 0.6, "2": 0.7, "1": 0.4}
    found = significance(baseline, {"better": better, "same": baseline})
    p_value = ttest_rel([0.4, 0.7, 0.6, 0.89], [0.1, 0.5, 0.3, 0.9]).pvalue
    assert found["better"].p_value == pytest.approx(p_value)
    assert found["better"].corrected_p_value == pytest.approx(2 * p_value)
    assert (found["better"].wins, found["better"].losses) == (3, 1)
    assert (found["same"].difference, found["same"].corrected_p_value) == (0, 1)


@pytest.mark.parametrize(("topics", "p_value"), [(1, 1), (2, 0.5), (6, 1 / 32)])
def test_a_gain_that_never_varies_gets_the_sign_test(topics, p_value):
    baseline = {str(topic): topic / 10 for topic in range(topics)}
    better = {topic: value + 0.1 for topic, value in baseline.items()}
    assert significance(baseline, {"better": better})["better"].p_value == p_value
