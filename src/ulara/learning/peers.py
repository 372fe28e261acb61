"""From the agreement between rankers to their weights. docs/explanation/learning.md says why."""

from ulara.kernels.compiled import Flags, Matrices, Matrix, inlined

MET, OVERLAP, ORDER = range(3)
"""The sums by pair, over the queries that both answered. `MET` counts those queries.

A ranker's `OVERLAP` with itself adds up its lists' `fullness`.
"""
WEIGHT, _SHARE, _CREDIT, _AS_PEER, _ORDERLINESS, _RELATED, COLUMNS = range(7)
"""The columns of the table that `weigh` fills, by slot."""
FORGOTTEN = 1e-3
"""A ranker whose answers have faded to fewer than this is new again."""

_COPY_POWER = 5
LARGEST_SMALL_POOL = 8
"""Among up to so many rankers, the odd one out is as likely to be the best as the worst."""
_GENTLE_POWER = 0.1
_ORDERLINESS_POWER, _LEAST_ORDERLINESS = 3, 2 / 3
_TRIFLING_OVERLAP = 0.01
"""This overlap is added to both sides of a ratio, so that a few items in common decide nothing."""
_OWN_CORPUS_UNDER, _SAME_CORPUS_FROM = 0.02, 0.05
"""A ranker's highest overlap with a peer tells whether it searches the same items as any."""
_LEAST_DIFFERENCE = 0.05
_FEWEST_TO_JUDGE = 3
_FULL_LENGTH = 10
_TINY = 1e-100


@inlined
def fullness(length: int) -> float:
    """How far a list's overlap is evidence, from 0 to 1. A few items agree or not by chance."""
    return min(length / _FULL_LENGTH, 1.0) ** 2


@inlined
def is_known(table: Matrix, slot: int) -> bool:
    """Whether `weigh` found evidence on this ranker, and did not leave it out."""
    return bool(table[slot, _SHARE] > 0)


@inlined
def _share_votes(pairs: Matrices, is_included: Flags, table: Matrix) -> int:
    """Let copies share one vote, and return how many rankers are known."""
    known = 0
    for i in range(len(table)):
        answers, copies = pairs[MET, i, i], 0.0
        table[i, _SHARE], table[i, _CREDIT] = 0.0, 1.0
        if is_included[i] and answers > FORGOTTEN:
            # Short lists are often alike by chance, so they must be nearer to count as copies.
            power = _COPY_POWER * (answers / (pairs[OVERLAP, i, i] + _TINY)) ** 2
            for j in range(len(table)):
                # A copy takes part of the vote only as often as it answers too.
                if j != i and is_included[j]:
                    met = pairs[MET, i, j]
                    copies += (pairs[OVERLAP, i, j] / (met + _TINY)) ** power * met
            table[i, _SHARE] = answers / (answers + copies)
            known += 1
    return known


@inlined
def _give_credit(pairs: Matrices, table: Matrix) -> None:
    """Credit each ranker, up to 1, for how far its peers confirm its items and their order."""
    for i in range(len(table)):
        table[i, _AS_PEER] = table[i, _SHARE] * table[i, _CREDIT]
    highest = 0.0
    for i in range(len(table)):
        met = overlap = order = 0.0
        for j in range(len(table)):
            if j != i and is_known(table, i):
                # A copy's agreement with its original says next to nothing.
                alike = pairs[OVERLAP, i, j] / (pairs[MET, i, j] + _TINY)
                peer = (1 + _LEAST_DIFFERENCE - alike * alike) * table[j, _AS_PEER]
                met += peer * pairs[MET, i, j]
                overlap += peer * pairs[OVERLAP, i, j]
                order += peer * pairs[ORDER, i, j]
        support = overlap / (met + _TINY) + _TRIFLING_OVERLAP
        table[i, _ORDERLINESS] = (order / (met + _TINY) + _TRIFLING_OVERLAP) / support
        # A ranker that has never met another has nothing against it.
        table[i, _CREDIT] = support if met else 1 + _TRIFLING_OVERLAP
        highest = max(highest, support)
    for i in range(len(table)):
        orderliness = min(max(table[i, _ORDERLINESS], _LEAST_ORDERLINESS), 1.0)
        table[i, _CREDIT] = min(table[i, _CREDIT] / highest, 1.0) * orderliness**_ORDERLINESS_POWER


@inlined
def _relatedness(pairs: Matrices, table: Matrix, i: int) -> float:
    """Return 0 for a ranker with a corpus of its own, and 1 for one that shares a peer's."""
    closest = 0.0
    for j in range(len(table)):
        if j != i and is_known(table, j):
            closest = max(closest, pairs[OVERLAP, i, j] / (pairs[MET, i, j] + _TINY))
    return min(max(closest - _OWN_CORPUS_UNDER, 0) / (_SAME_CORPUS_FROM - _OWN_CORPUS_UNDER), 1)


@inlined
def weigh(pairs: Matrices, is_included: Flags, table: Matrix) -> None:
    """Fill the column `WEIGHT`. Known rankers have a mean of 1, and all others have 1."""
    known = _share_votes(pairs, is_included, table)
    # In the second round, a peer counts by the credit that it got in the first.
    for _ in range(2 if known >= _FEWEST_TO_JUDGE else 0):
        _give_credit(pairs, table)
    power = _GENTLE_POWER + 1 - LARGEST_SMALL_POOL / max(known, LARGEST_SMALL_POOL)
    total = judged = answers = _TINY
    evidence = 0.0
    for i in range(len(table)):
        answers += pairs[MET, i, i] * is_known(table, i)
        evidence += pairs[OVERLAP, i, i] * is_known(table, i)
    for i in range(len(table)):
        # Among a few rankers, one that shares nothing may be junk or the best, so it stays at 1.
        related = _relatedness(pairs, table, i) if known <= LARGEST_SMALL_POOL else 1.0
        table[i, _RELATED] = related = related * is_known(table, i)
        table[i, WEIGHT] = table[i, _SHARE] * table[i, _CREDIT] ** (power * evidence / answers)
        total, judged = total + related * table[i, WEIGHT], judged + related
    for i in range(len(table)):
        related = table[i, _RELATED]
        table[i, WEIGHT] = 1 - related + related * table[i, WEIGHT] * judged / total
