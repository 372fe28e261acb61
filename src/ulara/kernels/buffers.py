"""The flat arrays that hold a batch.

A request owns a range of `lists` and a range of `items`, its distinct ids. A list owns a range of
entries, and each entry has one element in `item`, `rank`, `score` and `worth`. An item that lay
only past its lists' depths has a number, but no entry.
"""

from typing import Annotated, Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from ulara.kernels.compiled import Bytes, Floats, Indexes


def _record(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


REQUEST = _record(
    first_list="i8",
    end_list="i8",
    first_item="i8",
    end_item="i8",
    digest="i8",
    error="i8",
    error_list="i8",  # a row of `outline`
    error_place="i8",
    at="i8",  # where it starts in `text`
    plain_at="i8",  # where its lists lie in `text` with only ids and scores, which may be stored
    plain_end="i8",
    end_entry="i8",
    slots="i8",  # this field and those below are the parser's working state
    text_end="i8",
    names="i8",
    names_end="i8",
)
LIST = _record(
    start="i8",
    end="i8",
    digest="i8",
    depth="f8",  # the paper's κ
    latency="f8",  # NaN if not given
    weight="f8",  # the weight that the list was last fused with
    gap="f8",  # the worth of an item that the list left out
    name_at="i4",  # where its ranker's name starts in `text`
    name_size="i4",
    version_at="i4",  # where its ranker's version starts in `text`
    version_size="i4",  # 0 if it has none
    version="u4",  # as `schemas.versions.version_hash` gives it
    scores_at="i4",  # where its scores lie in `text`, as they were given; 0 if it has none
    scores_end="i4",
    maps="i4",  # the word of `text` at which `parsing.maps` put its table; 0 for plain ids
    map_count="i4",
    fields_at="i4",  # where the names of its maps' fields lie in `text`; 0 if it gave none
    fields_end="i4",
    first_hit="i4",  # where its hits start among all the caller's own items
    off_topic="i1",  # what its texts match, from ON_TOPIC to OTHER_TOPICS, or -1 if not given
    failed="?",
    is_trusted="?",  # scratch: a degraded ranker's list is compared with this one
    is_unordered="?",  # scratch: its ranker has lost its order, so its items count alike
    has_depth="?",  # `depth` was given, and is not just the request's largest rank
    matched_nothing="?",  # its scores are all 0, as a keyword ranker's are if no word was found
    scored="?",  # the ranker sent scores, and they fall along the list
)
ITEM = _record(
    at="i4",  # where its id starts in `text`
    size="i4",
    total="f8",  # these three are scratch, for whichever kernel is running
    residue="f8",
    hits="i4",
)

HEAD = 100
"""How many of a list's first entries are compared with other lists."""
KEYS = (
    *("ranker", "items", "scores", "ranks", "depth", "latency_ms", "min_score"),
    *("failed", "lower_is_better", "off_topic", "version", "fields"),
)
NAME, ITEMS, SCORES, RANKS, DEPTH, LATENCY, MIN_SCORE = range(7)
FAILED, FLIPPED, OFF_TOPIC, VERSION, FIELDS = range(7, len(KEYS))
NAME_SIZE, SORTED, MAPS, MAP_COUNT, SCORES_IN_MAPS, HAS_DISTANCES = range(len(KEYS), len(KEYS) + 6)
"""The columns of `outline`. The first are where each of `KEYS` has its value in the text, or 0. In
row n, `SORTED` is the row of the list whose ranker comes n-th. The last four are for maps."""
_NAME_SLOTS = 2**14
_Records = NDArray[Any]


class Buffers(NamedTuple):
    """The arrays of a batch. They are reused, so that a small request allocates nothing."""

    requests: Annotated[_Records, numba.from_dtype(REQUEST)[::1]]
    lists: Annotated[_Records, numba.from_dtype(LIST)[::1]]
    items: Annotated[_Records, numba.from_dtype(ITEM)[::1]]
    ranker: Indexes  # by list, the number of its name in `Batch.names`
    latest: Indexes  # a hash table from a ranker's name to the last list that had it
    item: Indexes
    position: Indexes  # where the entry stood in its list as that was given, from 0
    rank: Floats
    score: Floats  # higher is better; in a list that is not `scored`, it counts down to 1
    worth: Floats
    text: bytearray  # the encoded requests, then what the parser writes of their ids and maps
    outline: Annotated[NDArray[np.int32], numba.int32[:, ::1]]  # where lists' fields start
    indexes: Indexes  # scratch, four for each entry
    keys: Floats  # scratch, two for each entry
    votes: Floats  # scratch, eight for each entry of a list's head; all 0 between kernels
    output: Bytes


class Capacity(NamedTuple):
    """How much the buffers can hold. `entries` bounds the items too, and is a power of two."""

    requests: int = 64
    lists: int = 512
    entries: int = 2**12
    text: int = 2**16


def allocate(capacity: Capacity, text: bytearray) -> Buffers:
    """Return empty buffers. Pages that are never touched cost no memory."""
    requests, lists, entries, text_bytes = capacity
    return Buffers(
        requests=np.empty(requests, REQUEST),
        lists=np.empty(lists, LIST),
        items=np.empty(entries, ITEM),
        ranker=np.empty(lists, np.int32),
        latest=np.zeros(_NAME_SLOTS, np.int32),
        item=np.empty(entries, np.int32),
        position=np.empty(entries, np.int32),
        rank=np.empty(entries),
        score=np.empty(entries),
        worth=np.empty(entries),
        text=text,
        outline=np.empty((lists, HAS_DISTANCES + 1), np.int32),
        indexes=np.empty(4 * entries, np.int32),
        keys=np.empty(2 * entries),
        votes=np.zeros(8 * min(entries, HEAD * lists)),
        # An id may be its own hit. An item adds at most 19 bytes, and a request its keys.
        output=np.empty(2 * text_bytes + 19 * entries + 64 * requests, np.uint8),
    )
