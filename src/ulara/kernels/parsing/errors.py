"""Why the parsing kernel may refuse a request.

A request that is refused for one of its lists goes to `schemas.repair`, and is then read again.
"""

SOUND = 0
NEEDS_LISTS, NEEDS_ENTRIES, NEEDS_TEXT = -1, -2, -3
"""These say that a buffer is too small, and not that the request is wrong."""
REFUSED = -4
"""For a request that it refuses, the kernel returns this minus the request's position."""

CAUSES = [""]


def _error(cause: str) -> int:
    CAUSES.append(cause)
    return len(CAUSES) - 1


TOO_MANY_LISTS = _error("`rankings` has more lists than max_rankers, {limits.max_rankers}")
BAD_RANKINGS = _error("`rankings` must be a list")
BAD_RANKING = _error("rankings[{list}] must be a whole map, with text for its keys")
BAD_NAME = _error("rankings[{list}]: a ranker's name must be text of 1 to 256 characters")
NAME_TWICE = _error("{ranker} has two lists in one request")
BAD_FIELD = _error("{ranker}: failed, lower_is_better, depth or latency_ms has an unusable value")
BAD_VERSION = _error("{ranker}: `version` must be text of up to 256 characters")
BAD_MIN_SCORE = _error("{ranker}: `min_score` must be a finite number, on a list with scores")
UNUSUAL_MAPS = _error("{ranker}: its items are maps that must be opened to find their ids")
NO_ITEMS = _error("{ranker} has no `items`; send an empty list, or set `failed`")
FAILED_WITH_ITEMS = _error("{ranker} is marked as failed, and yet has items")
BAD_ITEMS = _error("{ranker}: `items` is neither a list nor a whole packed list")
TOO_LONG = _error("{ranker}: the list is longer than max_items, {limits.max_items}")
BAD_ID = _error("{ranker}: items{place} is neither text nor an integer, or is empty or cut short")
LONG_ID = _error("{ranker}: items{place} is longer than max_id_bytes, {limits.max_id_bytes}")
NOT_UTF8 = _error("{ranker}: items{place} is not valid UTF-8")
BAD_SCORE = _error("{ranker}: scores{place} is unusable; scores are a list of finite numbers")
BAD_RANK = _error("{ranker}: ranks{place} is unusable; ranks are numbers from 1 that never fall")
UNEVEN = _error("{ranker}: `scores` and `ranks` must be as long as `items`")
