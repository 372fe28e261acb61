"""Publish a request without the ulara package: kafka-python and JSON.

Set ULARA_KAFKA, and run `ulara init` first: this client would otherwise have the broker create the
topic, with the wrong settings.
"""

import json
import os

from kafka import KafkaProducer

request = {
    "request_id": "r-1",
    "rankings": [
        {"ranker": "bm25", "items": ["a", "b", "c"], "scores": [9.1, 7.0, 2.2]},
        {"ranker": "dense", "items": ["b", "d"]},
    ],
}
# Like Java's client, kafka-python 3 is idempotent and uses murmur2 by default.
servers = os.environ["ULARA_KAFKA"].split(",")
with KafkaProducer(bootstrap_servers=servers) as producer:
    producer.send(
        os.environ.get("ULARA_PREFIX", "ulara") + ".requests",
        key=request["request_id"].encode(),
        value=json.dumps(request).encode(),
        headers=[("content-type", b"application/json")],
    ).get(timeout=30)
