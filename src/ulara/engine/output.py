"""From admitted requests to fused messages."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import repeat

from msgspec import msgpack

from ulara.controls.shares import with_own_weights
from ulara.engine.planner import Plan
from ulara.experiments.holdout import is_held_out
from ulara.feedback.request_rows import Row
from ulara.fusion.batch import Requests
from ulara.fusion.explanations import Explanations
from ulara.fusion.hits import chosen_hits, collapse, own_items, point_at, reorder
from ulara.ingest.intake import RequestGroup
from ulara.preferences.ordering import DEPTH
from ulara.preferences.visits import Search, key_of, keyed
from ulara.schemas.codec import encode_own
from ulara.schemas.context import query_key
from ulara.schemas.hits import RankingsWithHits
from ulara.schemas.messages import Contribution, Fused, Message
from ulara.schemas.visitors import visitor_of

MOVED = "(preferences)"
"""An explanation has this beside its rankers if the query's preferences moved the item."""
_NEEDS_FUSE_ONE = -1
_encode = msgpack.Encoder().encode
_BEFORE_ID, _BEFORE_LEFT_OUT = _encode("request_id"), _encode("left_out")
_ENTRIES_ADDED = 5
"""The kernel begins a fused message. Its request's id and the four entries of `_closing` follow."""


def fuse_one(
    request: Requests, message: Message, plan: Plan, search: Search | None = None
) -> Fused:
    """Return a single request's ranking, as Python objects.

    A stored request has lost its query and its visitor, so its `search` stands in for them.
    """
    top, offset = message.top or plan.top, message.offset
    if message.weights:
        plan = _with_own_weights(request, message.weights, plan)
    elif (top or offset) and (first_pages := plan.first_pages):
        if offset:
            plan = first_pages.find(request, message, plan.basis) or plan
        first_pages.add(request, (message,), plan.basis, plan)
    sides, visit, query = plan.sides, None, 0
    if sides and _is_held_out(message, plan, search):
        plan = Plan(sides.theirs, plan.version, plan.top, plan.explain)
    elif sides or plan.preferences:
        visit, query = _interleaved_as(message, plan), _preferred_as(message, plan, search)
    reordered = partial(plan.preferences.reordered, query) if query and plan.preferences else list
    fuser, end, field = plan.fuser, top + offset if top and offset else top, message.collapse
    depth = None if field else end
    if sides and visit:
        items, scores = sides.page(request, visit, depth, (message,), reordered)
    elif query:
        # Each place keeps its score, so that scores still fall.
        ranked, scores = fuser.decoded(request, depth and max(depth, DEPTH), (message,))
        items, scores = reordered(ranked)[:depth], scores[:depth]
        reorder(request, ranked, items)
    else:
        items, scores = fuser.decoded(request, depth, (message,))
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
            _explained_by_id(request, message, plan, items, reordered)
            if visit or query
            else fuser.explanations(request, len(items))
        )
    if offset:
        for page in (items, scores, fused.explanations, fused.hits):
            if page:
                del page[:offset]
    return fused


def _interleaved_as(message: Message, plan: Plan) -> int | None:
    """Return the hash that seeds the request's coins, if its page is interleaved."""
    # No click can name a request without an id, so explaining one is only a diagnosis.
    is_diagnosis = message.explain and not message.request_id
    if plan.sides and plan.is_experimenting and not (plan.sides.experiment.holdout or is_diagnosis):
        return plan.sides.visit(message.request_id)
    return None


def _is_held_out(message: Message, plan: Plan, search: Search | None = None) -> bool:
    if not (plan.sides and plan.is_experimenting and plan.sides.experiment.holdout):
        return False
    who = search.visitor if search else visitor_of(message.stream, message.visitor)
    if not (who or message.request_id):
        return False
    return is_held_out(plan.sides.experiment, who or keyed(message.stream, message.request_id))


def _preferred_as(message: Message, plan: Plan, search: Search | None = None) -> int:
    """Return the key of the request's query if preferences are in force for it, or else 0."""
    if not plan.preferences:
        return 0
    key = (
        search.query
        if search
        else key_of(message.stream, query_key(message.query, message.context))
    )
    return key if plan.preferences.has(key) else 0


def fused_again(request: Requests, row: Row, search: Search, plan: Plan) -> list[str]:
    """Return a stored request's items as they were fused, all of them, whatever its page."""
    message = Message(row.request_id, (), row.stream, context=row.context)
    if plan.first_pages:
        plan = plan.first_pages.find(request, message, plan.basis) or plan
    whole = plan._replace(top=None, explain=False, first_pages=None)
    return fuse_one(request, message, whole, search).items


def ranked_items(
    requests: Requests, messages: Sequence[Message], plan: Plan, top: int | None
) -> list[list[str]]:
    """Return each request's first items by the stream's own method, whatever any experiment."""
    if not (preferences := plan.preferences):
        return plan.fuser.items(requests, top, messages)
    rankings = plan.fuser.items(requests, top and max(top, DEPTH), messages)
    return [
        (preferences.reordered(query, items) if (query := _preferred_as(m, plan)) else items)[:top]
        for m, items in zip(messages, rankings, strict=True)
    ]


def _with_own_weights(request: Requests, weights: Mapping[str, float], plan: Plan) -> Plan:
    """Learning does not move such a ranking, so it needs no first page, and is in no experiment."""
    fuser = plan.fuser.with_weights(with_own_weights(plan.fuser.weights, weights, request.rankers))
    return Plan(fuser, plan.version, plan.top, plan.explain)


def _explained_by_id(
    request: Requests,
    message: Message,
    plan: Plan,
    items: list[str],
    reordered: Callable[[Sequence[str]], list[str]],
) -> Explanations:
    """Explain items by the stream's own method, though they may lie far down in its order."""
    ours, scores = plan.fuser.decoded(request, None, (message,))
    parts = dict(zip(ours, plan.fuser.explanations(request, len(ours)), strict=True))
    ranks = {item: rank for rank, item in enumerate(ours)}
    for place, item in enumerate(reordered(ours)):
        if (rank := ranks[item]) != place:
            parts[item][MOVED] = Contribution(rank + 1.0, scores[place] - scores[rank])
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
    for i, m in enumerate(messages if plan.sides or plan.preferences else ()):
        if _preferred_as(m, plan) or _interleaved_as(m, plan) or _is_held_out(m, plan):
            encoded[i] = encode_own(fuse_one(requests[i], m, plan))
    return encoded


def _closing(stream: str, plan: Plan, missing: list[str]) -> bytes:
    """Return the entries of an encoded fused message that follow its request's id."""
    method, version = plan.fuser.method.name, plan.version
    entries = {"stream": stream, "method": method, "weights_version": version, "missing": missing}
    return _encode(entries)[1:]
