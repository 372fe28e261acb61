"""What the symptoms are shown of a batch of requests."""

from math import asinh, nan
from typing import Annotated, Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from ulara.fusion.robust_worth import matched_end
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Flags, Indexes, Kernel, inlined, unsigned
from ulara.kernels.overlap import overlap
from ulara.learning.agreement import Agreement
from ulara.learning.distinct import Keys
from ulara.monitor import heads
from ulara.monitor.heads import Heads
from ulara.monitor.rows import Column, Columns, Hashes

Positions = Annotated[NDArray[np.int32], types.int32[:, ::1]]

RECENT_QUERIES = 8
"""A query that is among so many last ones is no new evidence, so a burst of it counts once."""
_LIKE_FROM = 0.4
"""With no query to go by, lists whose cosine reaches this may answer the same one."""


class Lists(NamedTuple):
    """Each list's numbers by row and slot, which are NaN where they are not known."""

    length: Column
    """It is 0 for a ranker that failed or matched nothing, and NaN for one that is not listed."""
    latency: Column
    agreement: Column
    """This is its mean order agreement with the other lists, as in `learning.agreement`."""
    failed: Column
    off_topic: Column
    level: Column
    """This is the mean of its top scores, on a scale that is logarithmic for large ones."""
    support: Column
    """This is its mean cosine with the other lists."""
    likeness: Column
    """This is its highest cosine with a peer whose name comes earlier."""


class Seen(NamedTuple):
    """Consecutive requests of one stream. Arrays are by row, and then by the ranker's slot."""

    lists: Lists
    heads: Heads
    positions: Positions
    """Each gives the list's place in `buffers.lists`, or -1 if it has no results."""
    overlaps: Columns
    """These are by peer first. The peers are the first slots."""
    versions: Hashes
    keys: Keys
    """A request with no query has the key of a recent one with the same lists, or a new key."""
    has_query: Flags
    is_new: Flags
    """Whether the request's key is not among the last `RECENT_QUERIES`."""
    is_repeat: Flags
    """Whether its query has been asked before, or is a probe's and so will be asked again."""
    is_doubted: Flags
    """By slot, whether an incident says that the ranker's results are not its usual ones."""


@inlined
def _describe(buffers: Buffers, index: int, seen: Seen, row: int, slot: int) -> None:
    own, lists = buffers.lists[unsigned(index)], seen.lists
    length = matched_end(buffers, own) - own.start
    lists.length[row, slot], lists.latency[row, slot] = length, own.latency
    lists.failed[row, slot], seen.versions[row, slot] = own.failed, own.version
    if length:
        seen.positions[row, slot] = index
        heads.fill(seen.heads[row, slot], buffers, own, length)
        lists.off_topic[row, slot] = own.off_topic if own.off_topic >= 0 else nan
    if length and own.scored:
        total, count = 0.0, min(length, heads.TOP)
        for entry in range(own.start, own.start + count):
            total += buffers.score[unsigned(entry)] / count
        lists.level[row, slot] = asinh(total)


@inlined
def _compare(
    buffers: Buffers, slots: Indexes, i: int, agreement: Any, seen: Seen, row: int
) -> None:
    """Compare list i with the others. `agreement` starts at its row of the request's pairs."""
    slot, lists, (cosines, orders) = unsigned(slots[i]), seen.lists, agreement
    own, others, ordered = buffers.lists[unsigned(seen.positions[row, slot])], 0, 0
    support = order = likeness = 0.0
    for j in range(len(slots)):
        peer = unsigned(slots[j])
        if j == i or seen.positions[row, peer] < 0:
            continue
        others, support = others + 1, support + cosines[j]
        if orders[j] == orders[j]:
            ordered, order = ordered + 1, order + orders[j]
        if peer < len(seen.overlaps):
            # An earlier peer has measured this pair already.
            shared = seen.overlaps[slot, row, peer] if j < i and slot < len(seen.overlaps) else nan
            if shared != shared:
                shared = overlap(buffers, own, buffers.lists[unsigned(seen.positions[row, peer])])
            seen.overlaps[peer, row, slot] = shared
            likeness = max(likeness, cosines[j] * (j < i))
    if others:
        lists.support[row, slot], lists.likeness[row, slot] = support / others, likeness
        lists.agreement[row, slot] = order / ordered


@inlined
def _is_like(request: Any, earlier: Any) -> bool:
    """Whether every ranker that answered both requests gave a like answer, and some did."""
    is_like = False
    for slot in range(len(request)):
        if request[slot, 0] and earlier[slot, 0]:
            if heads.cosine(request[slot], earlier[slot]) < _LIKE_FROM:
                return False
            is_like = True
    return is_like


@inlined
def admit(recent: Keys, count: int, key: int) -> bool:
    """Put a key in a ring that has had `count` keys, unless it is there, and say if it was new."""
    for entry in range(min(count, RECENT_QUERIES)):
        if recent[entry] == key:
            return False
    recent[count % RECENT_QUERIES] = key
    return True


@Kernel
def look(
    buffers: Buffers,
    first: int,
    slots: Indexes,
    agreement: Agreement,
    seen: Seen,
    recent_keys: Keys,
    recent_heads: Heads,
    count: int,
) -> int:
    """Fill `seen` from the requests of a batch, and return the new count of new requests."""
    base, cell = buffers.requests[first].first_list, 0
    for row in range(len(seen.keys)):
        request = buffers.requests[first + row]
        own = slots[request.first_list - base : request.end_list - base]
        for i in range(len(own)):
            _describe(buffers, request.first_list + i, seen, row, unsigned(own[i]))
        for i in range(len(own)):
            if seen.positions[row, unsigned(own[i])] >= 0:
                pairs = agreement.overlap[cell:], agreement.order[cell:]
                _compare(buffers, own, i, pairs, seen, row)
            cell += len(own)
        if not seen.has_query[row]:
            seen.keys[row] = request.digest
            for entry in range(min(count, RECENT_QUERIES)):
                if _is_like(seen.heads[row], recent_heads[entry]):
                    seen.keys[row] = recent_keys[entry]
        seen.is_new[row] = admit(recent_keys, count, seen.keys[row])
        for slot in range(recent_heads.shape[1] if seen.is_new[row] else 0):
            heads.copy(recent_heads[count % RECENT_QUERIES, slot], seen.heads[row, slot])
        count += seen.is_new[row]
    return count
