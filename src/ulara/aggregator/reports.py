"""What an `Aggregator` can tell of its streams."""

from collections import Counter
from typing import Any

from ulara.aggregator.backend import Backend
from ulara.aggregator.checks import Count, argument, stream_name
from ulara.engine.health import health_report
from ulara.feedback.review import Suspect
from ulara.schemas.messages import DEFAULT_STREAM, Alert, Name


class Reports:
    """None of these changes anything."""

    _backend: Backend

    def weights(self, stream: str = DEFAULT_STREAM, method: str | None = None) -> dict[str, float]:
        """Each ranker's share of the stream's weight, under its own method or another."""
        shares: dict[str, float] = self._report(stream_name(stream), method)["weights"]
        return shares

    def report(self, method: str | None = None) -> dict[str, Any]:
        """`{stream: {"queries": count, "weights": {ranker: share}}}`, as `ulara weights` gives."""
        if method is not None:
            self._report(DEFAULT_STREAM, method)
        with self._backend.lock:
            streams = self._backend.streams()
        return {stream: self._report(stream, method) for stream in sorted(streams)}

    def _report(self, stream: str, method: str | None) -> Any:
        method = argument("method", method, Name | None)
        with self._backend.lock:
            return self._backend.planner.report([stream], method)[stream]

    def streams(self) -> list[str]:
        """Those of which something is learned, or that have a control in force."""
        with self._backend.lock:
            controls = self._backend.planner.controls
            return sorted(self._backend.streams() | {s for s in controls if controls[s].overrides})

    def health(self, stream: str = DEFAULT_STREAM) -> dict[str, Any]:
        """Each ranker's status, figures and history, and which are alike, as plain data."""
        weights = self.weights(stream)
        return self._backend.inspect(
            stream, lambda parts, record: health_report(stream, parts, record, weights)
        )

    def alerts(self, limit: int = 100) -> list[Alert]:
        """The latest alerts of all streams, newest first."""
        return self._backend.alerts(argument("limit", limit, Count))

    def review(self, stream: str = DEFAULT_STREAM, limit: int = 50) -> list[Suspect]:
        """The judgments that are most likely to be wrong, with the evidence."""
        return self._backend.review(stream_name(stream), argument("limit", limit, Count))

    def counts(self) -> dict[str, int]:
        """What became of the requests and feedback that were given, and of their bad lists."""
        counts = Counter(self._backend.counts())
        counts.update(self._backend.losses.copy())
        return dict(counts)

    @property
    def age(self) -> float:
        """Seconds since the weights were last known to be the latest; 0 when embedded."""
        return self._backend.age
