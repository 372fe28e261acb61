"""Publish a request without the ulara package: confluent-kafka and msgpack, with packed lists.

Set ULARA_KAFKA, and run `ulara init` first.
"""

import os

import msgpack
from confluent_kafka import Producer

producer = Producer(
    {
        "bootstrap.servers": os.environ["ULARA_KAFKA"],
        "enable.idempotence": True,
        # librdkafka's default would part a request from the lists that other clients send.
        "partitioner": "murmur2_random",
        "compression.type": "lz4",
        "message.max.bytes": 17 * 2**20,
        "message.timeout.ms": 30_000,
        "allow.auto.create.topics": False,
    }
)

# A packed list is the list's own encoding, as bytes. Plain lists work too.
pack = msgpack.packb
request = {
    "request_id": "r-1",
    "rankings": [
        {"ranker": "bm25", "items": pack(["a", "b", "c"]), "scores": pack([9.1, 7.0, 2.2])},
        {"ranker": "dense", "items": pack(["b", "d"])},
    ],
}
errors = []
producer.produce(
    os.environ.get("ULARA_PREFIX", "ulara") + ".requests",
    key=request["request_id"],
    value=msgpack.packb(request),
    on_delivery=lambda error, _: errors.append(error),
)
producer.flush()
raise SystemExit(errors[0])
