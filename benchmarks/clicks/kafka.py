"""The same visitors through real workers, on the servers in `ULARA_KAFKA` and `ULARA_REDIS`."""

import os
import secrets
import subprocess
import time
from contextlib import closing
from itertools import islice

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from msgspec import msgpack

from benchmarks.clicks import visitors
from benchmarks.clicks.site import Site, life
from benchmarks.clicks.visitors import PAGE
from tests.worker.deployment import Deployment
from ulara.kafka.clients import kafka_options
from ulara.schemas.messages import Fused, Message, Ranking

_PARTITIONS = 16
_AT_ONCE, _PER_SECOND = 20, 100


def measure(run):
    """Two learners and a fuser. Pages come from the fused topic, and nothing waits for learning."""
    kind, site = visitors.search, Site.hybrid(run.folder, run.rng(), has_title=False, is_shop=False)
    alone, _ = site.outcome(kind, life(site, kind, run.rng("kafka")))
    servers = os.environ["ULARA_KAFKA"], os.environ["ULARA_REDIS"]
    with Deployment(*servers, f"bench-{secrets.token_hex(4)}", _PARTITIONS) as deployment:
        for role in ("learn", "learn", "fuse"):
            deployment.spawn(role, stderr=subprocess.DEVNULL)
        gain, reordered = site.outcome(kind, _served(deployment, site, run.rng("kafka")))
    run.figure("search, embedded: clicks over RRF's", alone)
    run.figure(f"  on {_PARTITIONS} partitions", gain, least=0.8 * alone)
    run.figure("  repeated queries reordered", reordered, ".1%", most=0.1)


def _served(deployment, site, rng):
    topic, served, traffic = deployment.config.topic("fused"), [], site.traffic(rng)
    options = kafka_options(deployment.config) | {"group.id": topic, "fetch.wait.max.ms": 20}
    with closing(Consumer(options)) as consumer:
        numbers = deployment.admin.list_topics(topic, timeout=30).topics[topic].partitions
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in numbers])
        while block := dict(enumerate(islice(traffic, _AT_ONCE), len(served))):
            due, pages, feedback = time.monotonic() + _AT_ONCE / _PER_SECOND, {}, []
            deployment.publish(
                Message(
                    str(n), [Ranking(*own) for own in site.lists[q].items()], query=text, top=PAGE
                )
                for n, (q, text) in block.items()
            )
            while not block.keys() <= pages.keys():
                fused = msgpack.decode(consumer.poll(120).value(), type=Fused)
                pages[int(fused.request_id)] = fused.items
            for n, (query, text) in block.items():
                clicks = site.clicks(visitors.search, query, pages[n], rng)
                feedback.append(Message(str(n), shown=pages[n], clicks=clicks))
                served.append((query, text, pages[n]))
            deployment.publish(feedback)
            time.sleep(max(0, due - time.monotonic()))
    return served
