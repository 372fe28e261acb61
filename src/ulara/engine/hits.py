"""Choosing the caller's own item to return for each fused id.

Several rankers may return their own copy of an item. The best placed copy is chosen, and of equally
placed ones that of the first ranker by name. An id that came only as a plain id stands for itself.
"""

from collections.abc import Collection, Mapping
from operator import itemgetter
from typing import Any

from ulara.fusion.batch import Requests
from ulara.kernels import origins
from ulara.schemas.hits import RankingsWithHits

_Placed = tuple[float, Any]
"""A hit's rank in its list, and the hit."""


def hits_just_ranked(
    request: Requests, rankings: RankingsWithHits, items: list[str], left_out: Collection[str]
) -> list[Any]:
    """Return the hits for the items that the ranking kernel has just chosen for this request."""
    if rankings.is_respelt:
        return hits_by_id(rankings, items, left_out)
    batch, hits, count = request.batch, rankings.hits, len(items)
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
    return [*itemgetter(*places)(candidates)] if count > 1 else [candidates[at] for at in places]


def hits_by_id(
    rankings: RankingsWithHits, items: list[str], left_out: Collection[str]
) -> list[Any]:
    """Return the hits that have these ids. It is slower, but needs no kernel's state."""
    best: dict[str, _Placed] = {}
    for ranking in sorted(rankings, key=lambda each: each.ranker):
        if ranking.ranker in rankings.hits and ranking.ranker not in left_out:
            ids: Any = ranking.items
            ranks: Any = range(1, len(ids) + 1) if ranking.ranks is None else ranking.ranks
            own = rankings.hits[ranking.ranker][0]
            for item, rank, hit in zip(map(str, ids), ranks, own, strict=True):
                if item not in best or rank < best[item][0]:
                    best[item] = rank, hit
    if rankings.is_respelt and not all(map(best.__contains__, items)):
        best = _by_page(best, items) | best
    return [best[item][1] if item in best else item for item in items]


def _by_page(best: Mapping[str, _Placed], items: list[str]) -> dict[str, _Placed]:
    """A URL's chosen spelling may be a muted ranker's or a plain id. Another's hit stands in."""
    # URL identity has loaded this module already, and other settings do without it.
    from ulara.ingest.urls import url_key

    pages: dict[str, _Placed] = {}
    for url in sorted(best, key=lambda each: best[each][0]):
        pages.setdefault(url_key(url), best[url])
    return {item: pages[key] for item in items if (key := url_key(item)) in pages}
