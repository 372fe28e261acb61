import json

import msgspec
import pytest
from confluent_kafka import Producer as PlainProducer

from ulara import Producer

TEAS = [{"sku": "a", "title": "Assam"}, {"sku": "b", "title": "Bancha"}, {"sku": "c"}]


@pytest.mark.parametrize("output_format", ["msgpack", "json"])
def test_items_come_back_and_a_bad_list_is_no_dead_letter(deployment, output_format):
    config = deployment.config
    with Producer(config.kafka, prefix=config.prefix, fields={"id": "sku"}) as producer:
        producer.publish("packed", {"bm25": TEAS, "late": None}, top=2, offset=1)
    rankings = [
        {"ranker": "bm25", "items": [None, *TEAS], "fields": {"id": "sku"}},
        {"ranker": "empty", "items": None},
        {"ranker": "late", "items": "timed out"},
    ]
    value = json.dumps({"request_id": "json", "rankings": rankings, "offset": 1})
    plain = PlainProducer({"bootstrap.servers": config.kafka})
    plain.produce(config.topic("requests"), value, headers={"content-type": "application/json"})
    plain.flush()

    deployment.fuse(output_format=output_format)
    deployment.learn()
    decode = getattr(msgspec, output_format).decode
    messages = [decode(record.value()) for record in deployment.records("fused")]
    fused = {each["request_id"]: (each["hits"], each["missing"]) for each in messages}
    assert fused == dict.fromkeys(["packed", "json"], (TEAS[1:], ["late"]))
    assert (deployment.read("dead"), deployment.queries()) == ([], 2)
