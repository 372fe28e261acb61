import os

import redis
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType


def broker_config(services):
    admin = AdminClient({"bootstrap.servers": services.kafka})
    (answer,) = admin.describe_configs([ConfigResource(ResourceType.BROKER, "1")]).values()
    return answer.result(30)


def test_the_broker_is_kafka_4_in_kraft_mode(services):
    config = broker_config(services)
    assert config["process.roles"].value == "broker,controller"
    # Share groups came with Kafka 4, which also dropped ZooKeeper.
    assert "group.share.max.size" in config
    assert "zookeeper.connect" not in config


def test_the_broker_keeps_its_default_size_limits(services):
    config = broker_config(services)
    for name in ("message.max.bytes", "socket.request.max.bytes", "fetch.max.bytes"):
        assert config[name].is_default


def test_a_topic_can_be_created_and_deleted(services, prefix):
    admin = AdminClient({"bootstrap.servers": services.kafka})

    def comes_true(condition):
        return any(condition(admin.list_topics(timeout=30).topics) for _ in range(5000))

    admin.create_topics([NewTopic(prefix, 3)])[prefix].result(30)
    assert comes_true(lambda topics: prefix in topics and len(topics[prefix].partitions) == 3)
    admin.delete_topics([prefix])[prefix].result(30)
    assert comes_true(lambda topics: prefix not in topics)


def test_redis_runs_scripts_and_never_evicts(services, prefix):
    with redis.Redis.from_url(services.redis) as client:
        assert client.eval("return redis.call('incrby', KEYS[1], 2)", 1, prefix) == 2
        assert client.info("memory")["maxmemory_policy"] == "noeviction"


def test_no_ambient_setting_reaches_a_test():
    assert [name for name in os.environ if name.startswith("ULARA_")] == []
