from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.aggregator.lists import LISTS, scored, teach
from ulara import Aggregator, UlaraError
from ulara.aggregator import embedded


@pytest.fixture
def aggregator():
    return teach(Aggregator())


def ranking(aggregator, lists):
    fused = aggregator.fuse(lists)
    return fused.items, fused.scores


@pytest.mark.parametrize("method", ["ulara-robust", "ulara-add", "ulara-exp", "rrf", "combmnz"])
def test_each_override_holds_until_it_is_released(method):
    aggregator = teach(Aggregator(method=method))
    before, version = ranking(aggregator, LISTS), aggregator.fuse(LISTS).weights_version
    aggregator.pin("odd", 0.9)
    assert aggregator.weights()["odd"] == pytest.approx(0.9)
    assert ranking(aggregator, LISTS) != before
    assert aggregator.cap("odd", 1e-4).pinned == {}
    assert aggregator.weights()["odd"] <= 1.0001e-4
    aggregator.mute("odd")
    assert ranking(aggregator, LISTS) == ranking(aggregator, LISTS | {"odd": None})
    assert "z" not in aggregator.fuse(LISTS).items
    assert aggregator.release("odd").capped == {"odd": 1e-4}
    assert not aggregator.release("odd").overrides
    assert ranking(aggregator, LISTS) == before
    assert aggregator.fuse(LISTS).weights_version == version + 5


@pytest.mark.parametrize("action", ["pin", "floor", "cap"])
def test_a_share_outlasts_a_mute_and_a_restart(action, tmp_path):
    with teach(Aggregator(state=tmp_path / "state")) as aggregator:
        getattr(aggregator, action)("odd", 0.02 if action == "cap" else 0.7)
        before = aggregator.weights()
        aggregator.mute("odd")
    with Aggregator(state=tmp_path / "state") as aggregator:
        assert aggregator.weights()["odd"] == 0
        aggregator.release("odd")
        assert aggregator.weights() == pytest.approx(before)


@pytest.mark.parametrize("silence", [lambda on: on.mute("odd"), lambda on: on.pin("odd", 0)])
def test_neither_retiring_nor_a_cap_lets_a_muted_ranker_back(aggregator, silence, caplog):
    silence(aggregator)
    aggregator.retire("odd")
    aggregator.cap("odd", 0.5)
    assert "z" not in teach(aggregator).fuse(LISTS).items
    assert not aggregator.floor("odd", 0.1).muted
    assert "no ranker named" not in caplog.text


def test_a_control_is_for_one_stream_and_may_come_before_its_requests(aggregator):
    aggregator.mute("odd", stream="new")
    assert "z" in aggregator.fuse(LISTS).items
    assert "z" not in aggregator.fuse(LISTS, stream="new").items
    assert aggregator.streams() == ["default", "new"]


def test_freezing_keeps_all_that_bears_on_a_ranking():
    aggregator = Aggregator()
    for seed in range(100, 200):
        aggregator.learn(scored(seed))
    probe = scored(99) | {"newcomer": scored(98)["a"]}
    before = ranking(aggregator, probe)
    aggregator.freeze()
    for seed in range(60):
        lists = scored(seed) | {"newcomer": scored(seed)["a"]}
        aggregator.learn(lists, request_id=seed)
    aggregator.feedback(0, judgments={"0-0": 1, "0-9": 0})
    aggregator.freeze()
    assert ranking(aggregator, probe) == before
    aggregator.unfreeze()
    assert ranking(aggregator, probe) != before


def test_freezing_before_any_request_keeps_the_weights_equal():
    aggregator = Aggregator()
    aggregator.freeze()
    assert teach(aggregator).weights() == pytest.approx(dict.fromkeys(LISTS, 1 / 3))


def test_a_mute_is_not_frozen_in(aggregator):
    before = aggregator.weights()
    aggregator.mute("a")
    aggregator.freeze()
    aggregator.release("a")
    assert aggregator.weights() == before


def test_freezing_leaves_fixed_weights_as_they_are():
    aggregator = teach(Aggregator(method="rrf", fixed_weights={"a": 3, "odd": 0}))
    before = ranking(aggregator, LISTS)
    aggregator.freeze()
    assert ranking(teach(aggregator), LISTS) == before


def test_another_method_is_that_method_even_when_frozen(aggregator):
    aggregator.freeze()
    aggregator.set_method("rrf:k=1")
    assert ranking(aggregator, LISTS) == ranking(Aggregator(method="rrf:k=1"), LISTS)
    aggregator.set_method(None)
    assert aggregator.fuse(LISTS).method == "ulara-robust"


def test_a_rollback_says_its_time_and_does_not_bring_back_a_broken_ranker(monkeypatch):
    aggregator, clock = Aggregator(), SimpleNamespace(time_ns=lambda: 0)
    monkeypatch.setattr(embedded, "time", clock)
    for second in range(1000, 1200):
        clock.time = lambda second=second: second
        stuck = {"d": ["junk", "more junk", "yet more"]} if second > 1100 else {}
        aggregator.learn(scored(second) | stuck, query=str(second))
    assert aggregator.health()["rankers"]["d"]["status"] == "degraded"
    frozen = aggregator.roll_back("default", datetime.fromtimestamp(1100, UTC)).frozen
    assert 1090 < frozen.time <= 1100
    assert "junk" not in aggregator.fuse(scored(1) | stuck, top=10).items
    with pytest.raises(UlaraError, match="not reach back so far: it begins at 1970-01-01 00:16"):
        aggregator.roll_back("default", 999)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        *[
            (lambda on, share=share: on.cap("b", share), "share")
            for share in (-0.1, 1.1, float("nan"), "0.5", None)
        ],
        (lambda on: on.pin("b", 0.6), "add up to 110%"),
        (lambda on: on.cap("b", 0.1), "to 60% of the weight"),
        (lambda on: on.mute(""), "ranker"),
        (lambda on: on.mute("\ud800"), "encode"),
        (lambda on: on.mute("b", stream=""), "stream"),
        (lambda on: on.release("b"), "has no pin"),
        (lambda on: on.set_method("best"), "unknown method"),
        (lambda on: on.set_method("rrf:weights=fixed"), "fixed_weights is not set"),
        (lambda on: on.roll_back("default", float("nan")), "to_time"),
    ],
)
def test_a_refused_action_changes_nothing(aggregator, action, cause):
    aggregator.mute("odd")
    before = aggregator.pin("a", 0.5)
    with pytest.raises(UlaraError, match=cause):
        action(aggregator)
    assert aggregator.control() == before


def test_a_mute_may_break_a_cap_but_not_silence_the_last_ranker(aggregator):
    aggregator.cap("a", 0.1)
    aggregator.mute("b")
    aggregator.mute("odd")
    for action in (lambda: aggregator.mute("a"), lambda: aggregator.pin("a", 0)):
        with pytest.raises(UlaraError, match="every ranker would be muted"):
            action()
    assert aggregator.fuse(LISTS).items == LISTS["a"]


def test_controls_are_bounded():
    aggregator = Aggregator(max_streams=1, max_rankers=1)
    aggregator.mute("a")
    with pytest.raises(UlaraError, match="max_rankers"):
        aggregator.mute("b")
    with pytest.raises(UlaraError, match="max_streams"):
        aggregator.mute("a", stream="other")
    aggregator.release("a")
    assert aggregator.mute("a", stream="other").muted == {"a"}


@pytest.mark.parametrize(
    ("action", "share"), [("mute", ()), *((a, [0.1]) for a in ("pin", "floor", "cap"))]
)
def test_an_override_of_an_unknown_ranker_holds_and_is_warned_of(action, share, caplog):
    aggregator = Aggregator()
    aggregator.fuse(LISTS, learn=True)
    getattr(aggregator, action)("odd", *share)
    assert "typo" in getattr(aggregator, action)("typo", *share).rankers
    aggregator.release("typo")
    [warning] = caplog.messages
    assert "stream 'default' has no ranker named 'typo'" in warning
