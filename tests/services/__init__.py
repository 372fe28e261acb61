"""Real Kafka and Redis servers for tests and benchmarks.

The fixture `services` gives one pair for the whole run. Test files share it in parallel, so each
test keeps to the names that the fixture `prefix` gives it. The pair runs in containers if a local
Docker engine answers and `NATIVE_SERVICES` is unset, and otherwise as processes on loopback. Under
`scripts/with-services bash`, pytest reuses that shell's pair. Kafka's jars and any programs from
conda-forge are kept in `ulara-tests`, under `XDG_CACHE_HOME` or `~/.cache`.

A test that stops, wipes or secures a server starts its own:

    with Kafka({"log.retention.ms": 1000}) as broker, Redis("--requirepass", "sesame") as redis:
        broker.kill()
        broker.start()  # This waits out broker.session.timeout.ms, 9 s by default.
        redis.wipe()

`KafkaCluster(3)` has three nodes. A broker has a 512 MB heap and only Java's quick compiler. For a
benchmark of throughput, lift both with `_JAVA_OPTIONS="-Xmx2g -XX:TieredStopAtLevel=4"`.

Importing this needs only the standard library, so that `scripts/with-services` runs before anything
is installed.
"""

from .native import Kafka, KafkaCluster, Redis
from .pair import Services, fresh_services
from .process import free_port
from .toolchain import SetupError

__all__ = [
    "Kafka",
    "KafkaCluster",
    "Redis",
    "Services",
    "SetupError",
    "free_port",
    "fresh_services",
]
