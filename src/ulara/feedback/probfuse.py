"""ProbFuse (Lillis, Toolan, Collier and Dunnion, 2006), the paper's supervised rival.

It cuts each list into equal segments, and learns how often each ranker's are relevant. This is the
variant that counts an unjudged item as irrelevant.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from ulara.feedback.example import ItemKey, Label
from ulara.fusion.batch import Requests
from ulara.fusion.method import Method
from ulara.kernels.compiled import Floats, Indexes

SEGMENTS = 25


def _cells(requests: Requests) -> Indexes:
    """By entry: its list's number times the segments, plus its segment."""
    lengths = requests.lengths
    places = np.arange(lengths.sum()) - requests.spread(lengths.cumsum() - lengths)
    segments = places // requests.spread(-(-lengths // SEGMENTS))
    cells: Indexes = requests.spread(np.arange(len(lengths)) * SEGMENTS) + segments
    return cells


def relevant_shares(
    request: Requests, labels: Mapping[str, Label], identity: ItemKey
) -> dict[str, Floats]:
    """For each ranker that answered one request, the share of each segment that is relevant."""
    wanted = {item for item, label in labels.items() if label.grade > 0}
    pool, rows = np.unique(request.buffers.item[request.entries], return_inverse=True)
    relevant = np.array([identity(item) in wanted for item in request.ids(pool)], float)[rows]
    cells, size = _cells(request), len(request.rankers) * SEGMENTS
    shares = np.bincount(cells, relevant, size) / np.bincount(cells, None, size).clip(1)
    lists = zip(request.rankers, shares.reshape(-1, SEGMENTS), request.lists["failed"], strict=True)
    return {ranker: own for ranker, own, failed in lists if not failed}


class ProbFuse:
    """Each ranker's mean shares."""

    def __init__(self) -> None:
        self._sums: dict[str, Floats] = defaultdict(lambda: np.zeros(SEGMENTS))
        self._requests = Counter[str]()

    def learn(self, shares: Mapping[str, Floats]) -> None:
        """Count one judged request."""
        self._requests.update(shares.keys())
        for ranker, own in shares.items():
            self._sums[ranker] += own

    def method(self) -> Method:
        """An item is worth its segment's chance of relevance, over the segment's number."""
        return Method(self._worth, name="probfuse")

    def _worth(self, requests: Requests) -> Floats:
        chances = [self._sums[name] / max(1, self._requests[name]) for name in requests.rankers]
        worths: Floats = (np.array(chances) / np.arange(1, SEGMENTS + 1)).ravel()
        return worths[_cells(requests)]
