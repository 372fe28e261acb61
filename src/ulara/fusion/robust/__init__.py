"""The default method: trust rankers that agree with the pool, and let copies share one vote."""

from ulara.fusion.robust.learning import DECAY, SHAPE, learn, order_agreement
from ulara.fusion.robust.trust import weights
from ulara.fusion.robust.worth import apply_confidence, fill_worth

__all__ = [
    "DECAY",
    "SHAPE",
    "apply_confidence",
    "fill_worth",
    "learn",
    "order_agreement",
    "weights",
]
