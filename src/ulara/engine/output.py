"""From admitted requests to fused messages."""

from collections.abc import Mapping
from itertools import repeat

from msgspec import msgpack

from ulara.controls.shares import with_own_weights
from ulara.engine.planner import Plan
from ulara.fusion.batch import Requests
from ulara.fusion.explanations import Explanations
from ulara.fusion.hits import chosen_hits, collapse, own_items, point_at
from ulara.ingest.intake import RequestGroup
from ulara.schemas.codec import encode_own
from ulara.schemas.hits import RankingsWithHits
from ulara.schemas.messages import Fused, Message

_NEEDS_FUSE_ONE = -1
_encode = msgpack.Encoder().encode
_BEFORE_ID, _BEFORE_LEFT_OUT = _encode("request_id"), _encode("left_out")
_ENTRIES_ADDED = 5
"""The kernel begins a fused message. Its request's id and the four entries of `_closing` follow."""


def fuse_one(request: Requests, message: Message, plan: Plan) -> Fused:
    """Return a single request's ranking, as Python objects."""
    top, offset = message.top or plan.top, message.offset
    if message.weights:
        plan = _with_own_weights(request, message.weights, plan)
    elif (top or offset) and (first_pages := plan.first_pages):
        if offset:
            plan = first_pages.find(request, message, plan.basis) or plan
        first_pages.add(request, (message,), plan.basis, plan)
    fuser, end, field = plan.fuser, top + offset if top and offset else top, message.collapse
    sides, visit = plan.sides, None
    # No click can name a request without an id, so explaining one is only a diagnosis.
    if sides and plan.interleaves and (message.request_id or not message.explain):
        visit = sides.visit(message.request_id)
    if sides and visit:
        items, scores = sides.page(request, visit, None if field else end, (message,))
    else:
        items, scores = fuser.decoded(request, None if field else end, (message,))
    fused = Fused(
        message.request_id,
        message.stream,
        items,
        scores,
        sides.name if sides and visit else fuser.method.name,
        plan.version,
        request.failed().get(0, []) if request.batch.failed else [],
    )
    if request.left_out:
        fused.left_out = request.left_out[0]
    if hits := own_items(request, message):
        if visit:
            point_at(request, items)
        if field:
            collapse(request, hits, field, items, scores, end)
        fused.hits = chosen_hits(request, message, hits, items, fused.left_out or ())
    elif not items:
        fused.hits = []  # Empty lists do not tell whether the caller's items have fields.
    if message.explain or plan.explain:
        fused.explanations = (
            _explained_by_id(request, message, plan, items)
            if visit
            else fuser.explanations(request, len(items))
        )
    if offset:
        for page in (items, scores, fused.explanations, fused.hits):
            if page:
                del page[:offset]
    return fused


def _with_own_weights(request: Requests, weights: Mapping[str, float], plan: Plan) -> Plan:
    """Learning does not move such a ranking, so it needs no first page, and is in no experiment."""
    fuser = plan.fuser.with_weights(with_own_weights(plan.fuser.weights, weights, request.rankers))
    return Plan(fuser, plan.version, plan.top, plan.explain)


def _explained_by_id(
    request: Requests, message: Message, plan: Plan, items: list[str]
) -> Explanations:
    """Explain items by the stream's own method, though they may lie far down in its order."""
    ours = plan.fuser.decoded(request, None, (message,))[0]
    parts = dict(zip(ours, plan.fuser.explanations(request, len(ours)), strict=True))
    return [parts.get(item, {}) for item in items]


def fuse_encoded(group: RequestGroup, plan: Plan) -> list[bytes]:
    """Return each request's fused message in MessagePack.

    Encoded requests that all ask for the same first page make no Python object for an item.
    """
    stream, requests, messages, _ = group
    tops = {
        _NEEDS_FUSE_ONE
        if m.explain or m.offset or m.weights or m.collapse or type(m.rankings) is RankingsWithHits
        else m.top
        for m in messages
    }
    if plan.explain or len(tops) > 1 or _NEEDS_FUSE_ONE in tops:
        return [encode_own(fuse_one(requests[i], m, plan)) for i, m in enumerate(messages)]
    top = tops.pop() or plan.top
    ranked = plan.fuser.encoded(requests, top, messages, _ENTRIES_ADDED)
    if top and plan.first_pages:
        plan.first_pages.add(requests, messages, plan.basis, plan)
    closings = [_closing(stream, plan, [])] * len(messages)
    for position, missing in requests.failed().items():
        closings[position] = _closing(stream, plan, missing)
    for position, left_out in requests.left_out.items():
        # A small map's first byte counts its entries.
        ranked[position] = bytes([ranked[position][0] + 1]) + ranked[position][1:]
        closings[position] += _BEFORE_LEFT_OUT + _encode(left_out)
    ids = map(_encode, [message.request_id for message in messages])
    encoded = list(map(b"".join, zip(ranked, repeat(_BEFORE_ID), ids, closings)))
    if plan.sides and plan.interleaves:
        for i in (i for i, each in enumerate(messages) if plan.sides.visit(each.request_id)):
            encoded[i] = encode_own(fuse_one(requests[i], messages[i], plan))
    return encoded


def _closing(stream: str, plan: Plan, missing: list[str]) -> bytes:
    """The entries of an encoded fused message that follow its request's id."""
    method, version = plan.fuser.method.name, plan.version
    entries = {"stream": stream, "method": method, "weights_version": version, "missing": missing}
    return _encode(entries)[1:]
