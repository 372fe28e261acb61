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


def dicts_loop(lists: Iterable[list[dict]], top: int | None) -> list[tuple[dict, float]]:
    scores, by_id = {}, {}
    for hits in lists:
        for rank, hit in enumerate(hits, 61):
            key = hit["id"]
            scores[key] = scores.get(key, 0.0) + 1 / rank
            by_id.setdefault(key, hit)
    best = sorted(scores.items(), key=_score, reverse=True)[:top]
    return [(by_id[key], score) for key, score in best]


def fused(request: dict, top: int | None) -> dict:
    lists = [ranking["items"] for ranking in request["rankings"]]
    name, loop = ("hits", dicts_loop) if type(lists[0][0]) is dict else ("items", dict_rrf)
    items, scores = zip(*loop(lists, top), strict=True)
    return {"request_id": request["request_id"], name: items, "scores": scores}


def plain_loop(record: bytes, top: int | None) -> bytes:
    return msgpack.packb(fused(msgpack.unpackb(record), top))
