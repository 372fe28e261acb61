"""`init`, `publish`, `dead-letters` and `schema`."""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from tests.producer.broker import deployment, keys, records, topic_names, ulara
from tests.services import free_port
from ulara.kafka.clients import kafka_producer
from ulara.kafka.dead_letters import cut_short, dead_letter
from ulara.schemas.codec import encode
from ulara.schemas.config import load_config


def line(request_id, **fields):
    rankings = [{"ranker": "a", "items": ["x"]}]
    return json.dumps({"request_id": request_id, "rankings": rankings} | fields) + "\n"


@pytest.fixture
def config(services, prefix):
    return load_config(kafka=services.kafka, prefix=prefix)


def test_init_creates_topics_and_fails_only_on_a_difference(config):
    assert "requests: created, partitions: 2" in ulara(config, "init", "--partitions", 2).stdout
    assert ulara(config, "init").returncode == 0
    done = ulara(config, "init", "--partitions", 3)
    assert done.returncode == 1
    assert "has 2 partitions, and 3 were asked for" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["init"], "ULARA_KAFKA"),
        (["init", "--partitions", "0"], "partitions: "),
        (["publish", "-", "--rate", "0"], "--rate"),
        (["publish", "-", "--kafka", f"127.0.0.1:{free_port()}"], "cannot reach Kafka"),
        (["dead-letters", "resend"], "--all"),
    ],
)
def test_a_mistake_gets_one_line(arguments, cause):
    done = ulara(None, *arguments, input=line("r"))
    assert done.returncode != 0
    (said,) = done.stderr.splitlines()
    assert cause in said


def test_publish_creates_topics_reports_bad_lines_and_sends_the_rest(config):
    assert ulara(config, "publish", "no-such.jsonl").returncode == 1
    assert topic_names(config) == set()
    log = line("a") + "{nonsense\n" + line("b", rankings=[{"ranker": "a"}]) + line("c")
    done = ulara(config, "publish", "-", input=log)
    assert done.returncode == 1
    assert "line 2: JSON is malformed" in done.stderr
    assert "line 3: ranker 'a': it has no `items`" in done.stderr
    assert done.stdout.endswith(": 2\n")
    assert sorted(keys(config)) == ["a", "c"]


@pytest.mark.parametrize("timing", [["--rate", "0.4"], ["--pace"]])
def test_publish_spaces_messages_out(config, timing):
    log = line("a", time=1000) + line("b", time=1002.5)
    assert ulara(config, "publish", "-", *timing, input=log).returncode == 0
    first, second = sorted(record.timestamp()[1] for record in records(config))
    assert second - first > 500


def test_dead_letters_are_listed_and_sent_again_unless_cut(services, prefix):
    config = deployment(services.kafka, prefix)
    producer, headers = kafka_producer(config), [("content-type", b"application/json")]
    producer.produce(config.topic("requests"), b"{", b"\x1b[2J", headers=headers)
    producer.produce(config.topic("requests"), b"v" * 20_000, b"k" * 20_000)
    producer.flush()
    for record in records(config):
        whole = dead_letter(record, "two\nlines")
        letter = encode(cut_short(whole) if len(whole.value) > 10_000 else whole)
        assert len(letter) < 10_000
        producer.produce(config.topic("dead"), letter)
    producer.produce(config.topic("dead"), b"not a letter")
    producer.flush()

    listed = ulara(config, "dead-letters", "list").stdout.splitlines()
    assert listed[0] == rf"0:0  {prefix}.requests[0]@0  key=\x1b[2J  two\nlines"
    assert "(cut)" in listed[1]
    first = json.loads(ulara(config, "dead-letters", "list", "--json").stdout.splitlines()[0])
    assert (first["id"], b64decode(first["value"])) == ("0:0", b"{")

    done = ulara(config, "dead-letters", "resend", "0:0", "0:1", "0:2", "0:9")
    assert (done.returncode, done.stdout) == (1, "records sent again: 1\n")
    for cause in ("0:1 was not sent: it was cut", "0:2 was not sent", "no dead letter 0:9"):
        assert cause in done.stderr
    (again,) = records(config)[2:]
    assert (again.key(), again.value(), again.headers()) == (b"\x1b[2J", b"{", headers)


def test_the_published_schema_is_current():
    written = Path(__file__).parents[2] / "docs/reference/message.schema.json"
    assert written.read_text() == ulara(None, "schema").stdout, "run: make docs"
