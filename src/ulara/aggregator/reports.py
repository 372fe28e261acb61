"""What an `Aggregator` can tell of its streams."""

import logging
import time
from functools import partial
from typing import Any

from ulara.aggregator.backend import Backend
from ulara.aggregator.checks import argument, stream_name
from ulara.engine.health import health_report
from ulara.feedback.example import SOURCES
from ulara.feedback.review import REVERSED, Review, Suspect
from ulara.schemas.messages import DEFAULT_STREAM, Alert, Count, Name

log = logging.getLogger(__name__)


class Reports:
    """The calls of an `Aggregator` that read what was learned. None of them changes anything."""

    _backend: Backend

    def weights(self, stream: str = DEFAULT_STREAM, method: str | None = None) -> dict[str, float]:
        """Return each ranker's share of a stream's weight.

        Args:
            stream: The stream's name.
            method: Give the weights that this method would have, in place of the stream's own.

        >>> from ulara import Aggregator
        >>> aggregator = Aggregator(method="rrf", fixed_weights={"bm25": 3, "dense": 1})
        >>> aggregator.weights()
        {'bm25': 0.75, 'dense': 0.25}
        """
        shares: dict[str, float] = self._report(stream_name(stream), method)["weights"]
        return shares

    def report(self, method: str | None = None) -> dict[str, Any]:
        """Return `{stream: {"queries": count, "weights": {ranker: share}}}` for all streams.

        Args:
            method: Give the weights that this method would have, in place of each stream's own.
        """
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
        """Return the streams of which something is learned, or that have a control in force."""
        with self._backend.lock:
            controls = self._backend.planner.controls
            return sorted(self._backend.streams() | {s for s in controls if controls[s].overrides})

    def health(self, stream: str = DEFAULT_STREAM) -> dict[str, Any]:
        """Return the status, figures and history of each ranker of `stream`, as plain data."""
        weights = self.weights(stream)
        with self._backend.lock:
            planner = self._backend.planner
            fit, method = planner.fits.get(stream), planner.method(stream)
        action = partial(planner.action, stream)
        report = self._backend.inspect(
            stream,
            lambda parts, record: health_report(
                stream, parts, record, weights, time.time(), action
            ),
        )
        return report | {
            "labels": dict.fromkeys(SOURCES, 0) | (fit.labelled if fit else {}),
            "method": method.name,
            "is_learned": method.is_learned,
        }

    def alerts(self, limit: int = 100) -> list[Alert]:
        """Return up to `limit` of the latest alerts of all streams, newest first."""
        return self._backend.alerts(argument("limit", limit, Count))

    def review(self, stream: str = DEFAULT_STREAM, limit: int = 50) -> list[Suspect]:
        """Return up to `limit` judgments of `stream` that are likely to be wrong, with evidence."""
        found = self.full_review(stream, limit)
        if found.looks_reversed:
            log.warning("%s", REVERSED)
        return found.suspects

    def full_review(self, stream: str = DEFAULT_STREAM, limit: int = 50) -> Review:
        """Return the `suspects` of `review`, the `reviewed` judgments, and `looks_reversed`."""
        return self._backend.review(stream_name(stream), argument("limit", limit, Count))
