"""Rankers come and go, and some are unlike the others on purpose."""

import logging

import pytest

from tests.monitor.traffic import Search
from ulara import Aggregator, Ranking, UlaraError


def learn(aggregator, messages, stream="default"):
    alerts = [
        alert
        for each in messages
        for alert in aggregator.learn(each.rankings, query=each.query, stream=stream)
    ]
    return [(alert.kind, alert.ranker) for alert in alerts]


def share_in_force(aggregator, rankers, ranker):
    fused = aggregator.fuse({each: ["x"] for each in rankers}, explain=True)
    return fused.explanations[0][ranker].contribution / fused.scores[0]


def test_a_pin_is_what_it_says_through_renames_and_old_names_retire():
    aggregator = Aggregator()
    aggregator.pin("a", 0.2)
    for deploy in range(5):
        rankers = ["a", "b", f"dense-{deploy}"]
        learn(aggregator, Search(rankers, seed=deploy).requests(100))
        assert aggregator.weights()["a"] == pytest.approx(0.2)
        assert share_in_force(aggregator, rankers, "a") == pytest.approx(0.2)
    assert aggregator.health()["rankers"]["dense-3"]["status"] == "silent"
    assert learn(aggregator, Search(rankers, seed=9).requests(1300)) == []
    assert aggregator.weights().keys() == aggregator.health()["rankers"].keys() == set(rankers)


def test_a_pinned_ranker_that_has_gone_holds_no_share():
    aggregator = Aggregator()
    learn(aggregator, Search("abc").requests(50))
    aggregator.pin("a", 0.2)
    aggregator.pin("c", 0.5)
    learn(aggregator, Search("ab", seed=1).requests(100))
    assert aggregator.weights() == pytest.approx({"a": 0.2, "b": 0.8, "c": 0})
    assert share_in_force(aggregator, "abc", "c") == pytest.approx(0.5)


def test_retiring_forgets_a_ranker_with_its_incident_once(tmp_path):
    search = Search("abc")
    with Aggregator(state=tmp_path / "state") as aggregator:
        alerts = learn(aggregator, search.requests(100) + search.requests(50, c="stuck"))
        assert alerts == [("degraded", "c")]
        aggregator.cap("c", 0.1)
        assert not aggregator.retire("c").overrides
        assert aggregator.weights().keys() == {"a", "b"}
        assert learn(aggregator, search.requests(50)) == []
        assert aggregator.health()["rankers"]["c"]["status"] == "healthy"
    with Aggregator(state=tmp_path / "state") as aggregator:
        aggregator.mute("a")
        assert aggregator.weights()["c"] > 0.4
        with pytest.raises(UlaraError, match="no ranker named 'd'"):
            aggregator.retire("d")


@pytest.mark.parametrize("action", ["floor", "pin"])
@pytest.mark.parametrize("habit", ["stuck", "off-topic"])
def test_a_business_ranker_is_reported_and_keeps_the_share_that_it_is_promised(action, habit):
    aggregator, search = Aggregator(), Search("abc", topics=100)
    [(kind, ranker)] = learn(aggregator, search.requests(300, c=habit))
    getattr(aggregator, action)("c", 0.6)
    assert aggregator.weights()["c"] == pytest.approx(0.6)
    assert learn(aggregator, search.requests(200, c=habit)) == []
    assert aggregator.health()["rankers"][ranker]["status"] == kind
    assert learn(aggregator, search.requests(40, c=habit, b="unrelated")) == [("degraded", "b")]
    fused = aggregator.fuse(search.requests(1, c=habit, b="off-topic")[0].rankings)
    assert (ranker, fused.left_out) == ("c", ["b"])
    assert aggregator.weights()["c"] >= 0.6 - 1e-9


@pytest.mark.parametrize("requests", [2, 50])
def test_one_request_of_new_names_evicts_no_real_ranker(requests):
    aggregator, search = Aggregator(), Search("abc")
    learn(aggregator, search.requests(requests))
    before, [message] = aggregator.weights(), search.requests(1)
    aggregator.learn([message.rankings[0], *(Ranking(f"new-{n}", ["x"]) for n in range(255))])
    assert aggregator.weights() == before
    assert aggregator.counts()["requests_of_strangers"] == 1


def test_dead_names_give_way_before_a_live_tenant_does_and_evictions_are_logged(caplog):
    aggregator = Aggregator(max_ranker_pairs=30)
    learn(aggregator, Search("ab").requests(3), "small")
    with caplog.at_level(logging.WARNING):
        for deploy in range(8):
            learn(aggregator, Search(["a", f"dense-{deploy}"], seed=deploy).requests(70))
    assert aggregator.report()["small"]["queries"] == 3
    assert aggregator.report()["default"]["queries"] == 8 * 70
    assert "ranker 'dense-0' of stream 'default' is evicted" in caplog.text


def test_a_flood_of_names_does_not_flood_the_log_but_a_regular_s_retirement_is_there(caplog):
    aggregator, search = Aggregator(), Search("abc")
    with caplog.at_level(logging.INFO):
        for number, message in enumerate(search.requests(600)):
            passing = [Ranking(f"new-{number}", ["x"])] * (number < 150)
            aggregator.learn([*message.rankings, *passing])
        aggregator.retire("c")
    assert aggregator.counts()["rankers_retired"] > 100
    assert caplog.text.count("is retired") == 4
    assert "ranker 'c' of stream 'default' is retired" in caplog.text
