"""Fusing a batch with one method and one set of weights."""

from typing import Any

import msgspec
import numpy as np

from ulara.fusion import robust_worth
from ulara.fusion.batch import Requests
from ulara.fusion.method import Method
from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Floats
from ulara.kernels.ranking import BEFORE_FIRST, MUTED, rank
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import Contribution

_EVERYTHING = 2**31
_MAP_OF_TWO = 0x82


class _Ranked(msgspec.Struct, gc=False):
    items: Any
    scores: Any


_decode = msgspec.msgpack.Decoder(_Ranked).decode
_split = msgspec.msgpack.Decoder(list[bytes]).decode


class Fuser:
    """A method with its weights. Threads may share it."""

    __slots__ = ("_by_hits", "_confidence", "_last", "method", "weights")

    def __init__(
        self, method: Method, weights: Weights, max_rankers: int, confidence: float = 1.0
    ) -> None:
        """The default method raises each list's confidence to this power."""
        self._confidence = confidence
        self.method, self.weights = method, weights
        # Most requests have the same rankers as the one before.
        self._last: tuple[list[str], Floats, Floats | None] = ([], np.empty(0), None)
        self._by_hits = method.combine.factors(max_rankers)

    def encoded(self, requests: Requests, top: int | None) -> list[bytes]:
        """Each request's `items` and `scores`, as the last two entries of a MessagePack map."""
        return _split(requests.batch.output[: self._rank(requests, top)])

    def items(self, requests: Requests, top: int | None) -> list[list[str]]:
        """Each request's items."""
        header = bytes([_MAP_OF_TWO])
        return [_decode(header + each).items for each in self.encoded(requests, top)]

    def decoded(self, request: Requests, top: int | None) -> tuple[list[str], list[float]]:
        """A single request's items and scores."""
        output = request.batch.output
        end, output[BEFORE_FIRST - 1] = self._rank(request, top), _MAP_OF_TWO
        ranked = _decode(output[BEFORE_FIRST - 1 : end])
        return ranked.items, ranked.scores

    def explanations(self, request: Requests, count: int) -> list[dict[str, Contribution]]:
        """Each ranker's part in the first items of the single request that was just fused."""
        buffers, lists = request.buffers, request.lists
        voting = lists["weight"] != MUTED
        place = np.full(buffers.requests[request.first]["end_item"], count)
        place[buffers.indexes[:count]] = np.arange(count)
        cells = place[buffers.item[request.entries]], request.spread(np.arange(len(lists)))
        # The spare last row takes the items that did not make the cut.
        ranks, worths = np.zeros((count + 1, len(lists))), np.tile(lists["gap"], (count + 1, 1))
        ranks[cells], worths[cells] = request.ranks, buffers.worth[request.entries]
        ranks, worths, weights = ranks[:-1, voting], worths[:-1, voting], lists["weight"][voting]
        parts = worths * weights * self._by_hits[((ranks > 0) & (weights > 0)).sum(1), None]
        if self.method.combine.averaged:
            parts /= weights.sum()
        rankers = [ranker for ranker, votes in zip(request.rankers, voting, strict=True) if votes]
        return [
            {
                ranker: Contribution(rank or None, part)
                for ranker, rank, part in zip(rankers, *row, strict=True)
            }
            for row in zip(ranks.tolist(), parts.tolist(), strict=True)
        ]

    def _rank(self, requests: Requests, top: int | None) -> int:
        method, buffers, rankers = self.method, requests.buffers, requests.rankers
        if (worth := method.worth(requests)) is not None:
            buffers.worth[requests.entries] = worth
            requests.lists["gap"] = gap = 0 if method.gap is None else method.gap(requests)
            if not (np.isfinite(worth).all() and np.isfinite(gap).all()):
                raise SettingsError(f"method {method.name} gave a worth that is not finite")
        last_rankers, weights, usual = self._last
        if rankers != last_rankers:
            weights, usual = self._by_list(requests)
            if len(requests) == 1:
                self._last = rankers, weights, usual
        if usual is not None:
            weights = weights.copy()
            robust_worth.apply_confidence(requests, usual, self._confidence, weights)
        return rank.run(
            buffers,
            requests.first,
            requests.end,
            weights,
            self._by_hits,
            method.combine.take_max,
            method.combine.averaged,
            top or _EVERYTHING,
        )

    def _by_list(self, requests: Requests) -> tuple[Floats, Floats | None]:
        """The lists' weights, and their usual spreads if the method reads any."""
        by_ranker, newcomer, spreads = self.weights
        weights = requests.looked_up(by_ranker, newcomer, float)
        if not spreads or self.method.worth is not robust_worth.fill_worth:
            return weights, None
        return weights, requests.looked_up(spreads, np.nan, float)
