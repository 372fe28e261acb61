"""Real Kafka and Redis servers for tests and benchmarks.

`fresh_services` gives the addresses of a pair to share. `Kafka` and `Redis` are servers of
one's own, to configure and to break. Importing this needs only the standard library, so that
`scripts/with-services` runs before anything is installed.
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
