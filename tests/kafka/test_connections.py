import logging
import os
import signal
import subprocess
import time
import traceback

import pytest
import redis

from tests.producer.broker import deployment, keys, python
from tests.services import Kafka, Redis, free_port
from ulara import Producer
from ulara.kafka.clients import check_kafka
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.stores.redis_client import check_redis, redis_client

SECRET, WRONG = "open-sesame", "wrong-sesame"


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
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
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
            "mutual TLS": {"kafka": mutual, **files("kafka", certificate)},
        }


def refusal(check, **settings):
    with pytest.raises(UnavailableError) as caught:
        check(load_config(**settings))
    assert "\n" not in str(caught.value)
    assert "sesame" not in "".join(traceback.format_exception(caught.value, limit=0))
    return str(caught.value)


@pytest.mark.parametrize("way", ["SCRAM", "PLAIN", "mutual TLS"])
def test_both_kafka_clients_get_in_and_log_no_password(secured, way, prefix, caplog):
    caplog.set_level(logging.DEBUG)
    config = deployment(prefix=prefix, **secured[way])
    with Producer(**dict(config)) as producer:
        producer.publish("r", {"a": ["x"]})
    assert keys(config) == ["r"]
    assert "DEBUG" in caplog.text
    assert "sesame" not in f"{caplog.text} {producer!r}"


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


def test_absent_servers_get_one_line_each(capfd):
    address = f"127.0.0.1:{free_port()}"
    assert f"Kafka at {address}" in refusal(check_kafka, kafka=address)
    assert f"Redis at {address}" in refusal(check_redis, redis=f"redis://:{SECRET}@{address}")
    assert capfd.readouterr().err == ""


def test_redis_needs_no_kafka_library():
    code = "import sys, ulara.kafka.clients; sys.exit('confluent_kafka' in sys.modules)"
    assert python("-c", code).returncode == 0


def test_an_unknown_option_in_the_redis_url_is_refused():
    with pytest.raises(SettingsError, match="option"):
        redis_client(load_config(redis=f"redis://127.0.0.1:{free_port()}?colour=red"))


def test_redis_times_out_sends_nothing_twice_and_reconnects():
    with Redis() as server:
        client = redis_client(load_config(redis=server.url), timeout=1)
        client.ping()
        os.kill(server.pid, signal.SIGSTOP)
        with pytest.raises(redis.TimeoutError):
            client.incr("count")
        os.kill(server.pid, signal.SIGCONT)
        assert client.get("count") == b"1"
        server.restart()
        assert client.get("count") == b"1"


def tls_redis(certificate, *arguments, config=""):
    (cert, key), port = certificate, free_port()
    tls = f"port 0\ntls-port {port}\ntls-replication yes\ntls-ca-cert-file {cert}\n"
    tls += f"tls-cert-file {cert}\ntls-key-file {key}\n"
    return Redis(*arguments, config=tls + config, port=port)


def test_redis_with_tls_and_a_password(certificate):
    with tls_redis(certificate, "--requirepass", SECRET) as server:
        address, tls = f"127.0.0.1:{server.port}", files("redis", certificate)
        client = check_redis(load_config(redis=f"rediss://:{SECRET}@{address}", **tls))
        assert "sesame" not in repr(client)
        check_redis(load_config(redis=f"rediss://{address}", redis_password=SECRET, **tls))
        assert "password" in refusal(check_redis, redis=f"rediss://:{WRONG}@{address}", **tls)
        assert "verify failed" in refusal(check_redis, redis=f"rediss://:{SECRET}@{address}")


def test_a_client_follows_sentinel_to_the_new_master(certificate):
    secured = f"requirepass {SECRET}\nmasterauth {SECRET}\nrepl-diskless-sync-delay 0\n"
    with (
        tls_redis(certificate, config=secured) as first,
        tls_redis(certificate, config=f"{secured}replicaof 127.0.0.1 {first.port}") as second,
    ):
        watch = (
            f"requirepass other-sesame\nsentinel monitor Main 127.0.0.1 {first.port} 1\n"
            f"sentinel auth-pass Main {SECRET}\nsentinel down-after-milliseconds Main 1000\n"
            f"sentinel known-replica Main 127.0.0.1 {second.port}\n"
            "sentinel failover-timeout Main 3000"
        )
        with tls_redis(certificate, "--sentinel", config=watch) as sentinel:
            settings = files("redis", certificate) | {
                "redis": f"rediss://:{SECRET}@Main/1",
                "redis_sentinels": f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}",
            }
            assert "no Sentinel" in refusal(check_redis, redis_sentinel_password=WRONG, **settings)
            client = check_redis(load_config(redis_sentinel_password="other-sesame", **settings))
            client.set("key", "kept")
            while not client.wait(1, 500):
                pass
            first.kill()
            while True:
                try:
                    assert client.getset("key", "new") == b"kept"
                    break
                except (redis.ConnectionError, redis.TimeoutError):
                    time.sleep(0.1)
