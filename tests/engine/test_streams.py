"""The learner's bounds, under floods of ever-new names."""

import pickle
from itertools import count

import pytest
from msgspec.structs import replace

from tests.monitor.traffic import Cluster, Search
from ulara.schemas.messages import Message, Ranking

numbers = count(10**6)


def strangers(how_many, failed=False):
    items = None if failed else ["x", "y", "z"]
    return [Ranking(f"stranger-{next(numbers)}", items, failed=failed) for _ in range(how_many)]


def message(rankings, stream="default"):
    return Message(str(next(numbers)), rankings, stream)


def again(each):
    return replace(each, request_id=str(next(numbers)))


def settled(**limits):
    search, cluster = Search("abc"), Cluster(seconds_apart=0, **limits)
    cluster.send(search.requests(50))
    return search, cluster, cluster.partitions[0].learner


def size(learner):
    return len(pickle.dumps((learner._changed, learner.usage, learner.changes())))


@pytest.mark.parametrize("failed", [False, True])
def test_new_rankers_beside_the_regulars_cost_them_nothing(failed):
    search, cluster, learner = settled(max_rankers=8)
    flood = [message([*each.rankings, *strangers(3, failed)]) for each in search.requests(1500)]
    assert cluster.send(flood) == []
    stream = learner.streams["default"]
    assert (stream.statistics.rankers[:3], len(stream.slots)) == (["a", "b", "c"], 8)
    assert stream.statistics.queries == 1550
    broken = [message([*e.rankings, *strangers(3)]) for e in search.requests(30, b="stuck")]
    assert cluster.send(broken) == [("degraded", "b")]


@pytest.mark.parametrize("width", [1, 5, 8])
def test_new_rankers_never_evict_idle_regulars_and_stay_bounded(width):
    _, cluster, learner = settled(max_rankers=8)
    sizes = []
    for _ in range(2):
        cluster.send([message(strangers(width)) for _ in range(500)])
        sizes.append(size(learner))
    assert learner.streams["default"].statistics.rankers[:3] == ["a", "b", "c"]
    assert sizes[1] < 1.1 * sizes[0]
    assert {alert.ranker for alert in cluster.alerts} <= {"a", "b", "c"}
    assert len(cluster.alerts) <= 3


@pytest.mark.parametrize("uses", [1, 3])
@pytest.mark.parametrize(
    "limits", [{"max_streams": 5}, {"max_streams": 100, "max_ranker_pairs": 30}]
)
def test_new_streams_never_evict_an_idle_regular_and_stay_bounded(limits, uses):
    _, cluster, learner = settled(**limits)
    sizes = []
    for _ in range(2):
        flood = [message(strangers(2), f"new-{next(numbers)}") for _ in range(400)]
        assert cluster.send([again(each) for each in flood for _ in range(uses)]) == []
        sizes.append(size(learner))
    assert learner.streams["default"].statistics.queries == 50
    assert len(learner.streams) <= 6
    assert sizes[1] < 1.1 * sizes[0] < 120_000


def test_evicted_streams_leave_nothing_in_the_checkpoint():
    _, cluster, learner = settled(max_streams=3)
    for _ in range(5):
        cluster.send([message(strangers(2), f"new-{next(numbers)}") for _ in range(10)])
        cluster.checkpoint()
    named = {
        name.partition(":")[2]
        for name in cluster.fields[0]
        if name.startswith(("summary", "rankers", "history"))
    }
    assert named == learner.streams.keys()


def test_a_flood_in_one_stream_gives_its_room_back():
    search, cluster, learner = settled(max_ranker_pairs=100)
    cluster.send([message([*each.rankings, *strangers(2)]) for each in search.requests(40)])
    cluster.send([replace(each, stream="other") for each in Search("uvwxyz").requests(40)])
    assert learner.streams["default"].statistics.rankers == ["a", "b", "c"]
    assert learner.streams["other"].statistics.queries == 40
    assert cluster.send(search.requests(30, a="stuck")) == [("degraded", "a")]


def test_real_newcomers_displace_abandoned_rankers_despite_a_flood():
    _, cluster, learner = settled(max_rankers=4)
    for each in Search("xyz").requests(100):
        cluster.send([again(each), message(strangers(1))])
    stream = learner.streams["default"]
    assert stream.slots.keys() > {"x", "y", "z"}
    assert all(stream.usage.uses[ranker] == 32 for ranker in "xyz")


def test_real_streams_displace_abandoned_ones():
    cluster, search = Cluster(max_streams=3), Search("ab")
    for names in "abc", "xyz":
        for each in search.requests(100):
            for name in names:
                cluster.send([replace(each, stream=name)])
    streams = cluster.partitions[0].learner.streams
    assert {name: each.statistics.queries > 50 for name, each in streams.items()} == dict.fromkeys(
        "xyz", True
    )


def test_evictions_do_not_depend_on_batches():
    search, outcomes = Search("abc"), []
    flood = [message([*each.rankings, *strangers(2)]) for each in search.requests(60)]
    for batch_size in 1, 7, 60:
        cluster = Cluster(max_rankers=12, seconds_apart=1)
        cluster.send(flood, batch_size)
        outcomes.append(cluster.partitions[0].learner.changes())
    assert outcomes[0] == outcomes[1] == outcomes[2]


def test_an_evicted_ranker_takes_its_incident_with_it():
    search, cluster, _ = settled(max_rankers=3)
    assert cluster.send(search.requests(100, c="absent")) == [("silent", "c")]
    assert cluster.send([again(each) for each in Search("abd").requests(100)]) == []
    assert cluster.incidents() == []
