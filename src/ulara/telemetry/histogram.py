"""Durations in buckets, added a batch at a time. Prometheus's own class takes them singly."""

from bisect import bisect_left

BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 60.0)


class Histogram:
    """One thread adds to it, and any may read `totals`.

    >>> histogram = Histogram()
    >>> histogram.add_since([99.0, 100.0, 99.98], now=100.0)
    >>> histogram.totals[0]
    [1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3]
    """

    def __init__(self) -> None:
        self.totals = [0] * (len(BOUNDS) + 1), 0.0
        """How many durations were within each bound, and in all; and the sum of their seconds."""

    def add_since(self, starts: list[float], now: float) -> None:
        """Add the time from each of these moments until now."""
        starts, (counts, seconds) = sorted(starts), self.totals
        count = len(starts)
        new = [count - bisect_left(starts, now - bound) for bound in BOUNDS] + [count]
        # Another machine's clock may be ahead of ours, and a sum must never fall.
        seconds += max(0.0, count * now - sum(starts))
        self.totals = [old + more for old, more in zip(counts, new, strict=True)], seconds
