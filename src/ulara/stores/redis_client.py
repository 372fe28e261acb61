"""Redis clients. The library is imported only when a client is asked for."""

# Connecting imports this codec, and a fork during an import on another thread hangs the child.
import encodings.idna  # noqa: F401
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.servers import ServerSettings, revealed

if TYPE_CHECKING:
    from redis import Redis

REDIS_TIMEOUT = 3.0


def redis_client(config: ServerSettings, timeout: float = REDIS_TIMEOUT) -> "Redis":
    """A client that connects on first use, and never sends a command twice.

    After an error the command may or may not have run, and the next one reconnects.
    """
    from redis import ConnectionPool, Redis, Sentinel
    from redis.backoff import NoBackoff
    from redis.connection import parse_url
    from redis.retry import Retry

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
        options: dict[str, Any] = shared | {"password": revealed(config.redis_password)}
        options |= parse_url(url)  # type: ignore[no-untyped-call]
        if not config.redis_sentinels:
            pool = ConnectionPool(**options)
            # Making a connection, without opening it, brings an unknown option to light now.
            pool.connection_class(**pool.connection_kwargs)
            return Redis.from_pool(pool)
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
    """Where Redis is, without any credentials."""
    url = urlsplit(config.redis_url.get_secret_value())
    return url.netloc.rpartition("@")[2] or url.path


def check_redis(config: ServerSettings) -> "Redis":
    """A client that Redis has answered, or `UnavailableError` with the cause."""
    from redis import RedisError
    from redis.sentinel import MasterNotFoundError

    client = redis_client(config)
    try:
        client.ping()
    except (RedisError, OSError) as error:
        client.close()
        cause = " ".join(str(error).split())
        if isinstance(error, MasterNotFoundError):
            # redis-py's own text holds a dump of each Sentinel's options.
            cause = f"no Sentinel at {config.redis_sentinels} lets us in and knows that master"
        raise UnavailableError(f"cannot reach Redis at {redis_address(config)}: {cause}") from None
    return client
