"""From admitted requests to fused messages."""

from itertools import repeat

from msgspec import msgpack

from ulara.engine.hits import hits_by_id, hits_just_ranked
from ulara.engine.planner import Plan
from ulara.experiments.interleaving import Sides
from ulara.fusion.batch import Requests
from ulara.ingest.intake import RequestGroup
from ulara.schemas.codec import encode_own
from ulara.schemas.hits import RankingsWithHits
from ulara.schemas.messages import Fused, Message

_NEEDS_FUSE_ONE = -1
_encode = msgpack.Encoder().encode
# A fused message is a map of seven entries, or of eight with `left_out`. They are written in the
# order of `Fused`'s fields.
_BEFORE_ID, _BEFORE_STREAM = b"\x87" + _encode("request_id"), _encode("stream")
_BEFORE_ID_OF_EIGHT, _BEFORE_LEFT_OUT = b"\x88" + _encode("request_id"), _encode("left_out")
_NOTHING_FOUND = b"".join(map(_encode, ("items", [], "scores", [])))


def fuse_one(request: Requests, message: Message, plan: Plan) -> Fused:
    """Return a single request's ranking, as Python objects."""
    top, offset = message.top or plan.top, message.offset
    if (top or offset) and (first_pages := plan.first_pages):
        if offset:
            plan = first_pages.find(request, message, plan.basis) or plan
        first_pages.add(request, (message,), plan.basis, plan)
    fuser = plan.fuser
    if (sides := plan.sides) and plan.interleaves and (visit := sides.visit(message.request_id)):
        # No click can name a request without an id, so explaining one is only a diagnosis.
        is_diagnosis = message.explain and not message.request_id
        if not is_diagnosis:
            return _interleaved(request, message, plan, sides, visit)
    items, scores = fuser.decoded(request, top + offset if top and offset else top, (message,))
    fused = Fused(
        message.request_id,
        message.stream,
        items,
        scores,
        fuser.method.name,
        plan.version,
        request.failed().get(0, []) if request.batch.failed else [],
        fuser.explanations(request, len(items)) if message.explain or plan.explain else None,
    )
    if request.left_out:
        fused.left_out = request.left_out[0]
    if type(rankings := message.rankings) is RankingsWithHits:
        fused.hits = hits_just_ranked(request, rankings, items, fused.left_out or ())
    elif not items:
        fused.hits = []  # Empty lists do not tell whether the caller's items have fields.
    if offset:
        for page in (items, scores, fused.explanations, fused.hits):
            if page:
                del page[:offset]
    return fused


def _interleaved(
    request: Requests, message: Message, plan: Plan, sides: Sides, visit: int
) -> Fused:
    """Return a page of an experiment. Any explanations are those of the stream's own method."""
    fuser, top, offset = plan.fuser, message.top or plan.top, message.offset or 0
    items, scores = sides.page(request, visit, top and top + offset, (message,))
    del items[:offset], scores[:offset]
    missing = request.failed().get(0, [])
    fused = Fused(
        message.request_id, message.stream, items, scores, sides.name, plan.version, missing
    )
    fused.left_out = request.left_out.get(0)
    if message.explain or plan.explain:
        # The other method may bring up an item from far down in our order.
        ours = fuser.decoded(request, None, (message,))[0]
        parts = dict(zip(ours, fuser.explanations(request, len(ours)), strict=True))
        fused.explanations = [parts.get(item, {}) for item in items]
    if type(rankings := message.rankings) is RankingsWithHits:
        fused.hits = hits_by_id(rankings, items, fused.left_out or ())
    elif not items:
        fused.hits = []
    return fused


def fuse_encoded(group: RequestGroup, plan: Plan) -> list[bytes]:
    """Return each request's fused message in MessagePack.

    Requests of plain ids that all ask for the same first page make no Python object for an item.
    """
    stream, requests, messages, _ = group
    tops = {
        _NEEDS_FUSE_ONE if m.explain or m.offset or type(m.rankings) is RankingsWithHits else m.top
        for m in messages
    }
    if plan.explain or len(tops) > 1 or _NEEDS_FUSE_ONE in tops:
        return [encode_own(fuse_one(requests[i], m, plan)) for i, m in enumerate(messages)]
    ranked = plan.fuser.encoded(requests, top := tops.pop() or plan.top, messages)
    if top and plan.first_pages:
        plan.first_pages.add(requests, messages, plan.basis, plan)
    closings = [_closing(plan, [])] * len(messages)
    for position, missing in requests.failed().items():
        closings[position] = _closing(plan, missing)
    openings = [_BEFORE_ID] * len(messages)
    for position, left_out in requests.left_out.items():
        openings[position] = _BEFORE_ID_OF_EIGHT
        closings[position] += _BEFORE_LEFT_OUT + _encode(left_out)
    ids = map(_encode, [message.request_id for message in messages])
    pieces = zip(openings, ids, repeat(_BEFORE_STREAM + _encode(stream)), ranked, closings)
    encoded = list(map(b"".join, pieces))
    if _NOTHING_FOUND in ranked:
        for i in (i for i, each in enumerate(ranked) if each == _NOTHING_FOUND):
            encoded[i] = _encode(fuse_one(requests[i], messages[i], plan))
    if plan.sides and plan.interleaves:
        for i in (i for i, each in enumerate(messages) if plan.sides.visit(each.request_id)):
            encoded[i] = _encode(fuse_one(requests[i], messages[i], plan))
    return encoded


def _closing(plan: Plan, missing: list[str]) -> bytes:
    """The entries of an encoded fused message that follow its items and scores."""
    method = plan.fuser.method.name
    return _encode({"method": method, "weights_version": plan.version, "missing": missing})[1:]
