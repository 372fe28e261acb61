"""From admitted requests to fused messages."""

from operator import attrgetter

from msgspec import Struct, msgpack

from ulara.engine.planner import Plan
from ulara.fusion.batch import Requests
from ulara.ingest.intake import RequestGroup
from ulara.schemas.messages import Fused, Message

_explain_of = attrgetter("explain")
_encode = msgpack.Encoder().encode
_AFTER_OPENING = b"".join(map(_encode, (None, "items", None, "scores", None)))


class _Outline(Struct, gc=False):
    """The fields of `Fused`, with those that differ for each request last."""

    stream: str
    method: str
    weights_version: int
    missing: list[str]
    request_id: None = None
    items: None = None
    scores: None = None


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


def fuse_encoded(group: RequestGroup, plan: Plan) -> list[bytes]:
    """Each request's fused message in MessagePack, with no Python object made for an item."""
    stream, requests, messages, _ = group
    tops = {message.top for message in messages}
    if plan.explain or len(tops) > 1 or any(map(_explain_of, messages)):
        return [_encode(fuse_one(requests[i], message, plan)) for i, message in enumerate(messages)]
    ranked = plan.fuser.encoded(requests, tops.pop() or plan.top)
    method = plan.fuser.method.name
    openings = [_opening(stream, method, plan.version, [])] * len(messages)
    for position, missing in requests.failed().items():
        openings[position] = _opening(stream, method, plan.version, missing)
    ids = map(_encode, [message.request_id for message in messages])
    return list(map(b"".join, zip(openings, ids, ranked, strict=True)))


def _opening(stream: str, method: str, version: int, missing: list[str]) -> bytes:
    """An encoded fused message, up to the request's id. The items and scores follow that."""
    return _encode(_Outline(stream, method, version, missing)).removesuffix(_AFTER_OPENING)
