"""What all background senders share: each gets a last chance to deliver as its process ends."""

import os
import time
import weakref

from ulara.producer.send_queue import SendQueue
from ulara.telemetry.exit_hooks import run_at_exit

EXIT_TIMEOUT = 5.0

_deliveries: "weakref.WeakSet[Delivery]" = weakref.WeakSet()


class Delivery:
    """Empties one process's send queue, into Kafka or a server."""

    def __init__(self, send_queue: SendQueue, destination: str) -> None:
        self.send_queue, self.pid = send_queue, os.getpid()
        self._last_error = f"no answer from {destination}"
        _deliveries.add(self)

    def finish(self, timeout: float | None) -> None:
        """Wait up to `timeout` for the pending records, and report the rest as undelivered."""
        for record in self.send_queue.flush(timeout):
            self.send_queue.fail(record, f"still pending at shutdown: {self._last_error}")


def _finish_all() -> None:
    deadline = time.monotonic() + EXIT_TIMEOUT
    for delivery in list(_deliveries):
        if delivery.pid == os.getpid():
            delivery.finish(max(0, deadline - time.monotonic()))


run_at_exit(_finish_all)
