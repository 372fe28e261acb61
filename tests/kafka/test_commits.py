import pytest
from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from tests.worker.deployment import parts, request, requests


def fused_ids(deployment):
    return [each.request_id for each in deployment.read("fused")]


@pytest.mark.parametrize("exactly_once", [False, True])
def test_a_group_whose_offsets_have_expired_goes_on_with_its_joins(deploy, exactly_once):
    deployment = deploy(exactly_once=exactly_once, join_deadline_ms=600_000)
    group, (first, *rest) = f"{deployment.config.prefix}.fusers", parts(request(2))
    deployment.publish([*requests(2), first])
    deployment.fuse()
    deployment.admin.delete_consumer_groups([group])[group].result()
    deployment.publish(rest)
    deployment.fuse()
    assert fused_ids(deployment) == ["r0", "r1", "r2"]


def test_a_client_that_never_reaches_the_coordinator_is_replaced(deployment, monkeypatch):
    made = []

    class FirstIsStuck(Consumer):
        def committed(self, *arguments):
            made.append(self)
            if self is made[0]:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            return super().committed(*arguments)

    monkeypatch.setattr("ulara.kafka.group.Consumer", FirstIsStuck)
    deployment.publish(requests(2))
    deployment.fuse()
    assert (fused_ids(deployment), len(made)) == (["r0", "r1"], 3)


def test_an_offset_that_an_operator_has_set_wins_over_the_copy(deployment):
    group = f"{deployment.config.prefix}.fusers"
    deployment.publish(requests(2))
    deployment.fuse()
    reset = ConsumerGroupTopicPartitions(group, [TopicPartition(deployment.topic, 0, 1)])
    deployment.admin.alter_consumer_group_offsets([reset])[group].result()
    deployment.fuse()
    assert fused_ids(deployment) == ["r0", "r1", "r1"]
