"""CPU per message of kafka-python and confluent-kafka, in all threads, on a real broker.

scripts/with-services .venv/bin/python -m benchmarks.clients
"""

import time
from contextlib import closing
from functools import partial
from itertools import cycle, islice

import confluent_kafka
import kafka

from benchmarks.producer import plain_producer, scratch_deployment
from benchmarks.speed.workloads import STANDARD, requests
from ulara.kafka.clients import kafka_options, kafka_producer
from ulara.producer.client import CODEC
from ulara.producer.packing import Packer
from ulara.schemas.topics import DEFAULT_PARTITIONS

COUNTS = (10_000, 2000, 40)


def produce_kafka_python(config, records):
    with plain_producer(config) as producer:
        futures = [producer.send(config.topic("requests"), value, key) for key, value in records]
        producer.flush()
    return sum(future.succeeded() for future in futures)


def produce_confluent(config, records):
    producer, errors = kafka_producer(config, compression_type=CODEC), []
    for key, value in records:
        producer.produce(
            config.topic("requests"), value, key, on_delivery=lambda error, _: errors.append(error)
        )
    producer.flush()
    return errors.count(None)


def consume_kafka_python(config, records):
    topic, values = config.topic("requests"), []
    options = {"auto_offset_reset": "earliest", "metrics_enabled": False, "check_crcs": False}
    with closing(kafka.KafkaConsumer(bootstrap_servers=config.kafka, **options)) as consumer:
        consumer.assign([kafka.TopicPartition(topic, each) for each in range(DEFAULT_PARTITIONS)])
        while len(values) < len(records):
            for batch in consumer.poll(100, min(500, len(records) - len(values))).values():
                values += [len(record.value) for record in batch]
    return len(values)


def consume_confluent(config, records):
    topic, values = config.topic("requests"), []
    options = {"group.id": config.prefix, "enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    start = partial(confluent_kafka.TopicPartition, offset=confluent_kafka.OFFSET_BEGINNING)
    with closing(confluent_kafka.Consumer(kafka_options(config) | options)) as consumer:
        consumer.assign([start(topic, each) for each in range(DEFAULT_PARTITIONS)])
        while len(values) < len(records):
            batch = consumer.consume(min(500, len(records) - len(values)), 0.1)
            values += [len(record.value()) for record in batch]
    return len(values)


def cost(job, config, records):
    """µs per message, connecting included."""
    started = time.process_time()
    assert job(config, records) == len(records)
    return 1e6 * (time.process_time() - started) / len(records)


def main():
    for shape, count in zip(STANDARD, COUNTS, strict=True):
        costs = {}
        for _ in range(2):
            with scratch_deployment() as ours, scratch_deployment() as other:
                pack = Packer(ours).pack
                records = list(islice(cycle([pack(each) for each in requests(shape)]), count))
                # Both consumers read the same batches.
                for job, config in (
                    (produce_kafka_python, ours),
                    (produce_confluent, other),
                    (consume_kafka_python, ours),
                    (consume_confluent, ours),
                ):
                    costs.setdefault(job, []).append(cost(job, config, records))
        best = [min(each) for each in costs.values()]
        for verb, (python, confluent) in (("produce", best[:2]), ("consume", best[2:])):
            print(
                f"{shape}, {len(records[0][1])} bytes, {verb}: kafka-python {python:.1f} µs, "
                f"confluent-kafka {confluent:.1f} µs ({python / confluent:.1f}×)"
            )


if __name__ == "__main__":
    main()
