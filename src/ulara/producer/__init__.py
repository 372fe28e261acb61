"""Publishing from inside a service. It imports only the schemas: no Numba and no NumPy."""

from ulara.producer.outbox import Counts, Undelivered
from ulara.producer.producer import Producer

__all__ = ["Counts", "Producer", "Undelivered"]
