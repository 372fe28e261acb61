"""Keeping a learner's memory from growing with the partitions that it owns.

Each partition keeps to the limits by itself. But a flood gives each one names of its own, so
names that are not yet regulars must also fit the limits over all the partitions together.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import isqrt

from ulara.engine.partition import Partition
from ulara.feedback.request_buffer import RequestBuffer
from ulara.learning.eviction import REGULAR
from ulara.schemas.settings import Settings

# Each partition's memory of repeats takes up to this much, which the windows make up for.
_PARTITION_BYTES = 2**21


def make_room(partitions: Sequence[Partition], limits: Settings) -> set[Partition]:
    """Forget what does not fit. Returns the partitions that lost a stream or a ranker."""
    if len(partitions) < 2:
        return set()
    _shorten([each.labels.requests for each in partitions], limits.max_feedback_bytes)
    holders: defaultdict[str, list[Partition]] = defaultdict(list)
    for partition in partitions:
        for name in partition.learner.streams:
            holders[name].append(partition)
    pairs, young, latest = {}, {}, {}
    for name, held in holders.items():
        parts = [each.learner.streams[name].statistics for each in held]
        pairs[name] = len({ranker for part in parts for ranker in part.rankers}) ** 2
        if (uses := sum(each.learner.usage.uses[name] for each in held)) < REGULAR:
            young[name] = uses
            latest[name] = max(part.times[-1] if len(part.times) else 0 for part in parts)

    changed: set[Partition] = set()
    count, size = len(young), sum(pairs[name] for name in young)
    share = limits.max_rankers
    if sum(pairs.values()) - size > limits.max_ranker_pairs:
        share = min(share, isqrt(limits.max_ranker_pairs // (len(pairs) - count)) or 1)
    for name in _weakest_first(young, latest):
        if count == 1 or (count <= limits.max_streams and size <= limits.max_ranker_pairs):
            break
        count, size = count - 1, size - pairs.pop(name)
        for partition in holders[name]:
            partition.learner.evict(name)
        changed.update(holders[name])
    for name, own in pairs.items():
        room = limits.max_rankers if name in young else share
        if own > room**2:
            changed |= _drop_strays(name, holders[name], room)
    return changed


def _shorten(windows: Sequence[RequestBuffer], whole: int) -> None:
    """They fill with or without feedback. The largest gives way."""
    room = max(whole, 2 * whole - _PARTITION_BYTES * len(windows))
    excess = sum(each.size for each in windows) - room
    while excess > 0:
        excess -= max(windows, key=lambda each: each.size).drop_oldest()


def _drop_strays(name: str, holders: Sequence[Partition], room: int) -> set[Partition]:
    """Leave a stream no more than so many rankers that are not regulars."""
    uses, latest = Counter[str](), dict[str, float]()
    for partition in holders:
        own = partition.learner.streams[name].usage.uses
        uses.update(own)
        latest |= {ranker: place / len(own) for place, ranker in enumerate(own)}
    strays = {ranker: count for ranker, count in uses.items() if count < REGULAR}
    unwanted = set(_weakest_first(strays, latest)[:-room])
    return {each for each in holders if each.learner.evict_rankers(name, unwanted)}


def _weakest_first(uses: Mapping[str, int], latest: Mapping[str, float]) -> list[str]:
    """The least used go first. The newest quarter come last, or they could never gain uses."""
    by_age = sorted(uses, key=latest.__getitem__)
    older = len(by_age) - len(by_age) // 4
    return sorted(by_age[:older], key=uses.__getitem__) + by_age[older:]
