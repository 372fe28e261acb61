"""Streaming rank aggregation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ulara.aggregator import Aggregator
    from ulara.producer import Producer
    from ulara.schemas.errors import (
        InvalidMessageError,
        NoAnswerError,
        UlaraError,
        UnavailableError,
    )
    from ulara.schemas.feedback import FeedbackResult
    from ulara.schemas.messages import Alert, Fused, Ranking
    from ulara.schemas.rewrites import Rewrites

# Loaded on first use, so that a service that only publishes never imports Numba.
_HOMES = {
    "Aggregator": "ulara.aggregator",
    "Alert": "ulara.schemas.messages",
    "FeedbackResult": "ulara.schemas.feedback",
    "Fused": "ulara.schemas.messages",
    "InvalidMessageError": "ulara.schemas.errors",
    "NoAnswerError": "ulara.schemas.errors",
    "Producer": "ulara.producer",
    "Ranking": "ulara.schemas.messages",
    "Rewrites": "ulara.schemas.rewrites",
    "UlaraError": "ulara.schemas.errors",
    "UnavailableError": "ulara.schemas.errors",
}

__all__ = [
    "Aggregator",
    "Alert",
    "FeedbackResult",
    "Fused",
    "InvalidMessageError",
    "NoAnswerError",
    "Producer",
    "Ranking",
    "Rewrites",
    "UlaraError",
    "UnavailableError",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ulara' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
