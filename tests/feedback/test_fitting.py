from itertools import product
from typing import get_args

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.feedback.world import World
from ulara.feedback import linear
from ulara.feedback.example import Example
from ulara.feedback.fitting import Fit, fit
from ulara.feedback.pairs import Pairs, pairs_of
from ulara.fusion.weights import Weights
from ulara.schemas.feedback import Base, Remedy
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

EQUAL = Weights({})


@pytest.fixture(scope="module")
def examples():
    world = World()
    world.judge(30, world.flipping(0.1))
    return world.examples()


@pytest.mark.parametrize(("base", "remedy"), list(product(get_args(Base), get_args(Remedy))))
def test_every_learner_finds_the_best_ranker(examples, base, remedy):
    found = fit([examples], EQUAL, Settings(feedback_base=base, feedback_remedy=remedy))
    share = found.weights[found.rankers.index("odd")] / sum(found.weights)
    if base == "unsupervised" and remedy != "sigmoid":
        assert share == pytest.approx(0.25)
    else:
        assert share > 0.5
    assert min(found.weights) >= 0


@pytest.mark.parametrize("remedy", ["sigmoid", "cut-off"])
def test_a_remedy_stops_chasing_an_outlier(remedy):
    """The first ranker gets 60 pairs right, and one very wrong."""
    features = np.array([[0, 0], [1, 0], [0, 1], [-30, 0]], float)
    better, worse, weight = np.array([1, 2, 3]), np.zeros(3, int), np.array([600.0, 300, 10])
    pairs, prior = Pairs(features, np.zeros(4, int), better, worse, weight, 1), np.full(2, 0.5)
    assert linear.train(pairs, prior, "logistic", "none").argmax() == 1
    assert linear.train(pairs, prior, "logistic", remedy).argmax() == 0


def test_a_fit_does_not_depend_on_the_partitions_and_survives_storage(examples):
    whole = fit([examples], EQUAL, Settings())
    split = fit([examples[1::2], [], examples[::2]], EQUAL, Settings())
    assert (split.weights, split.trust) == (whole.weights, whole.trust)
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(whole), type=Fit) == whole


def test_a_fit_keeps_to_the_limit_on_rankers(examples):
    assert len(fit([examples], EQUAL, Settings(max_rankers=2)).rankers) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda grades: dict.fromkeys(grades, 0),
        lambda grades: dict.fromkeys(grades, 2),
        lambda grades: {item: -grade for item, grade in grades.items()},
    ],
)
def test_labels_that_no_weights_explain_change_nothing(change):
    world = World()
    world.judge(20, change)
    unsupervised = world.engine.planner.unsupervised("default").shares()
    assert world.weights() == pytest.approx(unsupervised, abs=0.02)


def test_judgments_of_relevant_items_alone_teach_too():
    world = World()
    world.judge(40, lambda grades: {item: grade for item, grade in grades.items() if grade})
    assert world.weights()["odd"] > 0.7


def example(grades):
    """Its one ranker's worths are the grades."""
    worths, count = np.nan_to_num(grades).astype("<f2").tobytes(), len(grades)
    labels = np.array(grades, "<f4").tobytes(), bytes(4 * count)
    return Example("r", None, 0, "judgments", ("A",), [""] * count, worths, *labels)


def test_gaps_count_as_irrelevant_in_pooled_judgments_only():
    pooled, top_half = [1, *[np.nan, 0] * 49, np.nan], [1, *[0] * 49, *[np.nan] * 50]
    assert len(pairs_of([example(pooled)], {"A": 0}).weight) == 99
    assert len(pairs_of([example(top_half)], {"A": 0}).weight) == 49


@given(st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=4))
def test_pairs_are_all_those_with_unequal_grades_in_one_request(requests):
    pairs = pairs_of(list(map(example, requests)), {"A": 0})
    assert (pairs.request[pairs.better] == pairs.request[pairs.worse]).all()
    assert (pairs.decision_scores(np.ones(1)) > 0).all()
    expected = sum(a > b for grades in requests for a in grades for b in grades)
    assert len(set(zip(pairs.better, pairs.worse, strict=True))) == len(pairs.weight) == expected


def clicking(chance):
    """Simulated users see the poor ranker's order, whatever the weights."""
    world, messages = World({"good": (0.3, 0), "poor": (3, 0)}), []
    for request, grades in (world.request() for _ in range(600)):
        shown = list(map(str, request.rankings[1].items[:20]))
        clicks = [
            item
            for place, item in enumerate(shown, 1)
            if world.random.random() < chance(grades[item]) / place
        ]
        messages += request, Message(request.request_id, shown=shown, clicks=clicks)
    world.send(*messages)
    return world


def test_clicks_teach_the_shown_order_unless_they_are_corrected(monkeypatch):
    world = clicking(lambda grade: 0.1 + 0.8 * grade)
    assert world.weights()["good"] > 0.5
    monkeypatch.setattr("ulara.feedback.clicks._DUE_TO_POSITION", 0)
    good, poor = fit([world.examples()], EQUAL, Settings()).weights
    assert good < poor


def test_clicks_on_position_alone_do_not_teach_the_reverse():
    assert clicking(lambda _: 0.5).weights()["poor"] >= 0.5
