"""Noticing a name in `fixed_weights` that no ranker has.

Rankers come and go, so a name that one request lacks proves nothing. It counts as misspelt if no
request has had it, and a ranker without a weight is spelt almost the same.
"""

import logging
import re
from collections.abc import Collection, Mapping
from difflib import SequenceMatcher
from functools import lru_cache

from ulara.schemas.errors import SettingsError

_LEAST_LIKENESS = 0.75

log = logging.getLogger(__name__)


def check_spelling(
    stream: str, weights: Mapping[str, float], rankers: Collection[str], unseen: set[str]
) -> None:
    """Take a request's rankers out of the `unseen` names, and refuse one that is misspelt."""
    unseen.difference_update(rankers)
    for name in unseen.intersection(weights):
        for ranker in rankers:
            if ranker not in weights and _are_alike(name, str(ranker)):
                raise SettingsError(
                    f"fixed_weights names {name!r}, but the request has {ranker!r:.260}. Correct "
                    "the name, or if they are two rankers, give both a weight"
                )
        warn_of_unused(stream, name)


@lru_cache(1000)
def warn_of_unused(stream: str, name: str) -> None:
    """Log, once, that a fixed weight has had no effect so far."""
    log.warning("fixed_weights names %r, which no request of stream %r has had", name, stream)


@lru_cache(1000)
def _are_alike(one: str, other: str) -> bool:
    """Names that differ only in their numbers, as `shard1` and `shard2` do, are no misspelling."""
    one, other = one.lower(), other.lower()
    is_numbered = re.sub(r"\d", "", one) == re.sub(r"\d", "", other) and sorted(one) != sorted(
        other
    )
    return not is_numbered and SequenceMatcher(None, one, other).ratio() >= _LEAST_LIKENESS
