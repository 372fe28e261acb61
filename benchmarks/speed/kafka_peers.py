"""The workers' rivals, as processes: python -m benchmarks.speed.kafka_peers NAME BROKER IN OUT"""

import sys
from functools import partial

from confluent_kafka import Consumer, Producer

from benchmarks.speed.peers import plain_loop

# Without the last, librdkafka stops fetching for a second whenever its queue fills.
_CONSUMING = {"session.timeout.ms": 45_000, "fetch.queue.backoff.ms": 10}


def quix(broker: str, source: str, sink: str) -> None:
    """Bytes in and out, no state, and uncompressed output in large batches."""
    from quixstreams import Application

    app = Application(
        broker,
        consumer_group=source,
        auto_offset_reset="earliest",
        consumer_extra_config=_CONSUMING,
        producer_extra_config={"linger.ms": 50},
        loglevel="WARNING",
    )
    requests = app.dataframe(app.topic(source, value_deserializer="bytes"))
    requests.apply(partial(plain_loop, top=None)).to_topic(
        app.topic(sink, value_serializer="bytes")
    )
    app.run()


def echo(broker: str, source: str, sink: str) -> None:
    """Each record goes out as it came."""
    servers = {"bootstrap.servers": broker, "message.max.bytes": 2**21}
    consumer = Consumer(
        servers | _CONSUMING | {"group.id": source, "auto.offset.reset": "earliest"}
    )
    # As a fuser's. With no limit on requests in flight, it would swamp the broker and be slower.
    producer = Producer(servers | {"linger.ms": 1, "enable.idempotence": True})
    consumer.subscribe([source])
    while True:
        if (record := consumer.poll(1)) is not None and not record.error():
            producer.produce(sink, record.value(), record.key())
        producer.poll(0)


if __name__ == "__main__":
    {"quix": quix, "echo": echo}[sys.argv[1]](*sys.argv[2:])
