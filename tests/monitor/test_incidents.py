import pytest

from tests.monitor.traffic import warmed
from ulara.monitor.findings import Condition, Finding
from ulara.monitor.incidents import Record, settle
from ulara.schemas.errors import StateError


def finding(time, since=None, ended=False, rankers="ab", requests=None):
    condition = Condition("degraded", "a", since or 0, since or 0, {})
    holding, over = [condition] * (since is not None), [condition] * ended
    return Finding("s", "r", time, time, requests or time, list(rankers), holding, over)


def kinds(*heard):
    record, emitted = None, []
    for partition, each in heard:
        record, alerts = settle(record, partition, each)
        emitted.append(" ".join(alert.kind for alert in alerts))
    return emitted


def test_the_first_to_notice_opens_and_the_first_to_see_it_mend_closes():
    assert kinds(
        (0, finding(10, since=5)),
        (1, finding(12, since=6)),
        (1, finding(50, ended=True)),
        (0, finding(55, since=5)),
        (0, finding(60, ended=True)),
    ) == ["degraded", "", "recovered", "", ""]


def test_a_partition_that_is_far_behind_changes_nothing():
    assert kinds(
        (0, finding(10, since=5)),
        (0, finding(50, ended=True)),
        (0, finding(90, since=85)),
        (1, finding(12, since=6)),
        (1, finding(52, ended=True)),
    ) == ["degraded", "recovered", "degraded", "", ""]


def test_a_log_without_times_can_have_two_incidents_and_be_replayed():
    log = [
        (0, finding(0, since=0, requests=10)),
        (0, finding(0, ended=True, requests=20)),
        (0, finding(0, since=0, requests=30)),
    ]
    assert kinds(*log, *log) == ["degraded", "recovered", "degraded", "", "", ""]


@pytest.mark.parametrize(("rankers", "last"), [("ab", "recovered"), ("b", "")])
def test_an_incident_that_nobody_confirms_lapses(rankers, last):
    checkups = [(1, finding(time, rankers=rankers)) for time in (1024, 2048, 3072)]
    relapse = (1, finding(4000, since=3990))
    assert kinds((0, finding(10, since=5)), *checkups, relapse) == [
        "degraded",
        "",
        "",
        last,
        "degraded",
    ]


def test_a_healthy_stream_needs_no_record():
    assert settle(None, 0, finding(1024)) == (None, [])


def test_a_corrupt_record_is_refused():
    record, _ = settle(None, 0, finding(10, since=5))
    assert list(Record.from_bytes(record, "s").open) == ["degraded:a"]
    with pytest.raises(StateError, match="incident record of stream 's' is corrupt"):
        settle(record[:-1], 0, finding(20))


def test_four_partitions_give_one_alert_though_three_fall_idle_and_return():
    search, cluster = warmed(partitions=4)
    assert cluster.send(search.requests(200, b="random")) == [("degraded", "b")]
    cluster.active = 1
    assert cluster.send(search.requests(100)) == [("recovered", "b")]
    cluster.active = 4
    assert cluster.send(search.requests(5000)) == []


def test_requests_read_again_after_a_crash_give_no_second_alert():
    search, cluster = warmed(partitions=2)
    cluster.checkpoint()
    messages = (
        search.requests(50, b="random") + search.requests(150) + search.requests(50, b="random")
    )
    assert [kind for kind, _ in cluster.send(messages)] == ["degraded", "recovered", "degraded"]
    record = cluster.record
    cluster.crash()
    assert cluster.send(messages, batch_size=7) == []
    assert cluster.record == record


def test_a_lost_record_comes_back_at_the_next_checkup():
    search, cluster = warmed()
    cluster.send(search.requests(20, b="random"))
    cluster.record = None
    assert cluster.send(search.requests(1024, b="random")) == [("degraded", "b")]


def test_a_fault_that_outlasts_a_mistaken_recovery_is_reported_again():
    search, cluster = warmed(partitions=2)
    cluster.send(search.requests(50, b="random"))
    cluster.deliver(1, search.requests(60))
    cluster.deliver(0, search.requests(2100, b="random"))
    assert [alert.kind for alert in cluster.alerts] == ["degraded", "recovered", "degraded"]
