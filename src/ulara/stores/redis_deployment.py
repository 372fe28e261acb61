"""A client for whatever stands behind one Redis URL: a server, a proxy or a cluster."""

import os
import ssl
import time
from contextlib import suppress
from typing import Any

from redis import ConnectionError as RedisConnectionError
from redis import ConnectionPool, ReadOnlyError, Redis, RedisCluster, RedisError, ResponseError
from redis.connection import SSLConnection
from redis.exceptions import MovedError, RedisClusterException

# After a failover, a proxy or a DNS name leads to the new master only on a new connection. A reader
# gets no error from the old one, so connections are not kept for long.
CONNECTION_SECONDS = 15.0


def pool_accepting(name: str) -> type[ConnectionPool]:
    """A pool for a cluster's nodes, whose certificates may be for the name that the user gave.

    Nodes announce IP addresses, and a hosted cluster's certificate seldom lists those.
    """

    class Connection(SSLConnection):
        _expected: str | None = None

        def _connect(self) -> Any:
            try:
                return super()._connect()  # type: ignore[no-untyped-call]
            except ssl.SSLCertVerificationError:
                self._expected = None if self._expected else name
                return super()._connect()  # type: ignore[no-untyped-call]

        def _wrap_socket_with_ssl(self, sock: Any) -> Any:
            # redis-py has no option for this: it verifies the host to which it connects.
            announced: str = self.host
            self.host = self._expected or announced
            try:
                return super()._wrap_socket_with_ssl(sock)  # type: ignore[no-untyped-call]
            finally:
                self.host = announced

    class Pool(ConnectionPool):
        def __init__(self, **options: Any) -> None:
            options["connection_class"] = Connection
            super().__init__(**options)

    return Pool


class DeploymentRedis(Redis):
    """Sends every command to the master that holds one deployment's keys. It connects lazily.

    All of those keys share a hash slot, so in a cluster one node has them all. Pipelines are not
    routed to it: use a script instead.
    """

    def __init__(self, pool: ConnectionPool, some_key: str, cluster_options: dict[str, Any]):
        super().__init__(connection_pool=pool)
        self._key, self._cluster_options = some_key, cluster_options
        self._cluster: Any = None
        self._detected_by = 0
        """The process that found out whether this is a cluster. A forked child asks again."""
        self._renewal = 0.0

    def execute_command(self, *arguments: Any, **options: Any) -> Any:
        """Run a command. Every failure is a `RedisError`."""
        try:
            if self._detected_by != os.getpid():
                self._detect_cluster()
            if self._cluster is None:
                return self._execute_directly(*arguments, **options)
            node = self._cluster.get_node_from_key(self._key)
            return self._cluster.execute_command(*arguments, target_nodes=node, **options)
        except RedisClusterException as error:
            # Every node that we knew may have moved, and the URL's name may lead to a new one.
            with suppress(RedisClusterException, RedisError):
                self._detect_cluster()
            raise RedisConnectionError(str(error)) from None
        except MovedError:
            self._detected_by = 0
            cause = "this is a Redis Cluster, so the user must be allowed CLUSTER SLOTS and COMMAND"
            raise RedisConnectionError(cause) from None

    def close(self) -> None:
        """Disconnect. The next command connects again."""
        self.connection_pool.disconnect()
        if self._cluster:
            self._cluster.close()

    def _detect_cluster(self) -> None:
        try:
            slots = self._execute_directly("CLUSTER SLOTS")
        except ResponseError:
            self._cluster = None
        else:
            if not slots:
                raise RedisConnectionError("this is a Redis Cluster with no slots assigned")
            self._cluster = RedisCluster(require_full_coverage=False, **self._cluster_options)
        self._detected_by = os.getpid()

    def _execute_directly(self, *arguments: Any, **options: Any) -> Any:
        if time.monotonic() > self._renewal:
            self._reconnect()
        try:
            return super().execute_command(*arguments, **options)  # type: ignore[no-untyped-call]
        except ResponseError as error:
            # Before Redis 7, an error in a script keeps its cause only as text.
            if isinstance(error, ReadOnlyError) or "READONLY" in str(error):
                self._reconnect()
            raise

    def _reconnect(self) -> None:
        self._renewal = time.monotonic() + CONNECTION_SECONDS
        self.connection_pool.disconnect(inuse_connections=False)
