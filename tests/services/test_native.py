import pytest
import redis
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.services import Kafka, Redis, SetupError


def ask(url, *command):
    with redis.Redis.from_url(url) as client:
        return client.execute_command(*command)


def test_redis_keeps_its_data_until_it_is_wiped():
    with Redis() as server:
        ask(server.url, "SET", "key", "value")
        server.kill()
        with pytest.raises(redis.ConnectionError):
            ask(server.url, "PING")
        server.start()
        server.restart()
        assert ask(server.url, "GET", "key") == b"value"
        server.wipe()
        assert ask(server.url, "GET", "key") is None
    assert not server.folder.exists()


def test_redis_takes_extra_arguments():
    with Redis("--requirepass", "sesame") as server:
        with pytest.raises(redis.AuthenticationError):
            ask(server.url, "PING")
        assert ask(server.url.replace("//", "//:sesame@"), "PING")


def test_a_sentinel_names_its_master():
    with Redis() as master:
        config = f"sentinel monitor main 127.0.0.1 {master.port} 1"
        with Redis("--sentinel", config=config) as server:
            address = ask(server.url, "SENTINEL", "get-master-addr-by-name", "main")
    assert address == [b"127.0.0.1", b"%d" % master.port]


def test_a_server_that_cannot_start_says_why():
    with pytest.raises(SetupError, match="no-such-option"), Redis("--no-such-option", "1"):
        pass


def test_a_secured_broker_keeps_its_records_through_a_crash():
    jaas = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="sesame";'
    settings = {
        "broker.heartbeat.interval.ms": 500,
        "broker.session.timeout.ms": 3000,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": jaas,
    }
    with Kafka(settings, protocol="SASL_PLAINTEXT") as broker:
        client = {
            "bootstrap.servers": broker.address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "ann",
            "sasl.password": "sesame",
        }
        producer = Producer(client)
        producer.produce("notes", b"kept")
        assert producer.flush(60) == 0
        del producer

        broker.kill()
        broker.start()

        consumer = Consumer({**client, "group.id": "reader"})
        consumer.assign([TopicPartition("notes", 0, 0)])
        record = consumer.poll(60)
        consumer.close()
    assert record.value() == b"kept"
