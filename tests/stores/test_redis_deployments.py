"""Redis as it is deployed: as a cluster, behind a proxy, and in old versions."""

from contextlib import ExitStack, suppress

import pytest
import redis

from tests.services import Redis, free_port
from tests.worker.deployment import eventually, requests
from tests.worker.relay import Relay
from ulara import Aggregator
from ulara.schemas.config import load_config
from ulara.schemas.errors import SettingsError, UlaraError
from ulara.stores import redis_client as clients
from ulara.stores import redis_deployment
from ulara.stores.redis_client import check_redis, redis_client

# A new command must be looked up in Redis's reference before it is added here.
IN_REDIS_6_0 = {
    *("client", "cluster", "config", "hello", "info", "ping", "evalsha", "script", "del", "expire"),
    *("get", "getrange", "set", "lpush", "lrange", "ltrim", "rpush"),
    *("hdel", "hexists", "hget", "hgetall", "hkeys", "hmget", "hset", "hsetnx"),
    *("zadd", "zremrangebyrank", "zscore"),
}


def direct(server):
    return redis.Redis(port=server.port, host="127.0.0.1", decode_responses=True)


def cluster_node():
    # Before Redis 7, the cluster's own port is always 10,000 above the clients'.
    while (port := free_port()) >= 22_000:
        pass
    options = "cluster-enabled yes\ncluster-node-timeout 2000\nrepl-diskless-sync-delay 0"
    return Redis(config=options, port=port)


@pytest.fixture
def cluster(prefix):
    """Three masters, of which the first has the deployment's slot, and then its replica."""
    with ExitStack() as stack:
        servers = [stack.enter_context(cluster_node()) for _ in range(4)]
        nodes = list(map(direct, servers))
        slot = nodes[0].execute_command("CLUSTER", "KEYSLOT", f"{{{prefix}}}")
        others = [each for each in range(2**14) if each != slot]
        for node, slots in zip(nodes, ([slot], others[::2], others[1::2]), strict=False):
            node.execute_command("CLUSTER", "ADDSLOTS", *slots)
        for node in nodes:
            for server in servers:
                node.execute_command("CLUSTER", "MEET", "127.0.0.1", server.port)

        def all_say(command, text):
            return all(text in node.execute_command("CLUSTER", command) for node in nodes)

        eventually(lambda: all_say("INFO", "cluster_state:ok"))
        nodes[3].execute_command(
            "CLUSTER", "REPLICATE", nodes[0].execute_command("CLUSTER", "MYID")
        )
        eventually(lambda: all_say("NODES", "slave"))
        eventually(lambda: nodes[3].info("replication").get("master_link_status") == "up")
        set_node_timeout(servers, 60_000)
        yield servers


def set_node_timeout(servers, milliseconds):
    for server in servers:
        direct(server).config_set("cluster-node-timeout", milliseconds)


def learned(deployment):
    with suppress(UlaraError):
        return deployment.queries()


def test_the_pipeline_runs_on_a_cluster_and_outlives_its_master(cluster, deploy):
    deployment = deploy(2, redis=cluster[1].url)
    # The learner is told only of the node that will die, and the fuser of one that has no key.
    learner, fuser = deployment.learner(redis=cluster[0].url), deployment.fuser()
    deployment.producer.produce(deployment.topic, b"rubbish")
    deployment.publish(requests(5))
    eventually(lambda: learned(deployment) == 5)
    with Aggregator(redis=cluster[2].url, prefix=deployment.config.prefix) as aggregator:
        aggregator.mute("odd")
    eventually(lambda: fuser.count("requests") == 5 and deployment.read("dead"))
    assert direct(cluster[0]).dbsize() > 0

    direct(cluster[2]).execute_command(
        "ACL", "SETUSER", "few", "on", ">pw", "~*", "+@all", "-cluster"
    )
    limited = redis_client(load_config(redis=cluster[2].url.replace("//", "//few:pw@")))
    with pytest.raises(redis.ConnectionError, match="must be allowed CLUSTER SLOTS"):
        limited.hgetall(deployment.store.key(0))

    # With a short time-out all along, a busy machine could take down the cluster at any step.
    cluster[0].kill()
    deployment.publish(requests(5, 12))
    set_node_timeout(cluster[1:], 2000)
    eventually(lambda: direct(cluster[3]).info("replication")["role"] == "master")
    set_node_timeout(cluster[1:], 60_000)
    eventually(lambda: learned(deployment) == 12 and fuser.count("requests") == 12)
    # The version counts the mute too.
    eventually(lambda: fuser.worker.role.weights.plan("default").version > 12)
    learner.stop()
    fuser.stop()
    # The failover may lose the mark of a dead letter, which is then sent again.
    origins = {(letter.partition, letter.offset) for letter in deployment.read("dead")}
    assert (len(deployment.read("fused")), len(origins)) == (12, 1)


def test_a_cluster_that_is_not_yet_formed_is_named():
    with cluster_node() as node, pytest.raises(UlaraError, match="no slots assigned"):
        check_redis(load_config(redis=node.url))


def test_a_learner_leaves_a_master_that_became_a_replica(deploy, monkeypatch):
    monkeypatch.setattr(redis_deployment, "CONNECTION_SECONDS", 3600)
    with Redis() as first, Redis() as second, Relay(first.port) as proxy:
        deployment = deploy(redis=proxy.url)
        learner = deployment.learner()
        deployment.publish(requests(5))
        eventually(lambda: deployment.queries() == 5)
        proxy.target = second.port
        # Its new master is out of its reach, so it keeps its keys and only refuses writes.
        direct(first).replicaof("127.0.0.1", free_port())
        deployment.publish(requests(5, 12))
        eventually(lambda: learned(deployment) == 12)
        learner.stop()


def test_a_reader_leaves_an_old_master_that_gives_no_error(monkeypatch):
    monkeypatch.setattr(redis_deployment, "CONNECTION_SECONDS", 0.2)
    with Redis() as first, Redis() as second, Relay(first.port) as proxy:
        client = redis_client(load_config(redis=proxy.url))
        direct(second).set("key", "new")
        assert client.get("key") is None
        proxy.target = second.port
        eventually(lambda: client.get("key") == b"new", 5)


def test_a_bad_record_needs_no_command_that_redis_6_0_lacks(deploy):
    with Redis(config='rename-command ZMSCORE ""') as server:
        deployment = deploy(redis=server.url)
        deployment.producer.produce(deployment.topic, b"rubbish")
        deployment.publish(requests(3))
        deployment.learn()
        deployment.fuse()
        assert (deployment.queries(), len(deployment.read("dead"))) == (3, 1)
        used = {name.removeprefix("cmdstat_") for name in direct(server).info("commandstats")}
        assert {name.partition("|")[0] for name in used} <= IN_REDIS_6_0


def test_a_redis_that_is_too_old_is_refused_at_the_start(monkeypatch):
    with Redis(config='rename-command HELLO ""') as server:
        url = f"redis://:sesame@127.0.0.1:{server.port}?protocol=3"
        with pytest.raises(SettingsError, match=r"needs Redis 6\.0 or later") as caught:
            check_redis(load_config(redis=url))
        assert "sesame" not in str(caught.value)
        monkeypatch.setattr(clients, "LOWEST_REDIS", (99, 0))
        with pytest.raises(SettingsError, match=r"has version \d.*needs Redis 99\.0"):
            check_redis(load_config(redis=f"{server.url}?protocol=2"))
