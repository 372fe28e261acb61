"""Fusing a batch with one method and one set of weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.explanations import add_scores, explain_pool, explain_worths
from ulara.fusion.leaving_out import LeaveOut, leaving_out, level_unordered
from ulara.fusion.method import Adjust, Method, checked
from ulara.fusion.pool import Pool
from ulara.fusion.weights import Weights
from ulara.kernels.compiled import Floats
from ulara.kernels.muting import copy_unmuted
from ulara.kernels.ranking import BEFORE_FIRST, MUTED, rank
from ulara.schemas.messages import Contribution, Message

_EVERYTHING = 2**31


class _Ranked(msgspec.Struct, gc=False):
    items: Any
    scores: Any


class _ByList(NamedTuple):
    """What a fuser looks up for a sequence of rankers."""

    rankers: list[str]
    weights: Floats
    has_muted: bool
    adjust: Adjust | None
    leave_out: LeaveOut | None


_NO_LISTS = _ByList([], np.empty(0), False, None, None)
_NOBODY: dict[int, list[str]] = {}
_decode = msgspec.msgpack.Decoder(_Ranked).decode
_split = msgspec.msgpack.Decoder(list[bytes]).decode


class Fuser:
    """A method with its weights. Threads may share it.

    The requests' `messages` give their contexts. Without them, no request is in any segment.
    """

    __slots__ = ("_by_hits", "_last", "_worth", "confidence", "method", "weights")

    def __init__(
        self, method: Method, weights: Weights, max_rankers: int, confidence: float = 1.0
    ) -> None:
        """`confidence` says how far the method's adjuster may move the weights, from 0 to 1.

        At 0, the method's cautious worths are used.
        """
        self.method, self.weights, self.confidence = method, weights, confidence
        self._worth = method.worth if confidence else method.cautious_worth or method.worth
        self._last = _NO_LISTS
        self._by_hits = method.combine.factors(max_rankers, method.name)

    def encoded(
        self,
        requests: Requests,
        top: int | None,
        messages: Sequence[Message] = (),
        more_entries: int = 0,
    ) -> list[bytes]:
        """Return a MessagePack map of each request's `items` and `scores`.

        With `more_entries`, it has any `hits` too, and the caller must append so many entries.
        """
        return _split(requests.batch.output[: self._rank(requests, top, messages, more_entries)])

    def items(
        self, requests: Requests, top: int | None, messages: Sequence[Message] = ()
    ) -> list[list[str]]:
        """Return each request's items."""
        return [_decode(each).items for each in self.encoded(requests, top, messages)]

    def decoded(
        self, request: Requests, top: int | None, messages: Sequence[Message] = ()
    ) -> tuple[list[str], list[float]]:
        """Return a single request's items and scores."""
        ranked = _decode(request.batch.output[BEFORE_FIRST : self._rank(request, top, messages, 0)])
        return ranked.items, ranked.scores

    def explanations(self, request: Requests, count: int) -> list[dict[str, Contribution]]:
        """Return each ranker's part in the first items of the request that was just fused."""
        heard = request.in_spare() if request.left_out else request
        first = request.buffers.indexes[:count]
        if self.method.score is None:
            parts = explain_worths(heard, first, self.method.combine, self._by_hits)
        else:
            parts = explain_pool(Pool(heard, request.weights), first, self.method) if count else []
        add_scores(parts, heard, first)
        return parts

    def with_weights(self, weights: Weights) -> "Fuser":
        """Return the same method with other weights."""
        return Fuser(self.method, weights, len(self._by_hits) - 1, self.confidence)

    def _rank(
        self, requests: Requests, top: int | None, messages: Sequence[Message], more_entries: int
    ) -> int:
        method = self.method
        rankers, weights, has_muted, adjust, leave_out = self._last
        if rankers != requests.rankers:
            _, weights, has_muted, adjust, leave_out = self._by_list(requests)
        if leave_out:
            leave_out(requests, messages, weights := weights.copy())
        whole = requests
        whole.left_out = _muted(whole, weights) if has_muted or leave_out else _NOBODY
        if whole.left_out:
            requests = whole.in_spare()
            copy_unmuted.run(whole.buffers, requests.buffers, whole.first, whole.end, weights)
        if adjust:
            adjust(requests, weights := weights.copy())
        whole.weights, combine = weights, method.combine
        take_max = combine.take_max
        if self._worth is None:
            # Each entry is given its item's score, so the largest unweighted one is that score.
            self._score_pools(requests, weights)
            weights, take_max = np.ones(len(weights)), True
        elif method.in_place:
            self._worth(requests)
        else:
            self._keep_worths(requests, self._worth(requests))
        if leave_out and self._worth:
            level_unordered.run(requests.buffers, requests.first, requests.end)
        return rank.run(
            requests.buffers,
            requests.first,
            requests.end,
            weights,
            self._by_hits,
            take_max,
            combine.averaged,
            method.unmatched,
            top or _EVERYTHING,
            more_entries,
        )

    def _by_list(self, requests: Requests) -> _ByList:
        weights = requests.looked_up(self.weights.by_ranker, self.weights.newcomer, float)
        adjuster = self.method.adjuster
        adjust = adjuster(requests, self.weights, self.confidence) if adjuster else None
        has_muted = MUTED in self.weights.by_ranker.values() and MUTED in weights
        leave_out = leaving_out(requests, self.weights)
        found = _ByList(requests.rankers, weights, has_muted, adjust, leave_out)
        # Most requests have the same rankers as the one before.
        if len(requests) == 1:
            self._last = found
        return found

    def _keep_worths(self, requests: Requests, worths: object) -> None:
        method, lists = self.method, requests.lists
        into = requests.buffers.worth[requests.entries]
        into[:] = checked(worths, into.shape, method.name, "worth", "entry")
        if method.gap is None:
            lists["gap"] = 0
        else:
            gaps = method.gap(requests)
            shape = () if np.isscalar(gaps) else lists.shape
            lists["gap"] = checked(gaps, shape, method.name, "gap", "list")

    def _score_pools(self, requests: Requests, weights: Floats) -> None:
        score, first = self.method.score, 0
        assert score
        requests.lists["gap"] = 0
        for position in range(len(requests)):
            request = requests[position]
            pool = Pool(request, weights[first : (first := first + len(request.rankers))])
            if pool.size:
                scores = checked(score(pool), (pool.size,), self.method.name, "score", "item")
                request.buffers.worth[request.entries] = scores[pool.items]


def _muted(requests: Requests, weights: Floats) -> dict[int, list[str]]:
    """Return the rankers that answered and have the weight `MUTED`, by their request's position."""
    batch = requests.batch
    by_number = enumerate(weights.tolist(), batch.first_lists[requests.first])
    muted = [index for index, weight in by_number if weight == MUTED]
    if muted and batch.failed:
        muted = [index for index in muted if not batch.buffers.lists["failed"][index]]
    return requests.rankers_by_request(muted)
