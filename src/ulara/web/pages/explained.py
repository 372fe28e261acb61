"""The answer of "Try a fusion"."""

from collections import Counter
from itertools import chain
from typing import Any

from msgspec.structs import replace

from ulara.engine.output import MOVED
from ulara.feedback.joiner import identity_of
from ulara.schemas.codec import unpacked
from ulara.schemas.repair import repaired
from ulara.web.pasted import pasted_request
from ulara.web.service import Service

_MOST_SHOWN = 50


def explained(service: Service, stream: str, text: str, query: str) -> dict[str, Any]:
    """Fuse pasted lists, and account for every ranker that took no part. Nothing is learned."""
    aggregator = service.aggregator
    request = pasted_request(text, stream, service.opening_decoder, query)
    # Repairing the lists here tells what was left out, and keeps it out of the server's counts.
    settings = aggregator.settings
    request.rankings, losses = repaired(
        request.rankings, settings, settings.fields_of(request.stream)
    )
    top = min(request.top or settings.of(request.stream).top or _MOST_SHOWN, _MOST_SHOWN)
    fused = aggregator.process(replace(request, request_id="", top=top, explain=True), learn=False)
    moves = [parts.pop(MOVED, None) for parts in fused.explanations or ()]
    rankers = list(dict.fromkeys(name for parts in fused.explanations or () for name in parts))
    identity = identity_of(settings, request.stream)
    lists = {
        each.ranker: {identity(str(item)) for item in items}
        for each in request.rankings
        if (items := unpacked(each).items)
    }
    counts = Counter(chain.from_iterable(lists.values()))
    shares = aggregator.weights(request.stream)
    return {
        "fused": fused,
        "moves": moves,
        "losses": losses,
        "offset": request.offset or 0,
        "rankers": rankers,
        "is_cut": len(fused.items) == _MOST_SHOWN,
        "strangers": [name for name in rankers if name not in shares],
        "apart": [name for name, ids in lists.items() if all(counts[each] == 1 for each in ids)]
        if len(lists) > 1
        else [],
        "has_shared_id": max(counts.values(), default=0) > 1,
    }
