import pytest

from tests.monitor.traffic import Cluster, Search, warmed
from ulara import Aggregator


@pytest.mark.parametrize(("rankers", "broken"), [("ab", "b"), ("abc", "ab")])
def test_a_cached_list_is_caught_with_no_query_and_no_majority(rankers, broken):
    search, cluster = warmed(rankers)
    alerts = cluster.send(search.requests(20, **dict.fromkeys(broken, "stuck")))
    assert {ranker for _, ranker in alerts} == set(broken)
    assert cluster.incidents() == [("degraded", ranker) for ranker in broken]
    assert cluster.send(search.requests(600, **dict.fromkeys(broken, "stuck"))) == []
    assert cluster.send(search.requests(150)) == [("recovered", ranker) for ranker in broken]


def test_a_ranker_that_is_stuck_from_its_first_request():
    search, cluster = Search("ab"), Cluster()
    assert cluster.send(search.requests(35, b="stuck")) == [("degraded", "b")]
    assert cluster.send(search.requests(300)) == [("recovered", "b")]


@pytest.mark.parametrize("delay", [0, 30])
@pytest.mark.parametrize(("is_liked", "status"), [(True, "no-overlap"), (False, "degraded")])
def test_a_list_of_best_sellers_stays_while_visitors_click_it_now_and_then(is_liked, status, delay):
    aggregator, pages = Aggregator(on_alert=repr), []
    best_sellers = [f"best-{place}" for place in range(10)]
    for visit in range(300):
        found = [f"{visit}-{place}" for place in range(12)]
        lists = {"bm25": found[:10], "dense": found[2:], "popular": best_sellers}
        pages.append((aggregator.fuse(lists, query=f"query {visit}", learn=True), found))
        if visit >= delay:
            fused, found = pages[visit - delay]
            is_taken = is_liked and visit % 5 == 4 and best_sellers[0] in fused.items[:15]
            clicks = [best_sellers[0] if is_taken else found[2]]
            aggregator.feedback(fused.request_id, shown=fused.items[:15], clicks=clicks)
    assert aggregator.health()["rankers"]["popular"]["status"] == status


def test_a_fallback_list_at_its_usual_rate_is_no_fault():
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(2000, share=0.3, b="stuck")) == []


def test_with_no_query_a_burst_is_not_held_against_the_rankers_that_repeat_themselves():
    search, cluster = warmed("abc")
    assert cluster.send(search.requests(300, topic=0)) == []
    # One ranker's varying order makes the requests look distinct, but no list is apart.
    alerts = cluster.send(search.requests(300, topic=0, c="shuffled"))
    assert {kind for kind, ranker in alerts if ranker != "c"} <= {"changed"}
    search, cluster = Search("abc"), Cluster()
    assert cluster.send(search.requests(300, topic=0, c="random")) == []
