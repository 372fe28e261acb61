import base64
import json
import logging
import subprocess
import time
import traceback
from pathlib import Path
from typing import get_args

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from tests.producer.broker import deployment, keys, python
from tests.services import Kafka, free_port
from tests.worker.deployment import eventually, request
from ulara import Producer
from ulara.kafka.clients import check_kafka
from ulara.kafka.topics import ensure_topics
from ulara.schemas.codec import encode_json
from ulara.schemas.config import load_config
from ulara.schemas.errors import UnavailableError
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.modes import used_by
from ulara.schemas.servers import Topic
from ulara.stores.redis_client import check_redis
from ulara.worker.judge import JudgeWorker

SECRET, WRONG = "open-sesame", "wrong-sesame"


def encoded(claims):
    return base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")


TOKEN_START = encoded({"alg": "none"})


def tokens(user, seconds=3600, issued=None):
    """A token provider for this user. It notes each token's expiry in `issued`."""

    def provider():
        expiry = time.time() + seconds
        if issued is not None:
            issued.append(expiry)
        return f"{TOKEN_START}.{encoded({'sub': user, 'exp': expiry})}.", expiry, {"pool": "a"}

    return provider


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """One self-signed certificate and its key, for servers and clients alike."""
    folder = tmp_path_factory.mktemp("tls")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=tests "
        "-addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


def files(server, certificate):
    cert, key = certificate
    return {f"{server}_ca_file": cert, f"{server}_cert_file": cert, f"{server}_key_file": key}


@pytest.fixture(scope="module")
def secured(certificate):
    """A broker's addresses by protocol. Those with TLS want a certificate from the client."""
    cert, key = certificate
    (store := cert.with_name("store.pem")).write_text(key.read_text() + cert.read_text())
    login = "org.apache.kafka.common.security"
    settings = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": store,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": cert,
        "ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        # This module accepts unsigned tokens, and still checks their subject and their expiry.
        "listener.name.client.oauthbearer.sasl.jaas.config": (
            f"{login}.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.client.oauthbearer.connections.max.reauth.ms": 3_600_000,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:me;User:CN=tests;User:ANONYMOUS",
        "listener.name.client.plain.sasl.jaas.config": (
            f'{login}.plain.PlainLoginModule required user_me="{SECRET}";'
        ),
        "listener.name.client.scram-sha-512.sasl.jaas.config": (
            f"{login}.scram.ScramLoginModule required;"
        ),
    }
    scram = ["--add-scram", f"SCRAM-SHA-512=[name=me,password={SECRET}]"]
    broker = Kafka(settings, protocol="SASL_SSL", format_arguments=scram)
    mutual = f"127.0.0.1:{free_port()}"
    broker.settings["listeners"] += f",MUTUAL://{mutual}"
    broker.settings["advertised.listeners"] += f",MUTUAL://{mutual}"
    broker.settings["listener.security.protocol.map"] += ",MUTUAL:SSL"
    with broker:
        sasl = {"kafka_ca_file": cert, "kafka_username": "me", "kafka_password": SECRET}
        yield {
            "SCRAM": {"kafka": broker.address, **sasl},
            "PLAIN": {"kafka": broker.address, "kafka_sasl_mechanism": "PLAIN", **sasl},
            "OAuth": {
                "kafka": broker.address,
                "kafka_ca_file": cert,
                "kafka_token_provider": tokens("me"),
            },
            "mutual TLS": {"kafka": mutual, **files("kafka", certificate)},
        }


def refusal(check, **settings):
    with pytest.raises(UnavailableError) as caught:
        check(load_config(**settings))
    assert "\n" not in str(caught.value)
    assert "sesame" not in "".join(traceback.format_exception(caught.value, limit=0))
    return str(caught.value)


@pytest.mark.parametrize("way", ["SCRAM", "PLAIN", "OAuth", "mutual TLS"])
def test_both_kafka_clients_get_in_and_log_no_password(secured, way, prefix, caplog):
    caplog.set_level(logging.DEBUG)
    config = deployment(prefix=prefix, **secured[way])
    with Producer(**used_by("producer", config)) as producer:
        producer.publish("r", {"a": ["x"]})
    assert keys(config) == ["r"]
    assert "DEBUG" in caplog.text
    assert "sesame" not in f"{caplog.text} {producer!r}"
    assert TOKEN_START not in f"{caplog.text} {config!r}"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kafka_password": WRONG}, "password"),
        ({"kafka_ca_file": None, "kafka_tls": True}, "certificate verify failed"),
    ],
)
def test_both_kafka_clients_say_why_they_cannot_get_in(secured, change, cause, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    settings, lost = secured["PLAIN"] | change, []
    assert cause in refusal(check_kafka, **settings)
    with Producer(delivery_timeout=2, on_undelivered=lost.append, **settings) as producer:
        producer.publish("r", {"a": ["x"]})
    assert cause in lost[0].cause
    assert "sesame" not in f"{caplog.text} {lost}"
    assert capfd.readouterr().err == ""


def test_both_kafka_clients_pass_on_a_token_providers_error(secured):
    settings, lost = secured["OAuth"] | {"kafka_token_provider": lambda: {}["region"]}, []
    assert "KeyError at test_connections.py" in refusal(check_kafka, **settings)
    with Producer(delivery_timeout=0.1, on_undelivered=lost.append, **settings) as producer:
        producer.publish("r", {"a": ["x"]})
    assert "KeyError at test_connections.py" in lost[0].cause


def grant_the_listed_acls(admin, config, workers, producers):
    """Exactly what docs/reference/kafka.md lists."""
    read, write = AclOperation.READ, AclOperation.WRITE
    rights = {"requests": [read], "checkpoints": [read, write]}
    grants = [
        (workers, ResourceType.TOPIC, config.topic(kind), ResourcePatternType.LITERAL, operation)
        for kind in get_args(Topic)
        for operation in rights.get(kind, [write])
    ]
    own = f"{config.prefix}.", ResourcePatternType.PREFIXED
    grants += [
        (workers, ResourceType.GROUP, *own, read),
        (workers, ResourceType.TRANSACTIONAL_ID, *own, write),
        (
            producers,
            ResourceType.TOPIC,
            config.topic("requests"),
            ResourcePatternType.LITERAL,
            write,
        ),
    ]
    replies = ResourceType.TOPIC, f"{config.prefix}.replies", ResourcePatternType.PREFIXED
    grants += [(workers, *replies, write), (producers, *replies, read)]
    grant(admin, grants)


def grant(admin, grants):
    bindings = [
        AclBinding(kind, name, pattern, f"User:{user}", "*", operation, AclPermissionType.ALLOW)
        for user, kind, name, pattern, operation in grants
    ]
    for done in admin.create_acls(bindings).values():
        done.result()


def test_the_pipeline_runs_on_others_topics_with_tokens_and_only_the_listed_acls(
    secured, deploy, prefix
):
    names = {f"{kind}_topic": f"search.{kind}.{prefix}" for kind in get_args(Topic)}
    settings, issued = secured["OAuth"] | names, []
    config = load_config(prefix=prefix, **settings)
    admin = check_kafka(config)
    grant_the_listed_acls(admin, config, "worker", "service")
    stock = [
        NewTopic(name, 1, config={"cleanup.policy": "compact"} if "checkpoints" in name else {})
        for name in [*names.values(), f"{prefix}.replies"]
    ]
    for done in admin.create_topics(stock).values():
        done.result()
    deployment = deploy(**secured["mutual TLS"] | names)
    as_worker = settings | {"kafka_token_provider": tokens("worker", 6, issued)}
    learner, fuser = deployment.learner(**as_worker), deployment.fuser(**as_worker)
    assert not fuser.worker.role.topics["fused"].is_limit_known

    # The request fits a topic of 1 MiB, and its explained answer does not.
    ids = [f"item-{number}" for number in range(4000)]
    large = Message("large", [Ranking(f"ranker-{r}", ids) for r in range(8)], explain=True)
    as_service = settings | {"kafka_token_provider": tokens("service", 6, issued)}
    with Producer(prefix=prefix, **as_service) as producer:
        for message in (request(0), large, request(1)):
            producer.send(message)
        assert producer.flush().delivered == 3
        # The broker ends each connection whose token has expired.
        time.sleep(max(0, max(issued) + 0.5 - time.time()))
        assert producer.ask("r2", request(2).rankings, timeout=60).request_id == "r2"
    eventually(lambda: deployment.queries() == 4 and fuser.count("requests") == 4)
    learner.stop()
    fuser.stop()
    large.request_id = "large again"
    deployment.publish([large, request(3)])
    deployment.wipe_keys()
    deployment.fuse(exactly_once=True, **as_worker)
    fused = deployment.read("fused")
    assert [each.request_id for each in fused] == ["r0", "r1", "r2", "r3"]
    assert fused[-1].weights_version == 4
    letters = [(letter.key, letter.cut) for letter in deployment.read("dead")]
    assert letters == [(b"large", False), (b"large again", False)]


def test_publish_and_judge_need_only_their_listed_acls_and_find_a_provider_in_the_folder(
    secured, deploy, prefix, command_line, monkeypatch
):
    deployment = deploy(**secured["mutual TLS"])
    own, requests = ResourcePatternType.LITERAL, (ResourceType.TOPIC, deployment.topic)
    grant(
        deployment.admin,
        [
            ("loader", *requests, own, AclOperation.WRITE),
            *(("judge", *requests, own, each) for each in (AclOperation.WRITE, AclOperation.READ)),
            ("judge", ResourceType.GROUP, f"{prefix}.judges", own, AclOperation.READ),
        ],
    )
    Path("msk.py").write_text(f"from {__name__} import tokens\nloader = tokens('loader')\n")
    Path("log.jsonl").write_text(encode_json(request(0)).decode())
    settings = secured["OAuth"] | {"kafka_token_provider": "msk:loader", "prefix": prefix}
    for name, value in settings.items():
        monkeypatch.setenv(f"ULARA_{name.upper()}", str(value))
    assert command_line("publish log.jsonl").out.endswith("requests: 1\n")
    config = load_config(kafka_token_provider=tokens("judge"), judge=lambda _, texts: [])
    JudgeWorker(config, until_end=True).run(lambda: False)


def test_a_missing_acl_is_named(secured, prefix):
    stranger = secured["OAuth"] | {"kafka_token_provider": tokens("stranger"), "prefix": prefix}
    assert f"no access to the topic {prefix}.requests" in refusal(ensure_topics, **stranger)


def test_absent_servers_get_one_line_each(capfd):
    address = f"127.0.0.1:{free_port()}"
    assert f"Kafka at {address}" in refusal(check_kafka, kafka=address)
    assert f"Redis at {address}" in refusal(check_redis, redis=f"redis://:{SECRET}@{address}")
    assert capfd.readouterr().err == ""


def test_redis_needs_no_kafka_library():
    code = "import sys, ulara.kafka.clients; sys.exit('confluent_kafka' in sys.modules)"
    assert python("-c", code).returncode == 0
