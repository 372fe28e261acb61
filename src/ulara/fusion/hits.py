"""The caller's own items behind a request's ids, whether they came as objects or as encoded maps.

Several rankers may return their own copy of an item, and `kernels.origins` chooses among them. An
id that came only as a plain id stands for itself.
"""

from collections.abc import Collection, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from ulara.fusion.batch import Requests
from ulara.kernels import origins
from ulara.schemas.fields import column, texts
from ulara.schemas.hits import Hits, RankingsWithHits, hits_of
from ulara.schemas.messages import Message


def own_items(request: Requests, message: Message, most: int | None = None) -> Hits:
    """Return each ranker's items as they were given, if they have fields, with the fields' names.

    With `most`, only so many of each list's first items need be there.
    """
    hits = hits_of(message.rankings)
    if request.batch.has_maps:
        decoded = (request.maps(index, most) for index in range(len(request.rankers)))
        hits = {r: own for r, own in zip(request.rankers, decoded, strict=True) if own} | hits
    return hits


def first_texts(request: Requests, message: Message, count: int) -> dict[str, list[str | None]]:
    """Return, by ranker, the texts of a list's first items, if its items have fields."""
    hits = own_items(request, message, count)
    return {ranker: texts(items[:count], names) for ranker, (items, names) in hits.items()}


def point_at(request: Requests, items: Sequence[str]) -> None:
    """Put these of a request's items at the start of `indexes`, as fusing does with its result."""
    row = request.buffers.requests[request.first]
    numbers = np.arange(row["first_item"], row["end_item"])
    by_id = dict(zip(request.ids(numbers), numbers.tolist(), strict=True))
    request.buffers.indexes[: len(items)] = [by_id[item] for item in items]


def reorder(request: Requests, ranked: Sequence[str], items: Sequence[str]) -> None:
    """Do as `point_at` for items that are among those just `ranked`, without decoding any id."""
    indexes = request.batch.indexes
    numbers = dict(zip(ranked, indexes[: len(ranked)].tolist(), strict=True))
    for place, item in enumerate(items):
        indexes[place] = numbers[item]


def chosen_hits(
    request: Requests, message: Message, hits: Hits, items: list[str], left_out: Collection[str]
) -> list[Any]:
    """Return the hit for each of the `items`, which are those at the start of `indexes`."""
    batch, count = request.batch, len(items)
    first_hits, index = batch.first_hits, batch.first_lists[request.first]
    candidates: list[Any] = []
    has_plain_ids = False
    for ranker in request.rankers:
        if ranker in hits and ranker not in left_out:
            first_hits[index] = len(candidates)
            candidates += hits[ranker][0]
        else:
            first_hits[index], has_plain_ids = origins.NO_HITS, True
        index += 1
    origins.find.run(request.buffers, request.first, count, len(candidates))
    if has_plain_ids:
        candidates += items
    places = batch.indexes[count : 2 * count].tolist()
    found = [*itemgetter(*places)(candidates)] if count > 1 else [candidates[at] for at in places]
    if type(rankings := message.rankings) is RankingsWithHits and rankings.is_respelt:
        return _as_spelt(rankings, items, found, left_out)
    return found


def _as_spelt(
    rankings: RankingsWithHits, items: list[str], found: list[Any], left_out: Collection[str]
) -> list[Any]:
    """A hit that spells its URL as the result does comes before a better placed one."""
    copies: dict[Any, list[Any]] = {}
    for ranking in sorted(rankings, key=lambda each: each.ranker):
        if ranking.ranker in rankings.hits and ranking.ranker not in left_out:
            ids: Any = ranking.items
            for url, hit in zip(ids, rankings.hits[ranking.ranker][0], strict=True):
                copies.setdefault(url, []).append(hit)
    return [
        own[0] if (own := copies.get(url)) and all(each is not hit for each in own) else hit
        for url, hit in zip(items, found, strict=True)
    ]


def collapse(
    request: Requests,
    hits: Hits,
    field: str,
    items: list[str],
    scores: list[float],
    top: int | None,
) -> None:
    """Keep only the first of the items that share a value of the field, and at most `top` in all.

    The `items` are those at the start of `indexes`, which is changed along with both lists. An
    item's value is that of the first ranker whose copy has one. Items with none are all kept.
    """
    buffers, lists = request.buffers, request.lists
    spans = zip(request.rankers, lists["start"].tolist(), lists["end"].tolist(), strict=True)
    values: dict[int, Any] = {}
    for ranker, start, end in reversed(list(spans)):
        if ranker in hits:
            own = column(hits[ranker][0], field)
            numbers, places = buffers.item[start:end].tolist(), buffers.position[start:end].tolist()
            values |= {
                n: own[at] for n, at in zip(numbers, places, strict=True) if own[at] is not None
            }
    # As with ids, a number and its text are one value. No text equals a place.
    firsts: dict[str | int, int] = {}
    indexes = request.batch.indexes
    for place, number in enumerate(indexes[: len(items)]):
        firsts.setdefault(str(values[number]) if number in values else place, place)
        if len(firsts) == top:
            break
    kept = list(firsts.values())
    for place, earlier in enumerate(kept):
        indexes[place] = indexes[earlier]
    items[:], scores[:] = [items[at] for at in kept], [scores[at] for at in kept]
