"""Starting from the weights and controls in Kafka, when Redis is empty or away.

Otherwise a new process would fuse with equal weights, and a broken or muted ranker would be back.
librdkafka is imported only if Kafka is set, since a search service may use this with Redis alone.
"""

import logging
import threading
import time

from ulara.schemas.config import Config
from ulara.schemas.errors import UlaraError
from ulara.stores.weights import WeightsReader

_RETRY_SECONDS = 5.0

log = logging.getLogger(__name__)


class BackedUpWeights(WeightsReader):
    """A reader that at its start takes from Kafka whatever Redis does not give it."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._config = config
        self._is_settled = config.kafka is None
        self._due = 0.0
        self._not_reading = threading.Event()
        self._not_reading.set()
        if config.kafka:
            # These load all that the backups need. A fork during an import on the thread that
            # refreshes would hang the child.
            from ulara.kafka import checkpoint_backups, control_backups  # noqa: F401

    def refresh(self) -> None:
        """Also read the backups, until either they or Redis have given every partition."""
        try:
            super().refresh()
        finally:
            self._is_settled = self._is_settled or self.is_complete
            if not self._is_settled and time.monotonic() > self._due:
                self._try_backups()

    def wait_for_backups(self, seconds: float) -> None:
        """If Kafka has answered another thread, wait for that to read the backups."""
        self._not_reading.wait(seconds)

    def read_backups(self) -> bool:
        """Take the controls, and the partitions that Redis has not given. True if there are any."""
        from ulara.kafka.clients import KAFKA_TIMEOUT, check_kafka
        from ulara.kafka.errors import raise_if_lasting, server_errors
        from ulara.kafka.reader import sharing_connections

        name = self._config.topic("checkpoints")
        with server_errors(), sharing_connections():
            topics = check_kafka(self._config).list_topics(name, KAFKA_TIMEOUT).topics
            if error := topics[name].error:
                raise_if_lasting(error)
            self._not_reading.clear()
            try:
                found = bool(topics[name].partitions) and self._read_topic()
            finally:
                self._not_reading.set()
        self._is_settled = True
        return found

    def _read_topic(self) -> bool:
        from ulara.kafka.checkpoint_backups import Backups
        from ulara.kafka.control_backups import read_control_copies

        copies, backups = read_control_copies(self._config), Backups(self._config)
        for copy in copies:
            self.seed_controls(copy.overrides)
        backups.scan()
        for partition in sorted(backups.partitions - self.owners().keys()):
            self.seed(partition, backups.best(partition))
        return bool(copies or backups.partitions)

    def _try_backups(self) -> None:
        level = logging.DEBUG if self._due else logging.WARNING
        try:
            self.read_backups()
        except UlaraError as error:
            log.log(level, "Redis lacks weights, and their backup cannot be read: %s", error)
            self._due = time.monotonic() + _RETRY_SECONDS
