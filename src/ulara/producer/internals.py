"""All use of kafka-python's private parts. pyproject.toml bounds its version for their sake."""

from contextlib import suppress
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError
from kafka.net.compat import KafkaNetClient


class _Network(KafkaNetClient):  # type: ignore[misc]
    """Stops the broker from creating topics itself, and remembers why a connection failed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        # KafkaProducer takes this option too, but 3.0 does not pass it on.
        self.cluster.config["allow_auto_create_topics"] = False
        self.first_error: Exception | None = None
        connect = self._manager.get_connection

        def connect_noting_errors(*arguments: Any, **keywords: Any) -> Any:
            connection = connect(*arguments, **keywords)
            if not self._manager.bootstrapped:
                connection.close_future.add_errback(self._note)
            return connection

        self._manager.get_connection = connect_noting_errors

    def _note(self, error: Exception) -> None:
        self.first_error = self.first_error or error


class PatchedProducer(KafkaProducer):  # type: ignore[misc]
    """A `KafkaProducer` that says why it could not connect, and never closes by itself."""

    def __init__(self, **options: Any) -> None:
        try:
            super().__init__(kafka_client=self._make_network, **options)
        except KafkaError as error:
            # The inherited constructor leaves its sockets open when it fails.
            cause = self._network.first_error or error
            self._network.close()
            raise cause from None
        # Its exit hook would close it before the send queue is empty, and in a forked child too.
        self._unregister_cleanup()

    def _make_network(self, **options: Any) -> _Network:
        self._network = _Network(**options)
        return self._network

    def refresh_metadata(self) -> None:
        """Ask for the topic's partitions again, without waiting for the answer."""
        self._network.cluster.request_update()

    def abort(self) -> None:
        """Close at once, and fail the pending records. `close` would raise if there were any."""
        with suppress(RuntimeError, OSError):
            self._sender.force_close()

    def __del__(self) -> None:
        """Do nothing: the inherited method flushes, over sockets that a forked child shares."""
