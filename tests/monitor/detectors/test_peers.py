"""No query is sent here and none repeats, so agreement is the only evidence."""

import pytest

from tests.monitor.traffic import warmed


@pytest.mark.parametrize("fault", ["random", "off-topic", "shuffled", "reversed"])
@pytest.mark.parametrize("broken", "abc")
def test_only_the_broken_one_of_three_is_blamed_though_two_are_twins(broken, fault):
    search, cluster = warmed("abc", twins={"b": "a"})
    promptly = 60 if fault == "shuffled" else 30
    assert cluster.send(search.requests(promptly, **{broken: fault})) == [("degraded", broken)]
    assert cluster.send(search.requests(200, **{broken: fault})) == []
    assert cluster.send(search.requests(100)) == [("recovered", broken)]


def test_half_the_pool_breaks_at_once():
    search, cluster = warmed("abcdef")
    alerts = cluster.send(search.requests(100, a="random", c="random", e="off-topic"))
    assert sorted(alerts) == [("degraded", ranker) for ranker in "ace"]


def test_twins_that_go_wrong_together_cannot_vouch_for_each_other():
    search, cluster = warmed("abcde", twins={"b": "a"})
    alerts = cluster.send(search.requests(40, a="unrelated", b="unrelated"))
    assert sorted(alerts) == [("degraded", "a"), ("degraded", "b")]
    assert [alert.evidence["together"] for alert in cluster.alerts] == [
        [r] for _, r in alerts[::-1]
    ]


def test_two_against_two_is_reported_and_nobody_loses_weight():
    search, cluster = warmed()
    before = cluster.shares()
    alerts = cluster.send(search.requests(300, a="unrelated", b="unrelated"))
    assert [kind for kind, _ in alerts] == ["drifted-apart"]
    assert cluster.shares() == pytest.approx(before, abs=0.02)


def test_a_fault_on_some_requests_is_a_change():
    search, cluster = warmed()
    assert cluster.send(search.requests(500, share=0.3, b="random")) == [("changed", "b")]


def test_hard_queries_at_their_usual_rate_blame_nobody():
    search, cluster = warmed()
    assert cluster.send(search.requests(1000, share=0.5, **dict.fromkeys("abcd", "random"))) == []


@pytest.mark.parametrize("rankers", ["ab", "abcd"])
def test_where_nothing_shows_who_broke_a_pair_is_reported(rankers):
    search, cluster = warmed(rankers)
    [(kind, ranker)] = cluster.send(search.requests(1000, **dict.fromkeys(rankers[1:], "random")))
    assert kind == "drifted-apart"
    assert min(cluster.shares().values()) > 0.2
    assert cluster.send(search.requests(200)) == [("recovered", ranker)]
    assert cluster.alerts[0].evidence["other"] == cluster.alerts[1].evidence["other"] > ranker


def test_the_last_two_of_three_are_a_pair():
    search, cluster = warmed("abc")
    assert cluster.send(search.requests(200, a="random")) == [("degraded", "a")]
    assert cluster.send(search.requests(70, a="random", b="random")) == [("drifted-apart", "b")]
    assert sorted(cluster.send(search.requests(200))) == [("recovered", "a"), ("recovered", "b")]
