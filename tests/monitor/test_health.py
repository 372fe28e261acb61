import json

import pytest

from tests.monitor.traffic import Cluster, Search, warmed
from ulara.engine.health import health_report, restored, weights_at
from ulara.engine.stream import field_names
from ulara.schemas.errors import StateError

DAY = 24 * 3600


def parts_of(cluster):
    return restored("default", cluster.checkpoint())


def report(cluster):
    plain = health_report("default", parts_of(cluster), cluster.record, cluster.shares())
    return json.loads(json.dumps(plain, allow_nan=False))


def test_the_report_says_who_is_unwell_and_since_when():
    search, cluster = warmed("abcde", partitions=2, seconds_apart=1)
    cluster.send(search.requests(300, c="stuck", d="absent", e="a"))
    health = report(cluster)
    a, _, c, d, _ = rankers = list(health["rankers"].values())
    statuses = [each["status"] for each in rankers]
    assert statuses == ["healthy", "healthy", "degraded", "silent", "near-copy"]
    assert (health["queries"], a["since"]) == (700, None)
    assert c["since"] == pytest.approx(401, abs=5)
    assert (a["answer_rate"], a["list_length"], a["latency_ms"]) == (1, 20, 12)
    assert not d["answer_rate"]
    assert c["weight"] < a["weight"]
    assert c["agreement"] < 0.3 * c["history"]["agreement"][5]
    assert len(c["history"]["weight"]) == len(health["history_times"])
    with_a = dict(zip(health["alike"]["rankers"], health["alike"]["overlap"][0], strict=True))
    assert with_a["a"] == 1 == with_a["e"] > with_a["b"] > 0.2 > with_a["c"]


def test_an_unknown_stream_has_an_empty_report():
    assert health_report("other", restored("other", [{}]), None, {})["rankers"] == {}
    assert weights_at([], 0) is None


def test_an_idle_partition_does_not_hold_the_figures_back():
    search, cluster = warmed(partitions=2)
    cluster.active = 1
    cluster.send(search.requests(500, d="failed"))
    assert report(cluster)["rankers"]["d"]["answer_rate"] < 0.01


def test_history_spans_days_and_minutes_in_bounded_room():
    search, cluster = Search("abc"), Cluster(seconds_apart=1)
    messages = search.requests(2000)
    pauses = [*range(0, 5 * DAY, 432), *range(5 * DAY, 5 * DAY + 1000)]
    for message, time in zip(messages, pauses, strict=True):
        message.request_id = str(time)
    cluster.send(messages)
    times = report(cluster)["history_times"]
    assert times == sorted(set(times))
    assert 2.9 * DAY < times[-1] - times[0] < 3.1 * DAY
    assert sum(time > times[-1] - 300 for time in times) >= 30
    assert sum(len(cluster.fields[0][name]) for name in field_names("default")[2:5]) < 13_000


def test_history_is_written_only_when_it_gains_a_point():
    search, cluster = warmed()
    cluster.checkpoint()
    cluster.send(search.requests(10))
    assert not [name for name in cluster.partitions[0].changes() if "history" in name]
    cluster.send(search.requests(300))
    written = [name for name in cluster.partitions[0].changes() if "history" in name]
    assert written == ["history-5s:default"]


@pytest.mark.parametrize(("partitions", "tolerance"), [(1, 0.001), (4, 0.02)])
def test_weights_can_be_rolled_back(partitions, tolerance):
    search, cluster = warmed(partitions=partitions, seconds_apart=0.125)
    cluster.send(search.requests(1000 - search.sent + partitions - 1))
    before = cluster.shares()
    cluster.send(search.requests(500, c="stuck"))
    assert cluster.shares()["c"] < before["c"] / 2
    time, rolled_back = weights_at(parts_of(cluster), 126)
    assert 125 <= time < 126
    assert rolled_back == pytest.approx(before, abs=tolerance)
    assert weights_at(parts_of(cluster), 0) is None


@pytest.mark.parametrize("name", field_names("default")[:6])
def test_a_damaged_field_is_named(name):
    fields = warmed()[1].checkpoint()[0]
    with pytest.raises(StateError, match=f"{name} is corrupt"):
        restored("default", [fields | {name: fields[name][:-1]}])
