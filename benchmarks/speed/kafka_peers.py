"""The workers' rivals, as processes.

python -m benchmarks.speed.kafka_peers NAME BROKER IN OUT [FORM]
"""

import sys
from functools import partial

from confluent_kafka import Consumer, Producer

from benchmarks.speed.peers import fused, plain_loop

# Without the last, librdkafka stops fetching for a second whenever its queue fills.
_CONSUMING = {"session.timeout.ms": 45_000, "fetch.queue.backoff.ms": 10}


def produce(producer: Producer, *record: object, **options: object) -> None:
    """Queue a record. A full queue makes room only while its delivery reports are served."""
    while True:
        try:
            return producer.produce(*record, **options)
        except BufferError:
            producer.poll(0.01)


def quix(broker: str, source: str, sink: str, form: str) -> None:
    """No state, and uncompressed output in large batches. Quix's own JSON codec is orjson."""
    from quixstreams import Application

    app = Application(
        broker,
        consumer_group=source,
        auto_offset_reset="earliest",
        consumer_extra_config=_CONSUMING,
        producer_extra_config={"linger.ms": 50},
        loglevel="WARNING",
    )
    codec, loop = ("json", fused) if form == "json" else ("bytes", plain_loop)
    requests = app.dataframe(app.topic(source, value_deserializer=codec))
    requests.apply(partial(loop, top=None)).to_topic(app.topic(sink, value_serializer=codec))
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
            produce(producer, sink, record.value(), record.key())
        producer.poll(0)


if __name__ == "__main__":
    {"quix": quix, "echo": echo}[sys.argv[1]](*sys.argv[2:])
