"""How labels and agreement together decide the weights."""

from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.aggregator.lists import scored
from tests.feedback.world import World
from ulara import Aggregator
from ulara.controls.override_map import from_controls
from ulara.schemas.controls import Control

RANDOM = (1000.0, 0.0)


@pytest.fixture
def taught():
    world = World()
    world.judge(40)
    return world


def test_labels_raise_the_odd_ranker_out_step_by_step():
    world, shares = World(), []
    world.ask(50)
    for count in (0, 3, 6, 50):
        world.judge(count)
        shares.append(world.weights()["odd"])
    assert shares == sorted(shares)
    assert shares[0] < 0.5
    assert shares[1] < 0.7 < shares[-1]


@pytest.mark.parametrize("method", ["ulara-add", "ulara-exp", "rrf"])
def test_labels_leave_the_other_methods_alone(taught, method):
    unlabelled = World()
    unlabelled.ask(40)
    assert taught.weights(method) == pytest.approx(unlabelled.weights(method))


def test_with_two_rankers_labels_decide():
    world = World({"good": (0.3, 0), "poor": (3, 0)})
    world.judge(20)
    world.ask(200)
    assert world.weights()["good"] > 0.75


def test_weights_from_labels_last_while_nothing_changes(taught):
    before = taught.weights()
    taught.ask(500)
    assert taught.weights() == pytest.approx(before, abs=0.03)


def test_a_ranker_that_breaks_loses_what_labels_gave_it_until_it_is_mended(taught):
    taught.ask(200)
    before = taught.weights()["odd"]
    taught.ask(100)
    taught.stuck.add("odd")
    taught.ask(200)
    assert taught.weights()["odd"] < before / 10
    taught.judge(1)
    assert taught.weights()["odd"] < before / 10
    taught.stuck.clear()
    taught.ask(200)
    assert taught.weights()["odd"] > 0.8 * before


def test_one_ranker_breaking_does_not_blame_the_rest(taught):
    before = taught.weights()["odd"]
    taught.rankers["a"] = RANDOM
    taught.ask(300)
    assert taught.weights()["odd"] >= 0.95 * before


def test_a_ranker_that_was_broken_when_labelled_regains_weight_from_new_labels():
    world = World({"a": (1, 0), "b": (1, 0), "c": (1, 0), "late": RANDOM})
    world.judge(40)
    assert world.weights()["late"] < 0.1
    world.rankers["late"] = (1, 0)
    world.judge(300)
    assert world.weights()["late"] > 0.15


def test_a_new_ranker_keeps_its_unsupervised_share(taught):
    taught.rankers["new"] = (1, 0)
    del taught.rankers["c"]
    taught.ask(50)
    unsupervised = taught.engine.planner.unsupervised("default").shares()
    assert taught.weights()["new"] == pytest.approx(unsupervised["new"])
    taught.judge(5)
    assert taught.weights()["odd"] > taught.weights()["new"] > 0


def test_an_operator_overrides_labels(taught):
    taught.engine.follow(from_controls({"default": Control(capped={"odd": 0.3})}))
    assert taught.weights()["odd"] == pytest.approx(0.3)


_ACTIONS = ["ask", "ask", "ask", "break", "leave", "join", "label", "mute", "floor"]


@settings(max_examples=12)
@given(st.lists(st.sampled_from(_ACTIONS), max_size=8), st.sampled_from(["ulara-robust", "rrf"]))
def test_a_plan_that_is_kept_equals_a_fresh_one(actions, method):
    aggregator, seeds = Aggregator(method=method, on_alert=lambda _: None), iter(range(10**4))
    planner, changes = aggregator._fusing.planner, {"leave": {"a": None}, "join": {"e": ["x"]}}
    for action in ["ask", *actions]:
        if action == "mute":
            aggregator.mute("b")
        if action == "floor":
            aggregator.floor("b", 0.5)
        for seed in islice(seeds, 70):
            lists = scored(seed, "c" if action == "break" else "") | changes.get(action, {})
            aggregator.learn(lists, request_id=seed)
            if planner.ready("default") is None:
                kept, fresh = planner.plan("default"), planner.plan_for("default")
                assert (kept.version, kept.fuser.weights) == (fresh.version, fresh.fuser.weights)
        if action == "label":
            aggregator.feedback(seed, judgments={lists["d"][0][0]: 1, lists["d"][9][0]: 0})


def test_a_plan_is_kept_while_its_weights_stay_the_same():
    aggregator, fusers = Aggregator(), []
    for seed in range(600):
        aggregator.learn(scored(seed % 100), query=str(seed % 100))
        fusers.append(aggregator._fusing.plan("default").fuser)
    assert fusers[300] is fusers[-1]
