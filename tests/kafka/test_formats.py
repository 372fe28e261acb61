import json
import subprocess
from codecs import BOM_UTF8
from contextlib import closing

import pytest
from confluent_kafka import Producer as PlainProducer
from kafka import KafkaAdminClient

from tests.services.native import kafka_command
from tests.worker.deployment import parts, request, requests
from ulara import InvalidMessageError, Producer
from ulara.kafka.dead_letters import read_letters
from ulara.schemas.messages import Ranking
from ulara.schemas.modes import used_by

TRACE = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
JSON, MSGPACK = (("content-type", f"application/{name}".encode()) for name in ("json", "msgpack"))


def test_a_plain_json_client_publishes_and_the_console_consumer_reads(deploy):
    deployment = deploy(output_format="json")
    rankings = [{"ranker": "a", "items": ["é", "y"]}, {"ranker": "b", "items": ["é"]}]
    producer = PlainProducer({"bootstrap.servers": deployment.config.kafka})
    for name, start in (("plain", b""), ("spaced", b"\n "), ("marked", BOM_UTF8)):
        body = json.dumps({"request_id": name, "rankings": rankings}).encode()
        producer.produce(deployment.topic, start + body, name, headers=[TRACE])
    producer.flush()
    deployment.fuse()
    options = (
        f"--bootstrap-server {deployment.config.kafka} --topic {deployment.config.topic('fused')}"
    )
    options += " --from-beginning --max-messages 3 --formatter-property print.headers=true"
    command = kafka_command("org.apache.kafka.tools.consumer.ConsoleConsumer", *options.split())
    output = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    lines = [line.split("\t") for line in output.splitlines() if line.startswith("content-type")]
    assert {headers for headers, _ in lines} == {
        f"content-type:application/json,traceparent:{TRACE[1].decode()}"
    }
    fused = [json.loads(value) for _, value in lines]
    assert [(each["request_id"], each["items"]) for each in fused] == [
        (name, ["é", "y"]) for name in ("plain", "spaced", "marked")
    ]


def test_alerts_and_dead_letters_are_json_too(deploy):
    deployment, messages = deploy(output_format="json"), requests(400)
    for message in messages[200:]:
        message.rankings[1] = Ranking("dense", failed=True)
    deployment.producer.produce(deployment.topic, b"\xff rubbish", "bad", headers=[TRACE])
    deployment.publish(messages)
    deployment.learn()
    alerts, [letter] = list(deployment.records("alerts")), deployment.records("dead")
    assert "silent" in [json.loads(alert.value())["kind"] for alert in alerts]
    assert (alerts[0].headers(), letter.headers()) == ([JSON], [JSON, TRACE])
    assert json.loads(letter.value())["offset"] == 0
    assert [each.letter.value for each in read_letters(deployment.config)] == [b"\xff rubbish"]


def test_trace_headers_go_with_their_own_request_through_a_join_and_a_restart(deploy):
    deployment = deploy(join_deadline_ms=600_000)
    first, *rest = parts(request(1))
    with Producer(**used_by("producer", deployment.config)) as producer:
        producer.send(request(0), {"X-B3-TraceId": "whole", "authorization": "private"})
        producer.send(first, dict([TRACE]))
        producer.send(request(2))
        producer.flush()
        deployment.fuse()
        for part in rest:
            producer.send(part)
        with pytest.raises(InvalidMessageError, match="headers"):
            producer.send(request(3), {"traceparent": 1})
    deployment.fuse()
    assert {record.key(): record.headers() for record in deployment.records("fused")} == {
        b"r0": [MSGPACK, ("X-B3-TraceId", b"whole")],
        b"r1": [MSGPACK, TRACE],
        b"r2": [MSGPACK],
    }
    assert all(MSGPACK in record.headers() for record in deployment.records("requests"))


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_compression_is_settable_for_the_producer_and_the_fuser(deploy, compression):
    deployment, message = deploy(compression=compression), request(0)
    message.rankings.append(Ranking("long", [f"{'x' * 200}{number}" for number in range(100)]))
    with Producer(**used_by("producer", deployment.config)) as producer:
        producer.send(message)
    deployment.fuse()
    with closing(KafkaAdminClient(bootstrap_servers=deployment.config.kafka)) as admin:
        for kind in ("requests", "fused"):
            [broker] = admin.describe_log_dirs({deployment.config.topic(kind): [0]})
            [[partition]] = (
                t["partitions"] for t in broker["log_dirs"][0]["topics"] if t["partitions"]
            )
            assert (partition["partition_size"] > 20_000) == (compression == "none")
