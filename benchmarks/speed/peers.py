"""The few lines of RRF that a user would write, written well."""

from collections.abc import Iterable
from operator import itemgetter

import msgpack

_score = itemgetter(1)


def dict_rrf(lists: Iterable[list[str]], top: int | None) -> list[tuple[str, float]]:
    scores: dict[str, float] = {}
    for items in lists:
        for rank, item in enumerate(items, 61):
            scores[item] = scores.get(item, 0.0) + 1 / rank
    return sorted(scores.items(), key=_score, reverse=True)[:top]


def fused(request: dict, top: int | None) -> dict:
    best = dict_rrf([ranking["items"] for ranking in request["rankings"]], top)
    items, scores = zip(*best, strict=True)
    return {"request_id": request["request_id"], "items": items, "scores": scores}


def plain_loop(record: bytes, top: int | None) -> bytes:
    return msgpack.packb(fused(msgpack.unpackb(record), top))
