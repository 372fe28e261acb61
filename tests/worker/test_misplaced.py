import time

from confluent_kafka import murmur2
from confluent_kafka.admin import NewPartitions

from tests.worker.deployment import eventually, parts, request, requests
from ulara import Producer
from ulara.producer import sender
from ulara.schemas.codec import encode


def publish(deployment, messages, partition_of_odd):
    """The ranker `odd` has a producer with its own idea of where a request belongs."""
    for part in (part for message in messages for part in parts(message)):
        is_odd = part.rankings[0].ranker == "odd"
        where = {"partition": partition_of_odd(part.request_id)} if is_odd else {}
        deployment.producer.produce(deployment.topic, encode(part), part.request_id, **where)
    deployment.publish([])


def add_partitions(deployment, total):
    deployment.admin.create_partitions([NewPartitions(deployment.topic, total)])[
        deployment.topic
    ].result()
    describe = deployment.producer.list_topics
    eventually(lambda: len(describe(deployment.topic).topics[deployment.topic].partitions) == total)


def settled(learner, joins):
    outcomes = ("fragments", "joins_completed", "joins_timed_out")
    eventually(lambda: sum(map(learner.count, outcomes)) == joins)
    return [learner.count(outcome) for outcome in outcomes]


def test_another_partitioner_counts_against_no_ranker_but_a_lost_part_does(deploy, caplog):
    deployment = deploy(2)
    learner = deployment.learner()
    publish(deployment, requests(60), lambda name: 1 - murmur2(name.encode(), 2))
    assert settled(learner, 120) == [120, 0, 0]
    assert "murmur2" in caplog.text
    deployment.publish(parts(request(60))[1:])
    assert settled(learner, 121) == [120, 0, 1]
    learner.stop()
    assert deployment.read("alerts") == []


def test_a_producer_that_missed_new_partitions_counts_against_no_ranker(deployment):
    deployment.publish(requests(1))
    deployment.learn()
    add_partitions(deployment, 2)
    publish(deployment, requests(1, 101), lambda _: 0)
    moved = sum(murmur2(each.request_id.encode(), 2) for each in requests(1, 101))
    learner = deployment.learner()
    assert settled(learner, 100 + moved) == [2 * moved, 100 - moved, 0]
    assert learner.count("misplaced_parts") == moved > 30
    learner.stop()
    assert deployment.read("alerts") == []


def test_producers_soon_use_new_partitions(deployment, monkeypatch):
    monkeypatch.setattr(sender, "METADATA_SECONDS", 0.25)
    name = next(each for each in "abcdef" if murmur2(each.encode(), 2))
    with Producer(deployment.config.kafka, prefix=deployment.config.prefix) as producer:
        producer.publish(name, {"a": ["x"]})
        producer.flush()
        add_partitions(deployment, 2)

        def reaches_the_new_partition():
            producer.publish(name, {"a": [str(time.time())]})
            return list(deployment.records("requests", [1]))

        eventually(reaches_the_new_partition, 20)
