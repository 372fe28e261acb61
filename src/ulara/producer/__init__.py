"""Publishing from inside a service. It imports only the schemas: no Numba and no NumPy."""

from ulara.producer.producer import Producer
from ulara.producer.send_queue import Counts, Undelivered

__all__ = ["Counts", "Producer", "Undelivered"]
