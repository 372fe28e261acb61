"""What release 0.1.0 stored opens whole, and goes on as it would have in that release."""

import base64
import gzip
import json
import struct
from pathlib import Path

import msgpack
import pytest
from confluent_kafka import Consumer, TopicCollection, TopicPartition
from xxhash import xxh3_64_intdigest

from tests.state.release_0_1_0 import scenario
from tests.worker.deployment import Deployment, request
from ulara import Aggregator
from ulara.worker.state_commands import live_engine

FOLDER = Path(scenario.__file__).parent
REPORTED = json.loads((FOLDER / "reported.json").read_text())
SERVERS = msgpack.unpackb(gzip.decompress((FOLDER / "servers.msgpack.gz").read_bytes()))
ENVELOPE = struct.Struct("<5sHQ")
"""Format 1 begins with a mark, a version and the checksum of the rest."""
NOT_THE_DEFAULTS_WEIGHTS = ("frozen", "rolled-back", "other-method")


def assert_default_weights(now, then, stream):
    """The default's formula has changed, so its weights are only near those of the release."""
    if stream == "broken":
        # Its open incident is stored too, and now takes the ranker's weight away.
        assert now == pytest.approx(dict.fromkeys(now, 1 / 3) | {"dense": 0}, abs=0.04)
    else:
        assert now == pytest.approx(then, abs=0.05), stream
    assert len(set(now.values())) > 2, stream


def judgments_in(engine):
    """0.1.0 listed every judgment in its review, which now lists only the doubtful ones."""
    return sorted(
        f"judged {example.request_id} {item} {label.grade:g}"
        for example in engine.partition.labels.training_set.examples("judged")
        for item, label in example.labels(str).items()
    )


def engine_of(aggregator):
    return (
        live_engine(aggregator.settings) if aggregator.is_connected else aggregator._backend._engine
    )


def assert_as_reported(aggregator, then):
    now = scenario.observe(aggregator)
    assert judgments_in(engine_of(aggregator)) == then["labels"]
    for topic in ("queries", "controls", "incidents", "alerts"):
        assert now[topic] == then[topic], topic
    for name, weights in then["paper_weights"].items():
        assert now["paper_weights"][name] == pytest.approx(weights, abs=1e-12), name
    for stream, weights in then["weights"].items():
        if stream in NOT_THE_DEFAULTS_WEIGHTS:
            assert now["weights"][stream] == pytest.approx(weights, abs=1e-12), stream
        else:
            assert_default_weights(now["weights"][stream], weights, stream)
    if "counts" in then:
        assert aggregator.counts().items() >= then["counts"].items()


@pytest.fixture
def state_file(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(gzip.decompress((FOLDER / "state.gz").read_bytes()))
    return path


def test_a_state_file_opens_goes_on_and_is_saved_again(state_file):
    with Aggregator(state=state_file, **scenario.SETTINGS) as aggregator:
        assert_as_reported(aggregator, REPORTED["file"]["stored"])
        scenario.submit(aggregator, scenario.after_upgrade())
        assert_as_reported(aggregator, REPORTED["file"]["later"])
    with Aggregator(state=state_file, **scenario.SETTINGS) as aggregator:
        assert_as_reported(aggregator, REPORTED["file"]["later"])


def test_a_state_file_keeps_its_clicks_and_its_recent_requests(state_file):
    with Aggregator(state=state_file, **scenario.SETTINGS) as aggregator:
        scenario.submit(aggregator, [*map(scenario.clicks, range(8)), scenario.judgments(15)])
        assert aggregator.counts()["repeated_feedback"] == 8
        assert "judged r15 i0 2" in judgments_in(engine_of(aggregator))


class Upgraded(Deployment):
    """New topics and keys, filled with what the release left in its own."""

    def fill_requests_to_the_stored_offsets(self):
        """A worker that read these records would show a stream that the fixtures lack."""
        for partition, (offset, _) in enumerate(SERVERS["fuser_offsets"]):
            filler = [request(number, "already-read") for number in range(offset)]
            self.publish(filler, partition=partition)
        [described] = self.admin.describe_topics(TopicCollection([self.topic])).values()
        self._topic_id = str(described.result().topic_id)

    def restore_redis(self):
        for name, (kind, value) in SERVERS["redis"].items():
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
        for partition, records in enumerate(SERVERS["checkpoints"]):
            for key, value in records:
                self.producer.produce(topic, self._for_this_topic(value), key, partition)
        assert self.producer.flush(60) == 0

    def restore_fusers_offsets(self):
        places = []
        for partition, (offset, metadata) in enumerate(SERVERS["fuser_offsets"]):
            pointer = base64.b64encode(self._for_this_topic(base64.b64decode(metadata)))
            places.append(TopicPartition(self.topic, partition, offset, pointer.decode()))
        group = f"{self.config.prefix}.fusers"
        consumer = Consumer({"bootstrap.servers": self.config.kafka, "group.id": group})
        consumer.commit(offsets=places, asynchronous=False)
        consumer.close()

    def publish_the_later_traffic(self):
        for message in scenario.after_upgrade():
            self.producer.produce(self.topic, msgpack.packb(message), message["request_id"])
        assert self.producer.flush(60) == 0

    def assert_as_reported(self, then):
        with Aggregator(redis=self._settings["redis"], prefix=self.config.prefix) as aggregator:
            assert_as_reported(aggregator, then)

    def _for_this_topic(self, stored):
        """Change only the topic id beside a stored offset, since Kafka draws it at random."""
        old = SERVERS["topic_id"].encode()
        if stored is None or old not in stored:
            return stored
        mark, version, _ = ENVELOPE.unpack_from(stored)
        body = stored[ENVELOPE.size :].replace(old, self._topic_id.encode())
        return ENVELOPE.pack(mark, version, xxh3_64_intdigest(body)) + body


@pytest.fixture
def upgraded(services, prefix):
    with Upgraded(*services, prefix, scenario.PARTITIONS, **scenario.SETTINGS) as deployment:
        deployment.fill_requests_to_the_stored_offsets()
        yield deployment


def test_redis_alone_is_read_as_it_is_and_learning_goes_on_from_its_offsets(upgraded):
    upgraded.restore_redis()
    stored = REPORTED["servers"]["stored"]
    # Readers find the open incident once a new learner has taken the partitions over.
    unaffected = {stream: each for stream, each in stored["weights"].items() if stream != "broken"}
    upgraded.assert_as_reported(stored | {"weights": unaffected})
    upgraded.learn()
    upgraded.assert_as_reported(stored)
    upgraded.publish_the_later_traffic()
    upgraded.learn()
    upgraded.assert_as_reported(REPORTED["servers"]["later"])


def test_the_checkpoints_topic_alone_restores_an_empty_redis(upgraded):
    upgraded.restore_checkpoints_topic()
    upgraded.publish_the_later_traffic()
    learner = upgraded.spawn("learn", "--until-end")
    assert learner.wait(120) == 0
    # Only Redis holds the list of the latest alerts.
    upgraded.assert_as_reported(REPORTED["servers"]["later"] | {"alerts": []})


def test_a_fuser_completes_the_open_joins_and_repeats_nothing(upgraded):
    upgraded.restore_redis()
    upgraded.restore_checkpoints_topic()
    upgraded.restore_fusers_offsets()
    upgraded.publish_the_later_traffic()
    upgraded.fuse(method="rrf")
    fused = upgraded.read("fused")
    assert len(fused) == len(REPORTED["servers"]["fused"])
    assert not any(each.missing for each in fused)
    items = {f"{each.stream} {each.request_id}": each.items for each in fused}
    assert items.keys() == REPORTED["servers"]["fused"].keys()
    for name in (f"judged r{number}" for number in scenario.SPLIT_REQUESTS):
        assert items[name] == REPORTED["servers"]["fused"][name]
