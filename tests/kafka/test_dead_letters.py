import random

from tests.producer.broker import deployment, records
from ulara.kafka.clients import kafka_producer
from ulara.kafka.dead_letters import dead_letter, read_letters, resend
from ulara.kafka.records import content_type
from ulara.schemas.codec import encode


def test_content_types_as_clients_write_them(services, prefix):
    config = deployment(services.kafka, prefix)
    producer = kafka_producer(config)
    for headers in (
        [("Content-Type", b"Application/JSON; charset=utf-8")],
        [("content-type", None)],
        [],
        [(b"\xff", b"x")],
    ):
        producer.produce(config.topic("requests"), b"{}", headers=headers)
    producer.flush()
    assert list(map(content_type, records(config))) == ["application/json", None, None, None]


def test_a_record_at_the_limit_is_kept_whole_and_can_be_sent_again(services, prefix):
    config = deployment(services.kafka, prefix)
    producer, value = kafka_producer(config), random.Random(0).randbytes(2**24)
    producer.produce(config.topic("requests"), value, b"r")
    producer.flush()
    producer.produce(config.topic("dead"), encode(dead_letter(records(config)[0], "cause")))
    producer.flush()
    assert resend(config, read_letters(config)) == (1, [])
    assert [record.value() == value for record in records(config)] == [True, True]
