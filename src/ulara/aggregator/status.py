"""How this process's own `Aggregator` is doing, whatever its mode."""

from collections import Counter
from typing import Any

from ulara.aggregator.backend import FusingBackend
from ulara.aggregator.embedded import Embedded
from ulara.telemetry.webhook import Webhook


class Status:
    """The calls of an `Aggregator` that ask no server, even when it is a server's client."""

    _fusing: FusingBackend

    def counts(self) -> dict[str, int]:
        """Count what became of this process's requests and feedback, and of their bad lists."""
        counts = Counter(self._fusing.counts())
        counts.update(self._fusing.losses.copy())
        return dict(counts)

    def judge_status(self) -> dict[str, Any] | None:
        """Return how this process's judge is doing, or None if there is none.

        >>> from ulara import Aggregator
        >>> def by_length(query, texts):
        ...     return [len(text) for text in texts]
        >>> lists = {"bm25": [{"id": "a", "text": "Assam"}, {"id": "b", "text": "Bancha"}]}
        >>> with Aggregator(judge=by_length) as aggregator:
        ...     fused = aggregator.fuse(lists, query="green tea", learn=True)
        >>> status = aggregator.judge_status()
        >>> status["judge"], status["budget"], status["failed"], status["last_error"]
        ('function', 60, 0, None)
        """
        return self._fusing.judge.status() if self._fusing.judge else None

    @property
    def age(self) -> float:
        """Seconds since the weights were last known to be the latest; 0 when embedded."""
        return self._fusing.age

    @property
    def saving_error(self) -> str | None:
        """Why the last save to the state file failed, or None if it did not."""
        return self._fusing.saving_error


def webhook_of(aggregator: Status) -> Webhook | None:
    """Return what posts the alerts of an embedded aggregator, for the metrics of its server."""
    return aggregator._fusing.webhook if isinstance(aggregator._fusing, Embedded) else None
