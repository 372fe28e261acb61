"""The first ten items of a list as short hashes, by which lists of different requests compare."""

from math import sqrt
from typing import Annotated, Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from ulara.kernels import ids
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import inlined, signed, unsigned

TOP = 10
HEAD = "u2", TOP
"""The type of a record's field that holds a head. A shorter list's head ends in zeros."""
Heads = Annotated[NDArray[np.uint16], types.uint16[:, :, ::1]]
SAME_FROM = 0.75
"""Two heads whose cosine reaches this are the same answer, give or take a few swaps."""

# The votes are those of `learning.agreement` for a list of ten, as integers, which add faster.
_VOTES = np.round(256 * np.log((TOP + 1) / np.arange(1, TOP + 1))).astype(np.int32)


@inlined
def fill(head: Any, buffers: Buffers, row: Any, length: int) -> None:
    """Write the head of a list in a batch over zeros."""
    for place in range(min(length, TOP)):
        item = buffers.items[unsigned(buffers.item[unsigned(row.start + place)])]
        digest = ids.digest_of(buffers.text, signed(item.at), signed(item.size))[0]
        head[place] = max(digest & 0xFFFF, 1)


@inlined
def copy(head: Any, source: Any) -> None:
    """Make `head` equal to another."""
    for place in range(TOP):
        head[place] = source[place]


@inlined
def cosine(one: Any, other: Any) -> float:
    """Return 1 for equal heads, and less the more they differ near the top. Neither is empty."""
    product = own = theirs = 0
    for place in range(TOP):
        own += _VOTES[place] ** 2 * (one[place] > 0)
        theirs += _VOTES[place] ** 2 * (other[place] > 0)
        vote = 0
        for at in range(TOP):
            vote |= _VOTES[at] if other[at] == one[place] else 0
        product += _VOTES[place] * vote * (one[place] > 0)
    return product / sqrt(own * theirs)
