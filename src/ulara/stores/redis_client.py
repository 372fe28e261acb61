"""Redis clients. The library is imported only when a client is asked for."""

# Connecting imports this codec, and a fork during an import on another thread hangs the child.
import encodings.idna  # noqa: F401
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.servers import ServerSettings, revealed

if TYPE_CHECKING:
    from redis import Redis

REDIS_TIMEOUT = 3.0
LOWEST_REDIS = (6, 0)


def key(prefix: str, *parts: object) -> str:
    """Return a key of this deployment.

    The braces keep all of them in one slot of a Redis Cluster.
    """
    return ":".join([f"{{{prefix}}}", *map(str, parts)])


def redis_client(config: ServerSettings, timeout: float = REDIS_TIMEOUT) -> "Redis":
    """Return a client that connects on first use, and never sends a command twice.

    After an error the command may or may not have run, and the next one reconnects.
    """
    from redis import ConnectionPool, Sentinel
    from redis.backoff import NoBackoff
    from redis.connection import parse_url
    from redis.retry import Retry

    from ulara.stores.redis_deployment import DeploymentRedis, pool_accepting

    url = config.redis_url.get_secret_value()
    parts = urlsplit(url)
    shared: dict[str, Any] = {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": Retry(NoBackoff(), 0),
    }
    if tls := parts.scheme == "rediss":
        shared |= {
            "ssl_check_hostname": True,
            "ssl_ca_certs": config.redis_ca_file,
            "ssl_certfile": config.redis_cert_file,
            "ssl_keyfile": config.redis_key_file,
        }
    try:
        with_password = shared | {"password": revealed(config.redis_password)}
        options: dict[str, Any] = with_password | parse_url(url)  # type: ignore[no-untyped-call]
        if not config.redis_sentinels:
            pool = ConnectionPool(**options)
            # Making a connection, without opening it, brings an unknown option to light now.
            pool.connection_class(**pool.connection_kwargs)
            nodes = {"connection_pool_class": pool_accepting(options["host"])} if tls else {}
            return DeploymentRedis(pool, key(config.prefix), with_password | nodes | {"url": url})
    except (TypeError, ValueError):
        raise SettingsError("redis: the URL has an option that redis-py does not take") from None

    addresses = [each.rpartition(":") for each in config.redis_sentinels.split(",")]
    own = shared | {"password": revealed(config.redis_sentinel_password), "ssl": tls}
    sentinels = Sentinel([(host.strip("[]"), int(port)) for host, _, port in addresses], 0, own)
    for name in ("host", "port", "connection_class"):
        options.pop(name, None)
    # The name keeps its letter case, which `hostname` would lose.
    master = parts.netloc.rpartition("@")[2].partition(":")[0]
    client: Redis = sentinels.master_for(master, ssl=tls, **options)
    return client


def redis_address(config: ServerSettings) -> str:
    """Return where Redis is, without any credentials."""
    url = urlsplit(config.redis_url.get_secret_value())
    return url.netloc.rpartition("@")[2] or url.path


def check_redis(config: ServerSettings) -> "Redis":
    """Return a client that Redis has answered, or an error that says why Redis cannot be used."""
    from redis import RedisError
    from redis.sentinel import MasterNotFoundError

    client, address = redis_client(config), redis_address(config)
    try:
        client.ping()
    except (RedisError, OSError) as error:
        client.close()
        cause = " ".join(str(error).split())
        if isinstance(error, MasterNotFoundError):
            # redis-py's own text holds a dump of each Sentinel's options.
            cause = f"no Sentinel at {config.redis_sentinels} lets us in and knows that master"
        elif "unknown command" in cause and "HELLO" in cause:
            # The client greets with this command, which came with Redis 6.0. The error repeats the
            # command's arguments, and so the password.
            raise _too_old(address, "does not know the command HELLO") from None
        raise UnavailableError(f"cannot reach Redis at {address}: {cause}") from None
    # An ACL or a proxy may forbid INFO, and then the greeting has to do.
    with suppress(RedisError):
        info: Any = client.info("server")
        version = str(info.get("redis_version", ""))
        if () < tuple(map(int, re.findall(r"\d+", version))) < LOWEST_REDIS:
            raise _too_old(address, f"has version {version}")
    return client


def _too_old(address: str, sign: str) -> SettingsError:
    lowest = ".".join(map(str, LOWEST_REDIS))
    return SettingsError(f"Redis at {address} {sign}, and ulara needs Redis {lowest} or later")
