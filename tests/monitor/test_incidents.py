"""One fault gives one alert, and only a ranker that has mended is said to have recovered."""

import pytest

from tests.monitor.traffic import Cluster, Search, warmed
from ulara.monitor.incidents import Record
from ulara.schemas.errors import StateError
from ulara.state.format import serialise


def test_a_healthy_stream_needs_no_record():
    assert warmed()[1].record is None


def test_a_corrupt_record_is_refused():
    search, cluster = warmed()
    cluster.send(search.requests(30, b="stuck"))
    assert cluster.incidents() == [("degraded", "b")]
    with pytest.raises(StateError, match="incident record of stream 's' is corrupt"):
        Record.from_bytes(cluster.record[:-1], "s")


def test_four_partitions_give_one_alert_though_three_fall_idle_and_return():
    search, cluster = warmed(partitions=4)
    assert cluster.send(search.requests(200, b="stuck")) == [("degraded", "b")]
    cluster.active = 1
    assert cluster.send(search.requests(150)) == [("recovered", "b")]
    cluster.active = 4
    assert cluster.send(search.requests(1200), batch_size=64) == []


def test_bad_lists_from_before_an_incident_began_do_not_open_it_again():
    search, cluster = warmed(partitions=4)
    stuck = search.requests(200, b="stuck")
    # The partition with the latest of a backlog is read first.
    for number in reversed(range(4)):
        cluster.deliver(number, stuck[50 * number :][:50])
    cluster.send(search.requests(800))
    assert [each.kind for each in cluster.alerts] == ["degraded", "recovered"]


def test_requests_read_again_after_a_crash_give_no_second_alert():
    search, cluster = warmed(partitions=2)
    cluster.checkpoint()
    messages = (
        search.requests(50, b="stuck") + search.requests(150) + search.requests(50, b="stuck")
    )
    assert [kind for kind, _ in cluster.send(messages)] == ["degraded", "recovered", "degraded"]
    cluster.crash()
    assert cluster.send(messages, batch_size=7) == []
    assert cluster.incidents() == [("degraded", "b")]


def test_a_lost_record_comes_back():
    search, cluster = warmed()
    cluster.send(search.requests(20, b="stuck"))
    cluster.reviews.follow("default", None)
    assert cluster.send(search.requests(256, b="stuck")) == [("degraded", "b")]


def test_a_disagreement_in_half_the_requests_does_not_become_normal():
    search, cluster = warmed("ab")
    cluster.send(search.requests(1500, share=0.5, b="unrelated"))
    assert [kind for kind, _ in cluster.incidents()] == ["drifted-apart"]
    assert cluster.closed == []


def test_a_fault_in_half_the_traffic_of_sixteen_partitions_does_not_recover():
    search, cluster = Search("abc", topics=40), Cluster(16)
    assert cluster.send(search.requests(800), batch_size=100) == []
    messages = search.requests(2000, share=0.5, b="unrelated")
    assert cluster.send(messages, batch_size=100) == [("degraded", "b")]
    assert cluster.incidents() == [("degraded", "b")]


@pytest.mark.parametrize(
    ("fault", "share"), [("random", 1), ("random", 0.6), ("stuck", 1), ("reversed", 1)]
)
def test_a_ranker_that_release_0_2_0_found_broken_stays_so_until_it_mends(fault, share):
    search, cluster = Search("abc"), Cluster()
    condition = {"kind": "degraded", "ranker": "b", "since": 0.0, "evidence": {"reason": "Junk."}}
    old = {"open": {"degraded:b": {"condition": condition, "opened": 0.0}}}
    cluster.reviews.follow("default", serialise(old))
    assert cluster.send(search.requests(1500, share, b=fault)) == []
    assert cluster.left_out(search.requests(10, b=fault)).count(["b"]) >= 7
    assert cluster.send(search.requests(200)) == [("recovered", "b")]
