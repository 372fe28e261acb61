"""What `Producer` costs its caller, and what each codec would cost and save.

scripts/with-services .venv/bin/python -m benchmarks.producer
"""

import time
import uuid
from contextlib import contextmanager

import msgpack
import msgspec
from kafka import KafkaProducer, codec

from benchmarks.speed.timing import cpu_seconds
from benchmarks.speed.workloads import STANDARD, Shape, requests
from ulara import Producer
from ulara.kafka.clients import check_kafka
from ulara.kafka.topics import ensure_topics
from ulara.producer.client import BATCH_BYTES, CODEC
from ulara.producer.packing import Packer
from ulara.schemas.config import load_config
from ulara.schemas.limits import Limits
from ulara.schemas.modes import used_by
from ulara.schemas.topics import record_bytes

ROUNDS = 5


@contextmanager
def scratch_deployment():
    """Topics of our own on ULARA_KAFKA, deleted afterwards."""
    config = load_config(prefix=f"benchmark-{uuid.uuid4().hex[:8]}")
    names = [topic.name for topic in ensure_topics(config).values()]
    try:
        yield config
    finally:
        admin = check_kafka(config)
        for deletion in admin.delete_topics(names).values():
            deletion.result()


def plain_producer(config, compression=CODEC):
    """kafka-python at its best: large batches and no metrics."""
    return KafkaProducer(
        bootstrap_servers=config.kafka.split(","),
        compression_type=compression,
        batch_size=BATCH_BYTES,
        max_request_size=record_bytes(config, "requests"),
        metrics_enabled=False,
    )


def caller_costs(config, shape):
    """The least µs per request on the calling thread and in the process, for us and the peer."""
    plain = [msgspec.to_builtins(message) for message in requests(shape, entries=120_000)]
    topic = config.topic("requests")
    with (
        Producer(max_block=None, **used_by("producer", config)) as ours,
        plain_producer(config) as peer,
    ):

        def publish(request):
            ours.publish(request["request_id"], request["rankings"])

        def send(request):
            peer.send(topic, msgpack.packb(request), request["request_id"].encode())

        costs = {publish: [], send: []}
        for _ in range(ROUNDS):
            for one, client in ((publish, ours), (send, peer)):
                thread, process = time.thread_time(), time.process_time()
                for request in plain:
                    one(request)
                thread = time.thread_time() - thread
                client.flush()
                costs[one].append((thread, time.process_time() - process))
        assert ours.counts.delivered == ROUNDS * len(plain)
    return [
        1e6 * min(each) / len(plain)
        for rounds in costs.values()
        for each in zip(*rounds, strict=True)
    ]


def print_codecs(shape):
    packer = Packer(Limits())
    batch = b"".join(packer.pack(each)[1] for each in requests(shape, entries=8000))
    for name in ("lz4", "zstd", "gzip"):
        compress = getattr(codec, f"{name}_encode")
        (seconds,) = cpu_seconds(lambda compress=compress: compress(batch), rounds=3)
        size = len(compress(batch)) / len(batch)
        print(f"{shape}, {name}: {size:.0%} of the size, {1e9 * seconds / len(batch):.1f} µs a kB")


def main():
    shapes = [Shape(*each[:2], scores=scores) for scores in (True, False) for each in STANDARD]
    with scratch_deployment() as config:
        for shape in [*shapes, Shape(8, 100, urls=True)]:
            ours, our_process, peer, peer_process = caller_costs(config, shape)
            print(
                f"{shape}: caller {ours:.0f} µs against {peer:.0f} ({ours / peer:.2f}×), "
                f"all threads {our_process:.0f} against {peer_process:.0f}"
            )
    for urls in (False, True):
        print_codecs(Shape(8, 100, urls=urls))


if __name__ == "__main__":
    main()
