"""A reranker's scores teach, and no few messages can take a stream over."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.feedback.world import World
from ulara import Aggregator, InvalidMessageError
from ulara.engine.local import LocalEngine
from ulara.feedback.fitting import fit
from ulara.fusion.weights import Weights
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

PEERS = {"a": (1, 0), "b": (1, 0), "c": (1, 0)}
DAY = 86_400


def favour(world, ranker, count, field="judgments", query=None, change=lambda value: value):
    """Send labels by which one ranker is always right."""
    messages = []
    for request, grades in (world.request() for _ in range(count)):
        (best,) = (each.items for each in request.rankings if each.ranker == ranker)
        labels = dict.fromkeys(grades, 0) | {str(x): 10 - n for n, x in enumerate(best[:10])}
        feedback = Message(request.request_id, **{field: {x: change(g) for x, g in labels.items()}})
        messages += replace(request, query=query), feedback
    world.send(*messages)
    world.engine.refit()
    return world.weights()


@pytest.mark.parametrize(
    "change", [lambda x: x * 1e-200, lambda x: x + 1e9, lambda x: (x - 5) * 3e307]
)
def test_scores_teach_the_same_on_any_scale(change):
    plain = favour(World(PEERS), "a", 25, "scores")
    assert plain["a"] > 0.55
    assert favour(World(PEERS), "a", 25, "scores", change=change) == pytest.approx(plain, abs=0.01)


def test_trust_grows_with_distinct_queries_and_not_with_messages():
    assert favour(World(PEERS), "a", 60, query="one")["a"] < 0.37
    assert favour(World(PEERS), "a", 5)["a"] < 0.5
    assert favour(World(PEERS), "a", 60)["a"] > 0.7


def test_one_query_pulls_no_harder_for_being_repeated():
    world = World(PEERS)
    favour(world, "a", 20)
    assert favour(world, "b", 200, query="one")["a"] > 0.55


def test_peoples_labels_outrank_far_more_of_a_models():
    world = World(PEERS)
    favour(world, "a", 30)
    assert favour(world, "b", 300, "scores")["a"] > 0.6


def test_newer_labels_outweigh_as_many_older_ones():
    world = World(PEERS)
    favour(world, "a", 200, "scores")
    weights = favour(world, "b", 200, "scores")
    assert weights["b"] > 1.3 * weights["a"]


def test_labels_fade_with_age_and_one_from_the_future_ages_no_other():
    world = World(PEERS)
    favour(world, "a", 30)
    *examples, last = (replace(each, time=DAY) for each in world.examples())
    examples.append(replace(last, time=1e11))
    fresh, old = (fit([examples], Weights({}), Settings(), now) for now in (DAY, 400 * DAY))
    assert max(old.trust) < 0.1 < 0.8 < min(fresh.trust)


def test_the_result_says_what_became_of_feedback():
    aggregator = Aggregator()
    aggregator.learn({"A": ["a", "b"]}, request_id="r")
    results = [
        aggregator.feedback("r", scores={"a": np.float32(1), "b": 0}),
        aggregator.feedback("r", scores={"a": 1, "b": 0}),
        aggregator.feedback("r", shown=["a"]),
        aggregator.feedback("r", judgments={"x": 1}),
        aggregator.feedback("s", judgments={"a": 1}),
    ]
    outcomes = [each.outcome for each in results]
    assert outcomes == ["learned", "repeated", "no_clicks", "no_item", "no_request"]
    assert list(map(bool, results)) == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ({"scores": {"a": float("nan")}}, "scores"),
        ({"scores": {"a": float("inf")}}, "scores"),
        ({"scores": [1.0]}, "scores"),
        ({"scores": {"a": 1}, "judgments": {"a": 1}}, "not both"),
    ],
)
def test_bad_scores_are_refused(labels, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().feedback("r", **labels)


def test_labels_for_its_peers_leave_a_degraded_ranker_out_and_do_not_hold_it_down_later():
    world = World(PEERS | {"d": (1, 0)})
    world.ask(200)
    world.stuck.add("d")
    world.ask(200)
    before = world.weights()
    assert before["d"] == 0
    world.judge(30)
    assert world.weights()["d"] == 0
    world.stuck.clear()
    world.ask(300)
    assert world.weights()["d"] == pytest.approx(0.25, abs=0.05)


def test_without_stored_queries_no_text_is_saved_and_queries_are_still_told_apart():
    world = World(PEERS)
    favour(world, "a", 1, query="a private matter")
    private = Settings(store_queries=False)
    world.engine = LocalEngine(private, world.engine.save())
    world.send(Message("unknown", judgments={"1": 1}, query="a private matter"))
    assert favour(world, "a", 30, query="a private matter")["a"] < 0.37
    assert b"private" not in world.engine.save()


ITEMS = st.lists(st.sampled_from("abcdef"), max_size=5, unique=True)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
LABELS = st.one_of(
    st.fixed_dictionaries({"scores": st.dictionaries(st.sampled_from("abcx"), NUMBERS)}),
    st.fixed_dictionaries(
        {"judgments": st.dictionaries(st.sampled_from("abcx"), st.integers(-1, 5))}
    ),
    ITEMS.map(lambda shown: {"shown": shown, "clicks": shown[1:3]}),
)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("rs"), st.none() | st.tuples(ITEMS, ITEMS), LABELS)))
def test_any_labels_leave_sound_weights_and_reports(steps):
    aggregator = Aggregator()
    aggregator.learn({"A": ["a"], "B": ["b"]})
    for request_id, lists, labels in steps:
        if lists:
            aggregator.learn(dict(zip("AB", lists, strict=True)), request_id=request_id)
        aggregator.feedback(request_id, **labels)
        assert sum(aggregator.weights().values()) == pytest.approx(1)
    assert all(each.decision_score < 0 for each in aggregator.review())
    json.dumps(aggregator.health(), allow_nan=False)
