"""ProbFuse (Lillis, Toolan, Collier and Dunnion, 2006), the paper's supervised rival."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.kernels.compiled import Floats, Indexes
from ulara.fusion.method import Method

SEGMENTS = 25


class ProbFuse:
    """Cuts each list into equal segments, and learns how often each ranker's are relevant.

    This is the variant that counts an unjudged item as irrelevant.
    """

    def __init__(self, segments: int = SEGMENTS) -> None:
        self._segments = segments
        self._sums: dict[str, Floats] = defaultdict(lambda: np.zeros(segments))
        self._requests = Counter[str]()

    def learn(self, request: Requests, is_relevant: Callable[[str], bool]) -> None:
        """Count one judged request."""
        pool, rows = np.unique(request.space.item[request.entries], return_inverse=True)
        relevant = np.array([is_relevant(item) for item in request.ids(pool)], float)[rows]
        cells, size = self._cells(request), len(request.rankers) * self._segments
        shares = np.bincount(cells, relevant, size) / np.bincount(cells, None, size).clip(1)
        by_list = shares.reshape(-1, self._segments)
        for ranker, own, failed in zip(
            request.rankers, by_list, request.lists["failed"], strict=True
        ):
            self._sums[ranker] += own
            self._requests[ranker] += not failed

    def method(self) -> Method:
        """An item is worth its segment's chance of relevance, over the segment's number."""
        return Method(self._worth, name="probfuse")

    def _worth(self, requests: Requests) -> Floats:
        chances = [self._sums[name] / max(1, self._requests[name]) for name in requests.rankers]
        worths: Floats = (np.array(chances) / np.arange(1, self._segments + 1)).ravel()
        return worths[self._cells(requests)]

    def _cells(self, requests: Requests) -> Indexes:
        """By entry: its list's number times the segments, plus its segment."""
        lengths = requests.lengths
        places = np.arange(lengths.sum()) - requests.spread(lengths.cumsum() - lengths)
        segments = places // requests.spread(-(-lengths // self._segments))
        cells: Indexes = requests.spread(np.arange(len(lengths)) * self._segments) + segments
        return cells
