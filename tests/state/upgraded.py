"""A release's fixtures, put back into a state file or onto servers. A release is its scenario."""

import base64
import gzip
import struct
from pathlib import Path

import msgpack
from confluent_kafka import Consumer, TopicCollection, TopicPartition
from xxhash import xxh3_64_intdigest

from tests.state.release_0_1_0.scenario import PARTITIONS, SETTINGS
from tests.worker.deployment import Deployment, request
from ulara import Aggregator

ENVELOPE = struct.Struct("<5sHQ")
"""A stored value begins with a mark, a version and the checksum of the rest."""


def unzipped(release, name):
    return gzip.decompress(Path(release.__file__).with_name(name).read_bytes())


class Upgraded(Deployment):
    """New topics and keys, filled with what the release left in its own."""

    def __init__(self, services, prefix, release):
        super().__init__(*services, prefix, PARTITIONS, **SETTINGS)
        self._release = release
        self._held = msgpack.unpackb(unzipped(release, "servers.msgpack.gz"))
        self._fill_requests_to_the_stored_offsets()

    def _fill_requests_to_the_stored_offsets(self):
        """A worker that read these records would show a stream that the fixtures lack."""
        for partition, (offset, _) in enumerate(self._held["fuser_offsets"]):
            filler = [request(number, "already-read") for number in range(offset)]
            self.publish(filler, partition=partition)
        [described] = self.admin.describe_topics(TopicCollection([self.topic])).values()
        self._topic_id = str(described.result().topic_id)

    def restore_redis(self):
        for name, (kind, value) in self._held["redis"].items():
            key = f"{{{self.config.prefix}}}:{name}"
            if kind == "hash":
                fields = {field: self._for_this_topic(each) for field, each in value.items()}
                self.redis.hset(key, mapping=fields)
            elif kind == "list":
                self.redis.rpush(key, *value)
            else:
                self.redis.set(key, value)

    def restore_checkpoints_topic(self):
        topic = self.config.topic("checkpoints")
        for partition, records in enumerate(self._held["checkpoints"]):
            for key, value in records:
                self.producer.produce(topic, self._for_this_topic(value), key, partition)
        assert self.producer.flush(60) == 0

    def restore_fusers_offsets(self):
        places = []
        for partition, (offset, metadata) in enumerate(self._held["fuser_offsets"]):
            pointer = base64.b64encode(self._for_this_topic(base64.b64decode(metadata)))
            places.append(TopicPartition(self.topic, partition, offset, pointer.decode()))
        group = f"{self.config.prefix}.fusers"
        consumer = Consumer({"bootstrap.servers": self.config.kafka, "group.id": group})
        consumer.commit(offsets=places, asynchronous=False)
        consumer.close()

    def publish_the_later_traffic(self):
        for message in self._release.after_upgrade():
            self.producer.produce(self.topic, msgpack.packb(message), message["request_id"])
        assert self.producer.flush(60) == 0

    def reader(self):
        return Aggregator(redis=self._settings["redis"], prefix=self.config.prefix)

    def assert_fused_as(self, reported):
        """The open joins were completed, and nothing else was fused again."""
        fused = self.read("fused")
        assert len(fused) == len(reported)
        assert not any(each.missing for each in fused if each.stream == "judged")
        items = {f"{each.stream} {each.request_id}": each.items for each in fused}
        assert items.keys() == reported.keys()
        for name in (f"judged r{number}" for number in self._release.SPLIT_REQUESTS):
            assert items[name] == reported[name]

    def _for_this_topic(self, stored):
        """Change only the topic id beside a stored offset, since Kafka draws it at random."""
        old = self._held["topic_id"].encode()
        if stored is None or old not in stored:
            return stored
        mark, version, _ = ENVELOPE.unpack_from(stored)
        body = stored[ENVELOPE.size :].replace(old, self._topic_id.encode())
        return ENVELOPE.pack(mark, version, xxh3_64_intdigest(body)) + body
