"""From admitted requests to fused messages."""

from functools import lru_cache
from operator import attrgetter

from msgspec import msgpack, to_builtins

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
        request.failed().get(0, []) if request.batch.failed else [],
        fuser.explanations(request, len(items)) if message.explain or plan.explain else None,
    )


def fuse_encoded(group: Group, plan: Plan) -> list[bytes]:
    """Each request's fused message in MessagePack, with no Python object made for an item."""
    stream, requests, messages, _ = group
    tops = {message.top for message in messages}
    if plan.explain or len(tops) > 1 or any(map(_explain_of, messages)):
        return [_encode(fuse_one(requests[i], message, plan)) for i, message in enumerate(messages)]
    ranked = plan.fuser.encoded(requests, tops.pop() or plan.top)
    openings = [_opening(stream, plan.fuser.method.name, plan.version)] * len(messages)
    for position, missing in requests.failed().items():
        openings[position] = _opening(stream, plan.fuser.method.name, plan.version, *missing)
    ids = map(_encode, [message.request_id for message in messages])
    return list(map(b"".join, zip(openings, ids, ranked, strict=True)))


@lru_cache(1024)
def _opening(stream: str, method: str, version: int, *missing: str) -> bytes:
    """An encoded fused message, up to the request's id. The items and scores follow that."""
    fields = to_builtins(Fused("", stream, [], [], method, version, list(missing)))
    last = {name: fields.pop(name) for name in ("request_id", "items", "scores")}
    return _encode(fields | last).removesuffix(
        b"".join(map(_encode, ("", "items", [], "scores", [])))
    )
