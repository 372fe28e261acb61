"""A bounded record of how weights moved."""

from collections.abc import Callable

from msgspec import Struct

_MOST_POINTS = 200


class WeightHistory(Struct):
    """Each ranker's share after so many requests; None while the ranker was not known."""

    requests: list[int]
    weights: dict[str, list[float | None]]


class WeightRecorder:
    """Keeps evenly spaced points, and halves them whenever there are too many."""

    def __init__(self) -> None:
        self._points: dict[int, dict[str, float]] = {}
        self._stride = 1

    def offer(self, requests: int, shares: Callable[[], dict[str, float]]) -> None:
        """Take the shares after so many requests, if a point is due."""
        if requests and requests % self._stride == 0:
            self._points[requests] = shares()
        if len(self._points) >= _MOST_POINTS:
            self._stride *= 2
            self._points = {at: each for at, each in self._points.items() if at % self._stride == 0}

    def history(self, requests: int, last: dict[str, float]) -> WeightHistory:
        """Return the points, ending on the last shares, for the rankers that are in those."""
        points = self._points | {requests: last}
        return WeightHistory(
            list(points), {name: [p.get(name) for p in points.values()] for name in last}
        )
