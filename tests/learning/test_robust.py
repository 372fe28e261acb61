"""The default method, on simulated rankers that see the same relevance through their own noise."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fusion.strategies import requests
from tests.monitor.traffic import Cluster, Search
from ulara import Aggregator, Ranking
from ulara.engine.local import LocalEngine
from ulara.learning.learner import Learned
from ulara.learning.learners import robust
from ulara.learning.statistics import merged
from ulara.replay.replayer import Replayer
from ulara.replay.timeline import as_entries
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings


def searches(count, rankers="ABCD", *, depth=20, pool=200, seed=0, **faults):
    """A fault is `random`, `shuffled`, `off-topic`, or the name of the ranker to nearly copy."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        relevance = rng.normal(size=pool)
        seen = {ranker: relevance + 0.7 * rng.normal(size=pool) for ranker in rankers}
        for ranker, fault in faults.items():
            if fault in seen:
                seen[ranker] = seen[fault] + 0.02 * rng.normal(size=pool)
        lists = {ranker: np.argsort(-scores)[:depth] for ranker, scores in seen.items()}
        returned = np.unique(list(lists.values()))
        for ranker, fault in faults.items():
            if fault == "random":
                lists[ranker] = rng.choice(returned, depth, replace=False)
            elif fault == "shuffled":
                lists[ranker] = rng.permutation(lists[ranker])
            elif fault == "off-topic":
                lists[ranker] = lists[ranker] + pool
        yield {ranker: list(map(str, items)) for ranker, items in lists.items()}


def taught(history, aggregator=None):
    aggregator = aggregator or Aggregator()
    for lists in history:
        aggregator.learn(lists)
    return aggregator


@pytest.mark.parametrize("fault", ["random", "shuffled", "off-topic"])
@pytest.mark.parametrize(
    ("rankers", "pool", "usual_faults"),
    [("ABC", 200, {}), ("ABCDEF", 200, {}), ("ABC", 200, {"A": "B"}), ("ABC", 20, {})],
    ids=["three", "six", "a-near-copy", "the-same-items"],
)
def test_a_broken_ranker_loses_its_weight_and_regains_it(fault, rankers, pool, usual_faults):
    aggregator = taught(searches(300, rankers, pool=pool, **usual_faults))
    usual = aggregator.weights()["A"]
    taught(searches(200, rankers, pool=pool, seed=1, A=fault), aggregator)
    assert aggregator.weights()["A"] < 0.1 * usual
    taught(searches(200, rankers, pool=pool, seed=2, **usual_faults), aggregator)
    assert aggregator.weights()["A"] > 0.8 * usual


def test_copies_share_one_vote():
    weights = taught(searches(50, "ABCDE", D="A", E="A")).weights()
    one_vote = (weights["B"] + weights["C"]) / 2
    assert weights["A"] + weights["D"] + weights["E"] == pytest.approx(one_vote, rel=0.3)


def test_a_near_copy_that_starts_to_shuffle_does_not_double_by_looking_independent():
    copies = dict.fromkeys("ABC", "D")
    aggregator = taught(searches(200, "ABCDEF", **copies))
    usual = aggregator.weights()["A"]
    for lists in searches(100, "ABCDEF", seed=1, **copies | {"A": "shuffled"}):
        assert taught([lists], aggregator).weights()["A"] < 2 * usual


def test_a_ranker_with_the_right_items_in_a_poorer_order_counts_for_less():
    rng = np.random.default_rng(0)

    def blurred(items):
        return [items[at] for at in np.argsort(np.arange(100) + rng.normal(0, 30, 100))]

    history = searches(100, depth=100, pool=1000)
    weights = taught({**lists, "A": blurred(lists["A"])} for lists in history).weights()
    assert 0.3 * weights["B"] < weights["A"] < 0.75 * weights["B"]


def test_of_three_rankers_the_one_of_another_kind_keeps_its_vote():
    def half_its_own(items):
        return [f"own-{item}" if at % 2 else item for at, item in enumerate(items)]

    history = ({**lists, "C": half_its_own(lists["C"])} for lists in searches(100, "ABC"))
    assert taught(history).weights()["C"] > 1 / 3


def test_lists_of_two_stray_items_cannot_vouch_for_each_other():
    strays = {"C": ["x", "y"], "D": ["x", "z"], "E": ["x", "w"]}
    weights = taught(lists | strays for lists in searches(100, "AB")).weights()
    assert weights["A"] + weights["B"] > 0.95


def test_a_ranker_that_gives_no_order_is_not_taken_for_random():
    def unordered(lists):
        tied = Ranking("D", lists.pop("D"), ranks=[1] * 20)
        return [tied, *(Ranking(*pair) for pair in lists.items())]

    weights = taught(map(unordered, searches(50))).weights()
    assert weights["D"] > 0.5 * weights["A"]


def test_off_topic_copies_cannot_vouch_for_each_other():
    history = searches(50, "ABC", C="off-topic")
    weights = taught({**lists, "D": lists["C"], "E": lists["C"]} for lists in history).weights()
    assert weights["A"] + weights["B"] > 0.95


def test_a_retired_copy_gives_the_vote_back():
    aggregator = taught(searches(100, "ABCD", D="A"))
    weights = taught(searches(200, "ABC", seed=1), aggregator).weights()
    assert weights["A"] == pytest.approx(weights["B"], rel=0.1)


def test_two_rankers_keep_equal_weights():
    assert taught(searches(100, "AB", B="random")).weights() == {"A": 0.5, "B": 0.5}


def test_the_two_that_are_left_are_equal_again():
    aggregator = taught(searches(20, "ABC", B="random"))
    assert aggregator.weights()["B"] < 0.1
    weights = taught(searches(500, "AB", B="random"), aggregator).weights()
    assert weights["A"] == weights["B"]


@pytest.mark.parametrize(
    "lists",
    [
        {"A": ["a", "b"], "B": ["c", "d", "e"], "C": ["f"]},
        {"A": ["a", "b", "c"], "B": ["a", "b", "c"], "C": ["a", "b", "c"]},
        {"A": [], "B": [], "C": []},
    ],
    ids=["disjoint", "identical", "empty"],
)
def test_without_evidence_weights_are_equal(lists):
    assert taught([lists] * 40).weights() == dict.fromkeys("ABC", 1 / 3)


def test_a_newcomer_votes_like_a_sound_ranker_before_and_after_its_first_answer():
    aggregator = taught(searches(100, "ABCD", D="random"))
    fused = aggregator.fuse({"A": ["a"], "new": ["n"]})
    assert fused.scores == pytest.approx([0.5, 0.5], abs=0.03)
    weights = taught(searches(1, "ABCDE", seed=1, D="random"), aggregator).weights()
    assert weights["E"] == pytest.approx(weights["A"], rel=0.4)


def test_a_ranker_that_answers_seldom_is_not_punished():
    history = (
        lists if number % 5 == 0 else {**lists, "D": []}
        for number, lists in enumerate(searches(200))
    )
    weights = taught(history).weights()
    assert weights["D"] == pytest.approx(weights["A"], rel=0.2)


def test_partitions_add_up_to_nearly_the_weights_of_one():
    messages = [
        Message(str(number), [Ranking(*pair) for pair in lists.items()], time=1.0 + number)
        for number, lists in enumerate(searches(400, "ABCDE", D="A", E="random"))
    ]

    def evidence_of(part):
        engine = LocalEngine(Settings())
        list(Replayer(Settings(), engine).requests(as_entries(part, "test")))
        return engine.planner.statistics("default")

    def shares(evidence):
        return robust.weights(
            Learned(evidence.rankers, evidence.sums["robust"], Settings())
        ).shares()

    whole = shares(evidence_of(messages))
    parts = [evidence_of(messages[first::4]) for first in range(4)]
    assert shares(merged(parts)) == pytest.approx(whole, abs=0.01)
    assert whole["E"] < 0.01 < whole["A"] < whole["B"]


@pytest.mark.parametrize("partitions", [4, 32])
def test_many_partitions_forget_as_fast_as_one(partitions):
    search, cluster = Search("abcd"), Cluster(partitions)
    learners = [partition.learner for partition in cluster.partitions]
    for learner in learners:
        learner.partitions = partitions

    def weight_after(requests):
        cluster.send(requests)
        evidence = merged([learner.streams["default"].statistics for learner in learners])
        return robust.weights(
            Learned(evidence.rankers, evidence.sums["robust"], Settings())
        ).shares()["a"]

    assert weight_after(search.requests(1000)) == pytest.approx(0.25, abs=0.02)
    assert weight_after(search.requests(200, a="random")) < 0.025
    assert weight_after(search.requests(200)) > 0.2


@settings(max_examples=100)
@given(history=st.lists(requests, min_size=1, max_size=5))
def test_weights_stay_above_0_and_scores_within_0_and_1(history):
    aggregator = taught(history)
    assert all(weight > 0 for weight in aggregator.weights().values())
    assert all(0 <= score <= 1 + 1e-12 for score in aggregator.fuse(history[0]).scores)
