import pytest
from redis import RedisError

from tests.monitor.traffic import Search
from tests.worker.deployment import eventually, requests
from ulara import Aggregator
from ulara.monitor.incidents import Incident, Record
from ulara.schemas.config import load_config
from ulara.stores import incidents
from ulara.stores.checkpoints import CheckpointStore, FencedError
from ulara.stores.incidents import Incidents, IncidentStore
from ulara.stores.redis_client import redis_client
from ulara.stores.shared_records import put_records
from ulara.worker.state_commands import reset_stream


@pytest.fixture
def store(services, prefix):
    return IncidentStore(CheckpointStore(redis_client(load_config(redis=services.redis)), prefix))


def owner(store, partition, fields=None):
    return Incidents(store, store.checkpoints.take_over(partition), fields or {})


def degrade(owner, time, rankers="a", before=None):
    """Replace the record with one that has these rankers' incidents, and return Redis's record."""
    record = Record([Incident("degraded", ranker, 0.0, time, {}) for ranker in rankers], as_of=time)
    return owner.replace("s", before, record.to_bytes(), record.alerts("s"))


def kinds(alerts):
    return [alert.kind for alert in alerts]


def test_of_two_partitions_that_read_the_same_record_one_raises_the_alert(store, monkeypatch):
    first, second, read = owner(store, 0), owner(store, 1), store.read

    def overtaken(stream):
        stale = read(stream)
        monkeypatch.undo()
        degrade(second, 1.0)
        return stale

    monkeypatch.setattr(store, "read", overtaken)
    assert Record.from_bytes(degrade(first, 2.0), "s").as_of == 1
    assert first.unsent == []
    assert kinds(second.unsent) == kinds(store.recent(10)) == ["degraded"]


def test_the_next_owner_gets_what_was_unsent_and_the_former_is_fenced_out(store):
    former = owner(store, 0)
    record, alerts = degrade(former, 1.0), former.unsent
    later = owner(store, 0)
    assert degrade(later, 1.0) == record
    assert later.unsent == alerts != []
    with pytest.raises(FencedError):
        former.mark_sent(is_posted=True)
    with pytest.raises(FencedError):
        degrade(former, 2.0, "", record)

    later.mark_sent(is_posted=False)
    last = owner(store, 0)
    assert (last.unsent, last.unposted) == ([], alerts)
    last.mark_sent(is_posted=True)
    assert owner(store, 0).unposted == []


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_wiped_record_comes_back_from_the_latest_copy(store, order):
    owners = [owner(store, 0), owner(store, 1)]
    degrade(owners[1], 2.0, "", degrade(owners[0], 1.0))
    record = store.record("s")
    put_records(store, {"s": None})
    for partition in order:
        owner(store, partition, owners[partition].changes({"s"}))
    assert store.record("s") == record


def test_recent_alerts_are_bounded_and_newest_first(store):
    rankers = [str(number) for number in range(incidents.MOST_RECENT + 5)]
    degrade(owner(store, 0), 1.0, rankers)
    assert store.redis.llen(store.recent_key) == incidents.MOST_RECENT
    assert [alert.ranker for alert in store.recent(2)] == rankers[:-3:-1]


def test_two_learners_on_four_partitions_give_one_alert_each_way_through_a_wipe(deploy):
    deployment, search = deploy(4), Search()
    learners = [deployment.learner(), deployment.learner()]
    eventually(lambda: all(len(each.worker.tasks) == 2 for each in learners))
    aggregator = deployment.enter_context(
        Aggregator(
            redis=deployment.config.redis_url.get_secret_value(), prefix=deployment.config.prefix
        )
    )

    def send(messages):
        deployment.publish(messages)
        eventually(lambda: deployment.queries() == search.sent)

    send(search.requests(800))
    send(search.requests(200, b="stuck"))
    assert [(each.kind, each.ranker) for each in eventually(aggregator.alerts)] == [
        ("degraded", "b")
    ]
    assert aggregator.health()["rankers"]["b"]["status"] == "degraded"

    deployment.wipe_keys()
    send(search.requests(100, b="stuck"))
    assert aggregator.health()["rankers"]["b"]["status"] == "degraded"
    send(search.requests(800))
    eventually(lambda: aggregator.health()["rankers"]["b"]["status"] == "healthy", 10)
    eventually(lambda: len(deployment.read("alerts")) > 1)
    assert kinds(deployment.read("alerts")) == ["degraded", "recovered"]
    raised = [kind for each in learners for kind in each.worker.role.alert_log.counts().items()]
    assert sorted(raised) == [("degraded", 1), ("recovered", 1)]


def test_failures_around_delivery_neither_lose_nor_repeat_and_records_go_with_their_streams(deploy):
    deployment, search = deploy(max_streams=1), Search()
    store = deployment.learner().worker.role.incidents
    swap, sent = store.swap, store.sent

    def lose_the_reply(*arguments):
        store.swap = swap
        swap(*arguments)
        raise RedisError("the reply is lost")

    def lose_the_command(*_):
        store.sent = sent
        raise RedisError("the command is lost")

    store.swap, store.sent = lose_the_reply, lose_the_command
    deployment.publish(search.requests(200) + search.requests(50, b="stuck"))
    eventually(lambda: deployment.queries() == 250)
    assert (store.swap, store.sent) == (swap, sent)
    assert kinds(deployment.read("alerts")) == ["degraded"]

    assert store.record("default")
    reset_stream(deployment.config, "default")
    assert not store.record("default")
    deployment.publish(search.requests(200) + search.requests(50, c="stuck"))
    eventually(lambda: store.record("default"))
    deployment.publish(requests(3, stream="other"))
    eventually(lambda: not store.record("default"))
