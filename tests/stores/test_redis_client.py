import os
import signal
import time

import pytest
import redis

from tests.kafka.test_connections import SECRET, WRONG, certificate, files, refusal
from tests.services import Redis, free_port
from tests.worker.deployment import eventually
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError
from ulara.stores.redis_client import check_redis, redis_client
from ulara.stores.redis_deployment import pool_accepting

__all__ = ["certificate"]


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


@pytest.mark.parametrize("announced", ["127.0.0.1", "127.0.0.2"])
def test_a_tls_cluster_may_announce_an_address_that_its_certificate_lacks(certificate, announced):
    options = f"cluster-enabled yes\ntls-cluster yes\ncluster-port {free_port()}\n"
    options += f"cluster-announce-ip {announced}\nbind 127.0.0.1 127.0.0.2\nrequirepass {SECRET}"
    with tls_redis(certificate, config=options) as server:
        (cert, key), url = certificate, f"rediss://127.0.0.1:{server.port}"
        tls = {"ssl_ca_certs": cert, "ssl_certfile": cert, "ssl_keyfile": key}
        node = redis.Redis.from_url(url, password=SECRET, **tls)
        node.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 2**14 - 1)
        eventually(lambda: node.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        client = check_redis(
            load_config(redis=url, redis_password=SECRET, **files("redis", certificate))
        )
        assert client.set("{ulara}:key", "value")
        assert [each.host for each in client._cluster.get_nodes()] == [announced]
        pool = pool_accepting("another.example")(host="127.0.0.2", port=server.port, **tls)
        with pytest.raises(redis.ConnectionError, match="mismatch"):
            redis.Redis(connection_pool=pool).ping()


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
