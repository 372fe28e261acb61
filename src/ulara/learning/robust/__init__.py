"""The default method: trust rankers that agree with the pool, and let copies share one vote."""

from ulara.learning.robust.learning import DECAY, SHAPE, learn, order_agreement
from ulara.learning.robust.trust import weights

__all__ = [
    "DECAY",
    "SHAPE",
    "learn",
    "order_agreement",
    "weights",
]
