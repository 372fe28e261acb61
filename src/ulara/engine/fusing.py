"""From admitted requests to fused messages."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

from msgspec import Raw, msgpack

from ulara.engine.book import Plan
from ulara.engine.intake import Group
from ulara.fusion.batch import Requests
from ulara.schemas.messages import Fused, Message

_HOLE = b"\xff" * 4  # Not UTF-8, so no stream's name holds it.
_explain_of = attrgetter("explain")
_encode = msgpack.Encoder().encode


def fuse_one(request: Requests, message: Message, plan: Plan) -> Fused:
    """A single request's ranking, as Python objects."""
    fuser = plan.fuser
    items, scores = fuser.decoded(request, message.top or plan.top)
    return Fused(
        message.request_id,
        message.stream,
        items,
        scores,
        fuser.method.name,
        plan.version,
        sorted([each.ranker for each in message.rankings if each.failed]),
        fuser.explanations(request, len(items)) if message.explain or plan.explain else None,
    )


def fuse_encoded(group: Group, plan: Plan) -> list[bytes]:
    """Each request's fused message in MessagePack, with no Python object made for an item."""
    stream, requests, messages, _ = group
    tops = {message.top for message in messages}
    if plan.explain or len(tops) > 1 or any(map(_explain_of, messages)):
        return [_encode(fuse_one(requests[i], message, plan)) for i, message in enumerate(messages)]
    lists = plan.fuser.encoded(requests, tops.pop() or plan.top)
    frames = [_frame(stream, plan.fuser.method.name, plan.version)] * len(messages)
    for position, missing in requests.failed().items():
        frames[position] = _frame(stream, plan.fuser.method.name, plan.version, *missing)
    return [
        b"".join((a, _encode(message.request_id), b, items, c, scores, d))
        for (a, b, c, d), message, items, scores in zip(
            frames, messages, lists[::2], lists[1::2], strict=True
        )
    ]


@lru_cache(1024)
def _frame(stream: str, method: str, version: int, *missing: str) -> list[bytes]:
    """An encoded fused message, cut where the request's id, the items and the scores go."""
    hole: Any = Raw(_HOLE)
    return _encode(Fused(hole, stream, hole, hole, method, version, list(missing))).split(_HOLE, 3)
