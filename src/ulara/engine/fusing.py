"""From admitted requests to fused messages."""

from itertools import count, repeat
from operator import attrgetter
from typing import Any

from msgspec import msgpack

from ulara.engine.book import Plan
from ulara.engine.intake import Group
from ulara.fusion.batch import Requests
from ulara.schemas.messages import Fused, Message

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
    lists: list[Any] = plan.fuser.encoded(requests, tops.pop() or plan.top)
    missing = map(requests.failed().get, count(), repeat([]))
    ids = [message.request_id for message in messages]
    method, version = repeat(plan.fuser.method.name), repeat(plan.version)
    fused = map(Fused, ids, repeat(stream), lists[::2], lists[1::2], method, version, missing)
    return list(map(_encode, fused))
