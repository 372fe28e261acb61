"""What agreement alone can show. Among a few rankers, none of it leaves a list out."""

import numpy as np

from ulara.kernels.buffers import Buffers
from ulara.learning.peers import LARGEST_SMALL_POOL
from ulara.monitor.kinds import NEAR_COPY, NO_OVERLAP
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Records, Symptom, register

_COPY_FROM = 0.95
"""The same items in an unrelated order have a cosine of about 0.6."""
_FEWEST_COPIED = 3
"""Shorter lists are often equal by chance."""
_OUTVOTED_BELOW = 0.1
"""A list is outvoted if its support is under this part of the best list's."""
_FEWEST_OUTVOTED = 8
"""A shorter list often shares nothing by chance."""


def _shares_nothing(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    np.copyto(out, seen.lists.support == 0, where=seen.lists.support >= 0)


def _is_copy(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    np.copyto(out, seen.lists.likeness > _COPY_FROM, where=seen.lists.length >= _FEWEST_COPIED)


def _is_outvoted(seen: Seen, buffers: Buffers, memory: Records, out: Column) -> None:
    if out.shape[1] > LARGEST_SMALL_POOL:
        support = seen.lists.support
        is_large = (is_measured := support >= 0).sum(1, keepdims=True) > LARGEST_SMALL_POOL
        is_long = seen.lists.length >= _FEWEST_OUTVOTED
        best = np.fmax.reduce(support, 1, keepdims=True)
        np.copyto(out, support < _OUTVOTED_BELOW * best, where=is_measured & is_large & is_long)


register(
    Symptom(
        "no-overlap",
        "It and the other rankers share hardly any item, so their ids may differ in form.",
        _shares_nothing,
        kind=NO_OVERLAP,
        always_from=0.7,
        uses_past=False,
    )
)
register(
    Symptom(
        "near-copy",
        "Its top results are nearly the same as another ranker's.",
        _is_copy,
        kind=NEAR_COPY,
        always_from=0.6,
        uses_past=False,
    )
)
register(
    Symptom(
        "outvoted",
        "It shares next to nothing with the many other rankers, which agree among themselves.",
        _is_outvoted,
        always_from=0.6,
    )
)
