"""From admitted requests to fused messages."""

from typing import Any

from ulara.engine.book import Plan
from ulara.engine.intake import Group
from ulara.fusion.batch import Requests
from ulara.schemas.codec import encode
from ulara.schemas.messages import Fused, Message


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
        request.failed().get(0, []),
        fuser.explanations(request, len(items)) if message.explain or plan.explain else None,
    )


def fuse_encoded(group: Group, plan: Plan) -> list[bytes]:
    """Each request's fused message in MessagePack, with no Python object made for an item."""
    stream, requests, messages, _ = group
    tops = {message.top for message in messages}
    if plan.explain or len(tops) > 1 or any(message.explain for message in messages):
        return [encode(fuse_one(requests[i], message, plan)) for i, message in enumerate(messages)]
    lists: list[Any] = plan.fuser.encoded(requests, tops.pop() or plan.top)
    method, version, failed = plan.fuser.method.name, plan.version, requests.failed()
    return [
        encode(Fused(message.request_id, stream, items, scores, method, version, failed.get(i, [])))
        for i, (message, items, scores) in enumerate(
            zip(messages, lists[::2], lists[1::2], strict=True)
        )
    ]
