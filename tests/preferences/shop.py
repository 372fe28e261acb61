"""A query with ten results, and visitors who want one of them."""

from ulara import Aggregator

ITEMS = list("abcdefghij")
LISTS = {"bm25": ITEMS, "dense": ITEMS}


def visit(aggregator, wanted, times=1, *, query="tea", **request):
    """Each visitor clicks the wanted item, wherever it is."""
    for _ in range(times):
        fused = aggregator.fuse(LISTS, query=query, learn=True, **request)
        stream = request.get("stream", "default")
        aggregator.feedback(fused.request_id, shown=fused.items, clicks=[wanted], stream=stream)


def page(aggregator, query="tea", lists=LISTS, **request):
    return aggregator.fuse(lists, query=query, **request).items


def taught(**settings):
    aggregator = Aggregator(**settings)
    visit(aggregator, "f", 30)
    return aggregator
