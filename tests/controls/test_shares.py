import math
from contextlib import suppress

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from ulara.controls.shares import check, overridden, with_own_weights
from ulara.fusion.weights import Degraded, Weights
from ulara.kernels.ranking import MUTED
from ulara.schemas.controls import Control
from ulara.schemas.errors import SettingsError

shares = st.floats(0, 1) | st.sampled_from([0, 0.1, 0.5, 1])
learned = st.builds(
    Weights,
    st.dictionaries(st.sampled_from("abcde"), shares | st.just(MUTED), min_size=1),
    shares,
    absent=st.just(frozenset()),
)


@st.composite
def controls(draw):
    kinds = draw(
        st.dictionaries(st.sampled_from("abcf"), st.sampled_from(["pin", "floor", "cap", "mute"]))
    )
    return Control(
        pinned={ranker: draw(shares) for ranker in kinds if kinds[ranker] == "pin"},
        capped={ranker: draw(shares) for ranker in kinds if kinds[ranker] == "cap"},
        floors={ranker: draw(shares) for ranker in kinds if kinds[ranker] == "floor"},
        muted=frozenset(ranker for ranker in kinds if kinds[ranker] == "mute"),
    )


def is_accepted(weights, control):
    with suppress(SettingsError):
        check(weights, control, shares_must_hold=True)
        return True
    return False


@given(learned, controls())
def test_an_accepted_control_means_what_it_says(weights, control):
    assume(is_accepted(weights, control) and control.pinned | control.capped | control.floors)
    result = overridden(weights, control)
    after = result.shares()
    assert {ranker: after[ranker] for ranker in control.pinned} == pytest.approx(
        control.pinned, abs=1e-8
    )
    assert all(after[ranker] <= cap + 1e-8 for ranker, cap in control.capped.items())
    assert all(after[ranker] >= floor - 1e-8 for ranker, floor in control.floors.items())
    assert all(result.by_ranker[ranker] == MUTED for ranker in control.muted)
    if all(weights.by_ranker.get(ranker, 0) >= 0 for ranker in "de"):
        d, e = (weights.by_ranker.get(ranker, 0) for ranker in "de")
        assert after.get("d", 0) * e == pytest.approx(after.get("e", 0) * d, abs=1e-9)


@given(learned, controls())
def test_any_control_gives_usable_weights(weights, control):
    result = overridden(weights, control)
    assert all(w == MUTED or 0 <= w <= 1 for w in result.by_ranker.values())
    assert 0 <= result.newcomer < math.inf


def test_a_cap_that_binds_can_bring_on_another():
    result = overridden(Weights({"a": 6, "b": 3, "c": 1}), Control(capped={"a": 0.2, "b": 0.5}))
    assert result.shares() == pytest.approx({"a": 0.2, "b": 0.5, "c": 0.3})


def test_caps_that_cannot_all_hold_keep_their_ratios_and_a_newcomer_takes_the_rest():
    result = overridden(Weights({"a": 1, "b": 1}), Control(capped={"a": 0.1, "b": 0.3}))
    assert result.shares() == pytest.approx({"a": 0.25, "b": 0.75})
    assert result.newcomer / result.by_ranker["a"] == pytest.approx(6)


def test_a_pin_holds_against_a_newcomer_when_nothing_is_known():
    result = overridden(Weights({}), Control(pinned={"a": 0.8}))
    assert result.by_ranker["a"] / result.newcomer == pytest.approx(4)


def test_only_pinned_and_capped_rankers_lose_the_boost_for_a_confident_list():
    weights = Weights(dict.fromkeys("abc", 1), spreads=dict.fromkeys("abc", 0.0))
    assert overridden(weights, Control(muted=frozenset("a"))).spreads.keys() >= {"b", "c"}
    assert overridden(weights, Control(pinned={"a": 0.1}, capped={"b": 0.1})).spreads == {"c": 0}


def test_a_floor_binds_only_below_its_share():
    weights = Weights({"a": 6, "b": 3, "c": 1})
    assert overridden(weights, Control(floors={"c": 0.05})).shares() == pytest.approx(
        weights.shares()
    )
    bounded = overridden(weights, Control(floors={"c": 0.15}, capped={"a": 0.2}))
    assert bounded.shares() == pytest.approx({"a": 0.2, "b": 0.6, "c": 0.2})
    assert overridden(weights, Control(floors={"c": 0.4})).shares() == pytest.approx(
        {"a": 0.4, "b": 0.2, "c": 0.4}
    )


def test_absent_rankers_hold_no_share_and_return_to_the_one_that_they_were_given():
    weights = Weights(dict.fromkeys("abcd", 1), absent=frozenset("cd"))
    result = overridden(weights, Control(pinned={"a": 0.2, "d": 0.5}))
    assert result.shares() == pytest.approx({"a": 0.2, "b": 0.8})
    assert result._replace(absent=frozenset("c")).shares()["d"] == pytest.approx(0.5)


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_a_degraded_ranker_keeps_its_share_on_any_scale_of_a_requests_weights(scale):
    usual = Weights({"a": 1, "b": 0.5, "c": 1}, degraded=(Degraded("c", kept_weight=0.3),))
    own = with_own_weights(usual, dict.fromkeys("abc", scale), "abc")
    assert own.degraded[0].kept_weight / (2 * scale) == pytest.approx(0.3 / 1.5)
