"""What labels say of a ranker beside its peers. They overrule the symptoms, both ways."""

from typing import NamedTuple

import numpy as np

from ulara.learning.distinct import Keys
from ulara.monitor.rows import Rows
from ulara.monitor.symptoms import worse_labels
from ulara.monitor.windows import evidence_above, evidence_below

SOURCES = ("judgments", "scores", "clicks")
STANDING = "standing"
LABEL_COLUMNS = (worse_labels.NAME, STANDING)
"""A ranker's standing is how high it put the well-labelled items of one request."""
_FAIR_SHARE = 1 / 3
"""A useful ranker is as good as its peers for over this share of queries, and a broken one not."""
_SURE = 6.0
"""Six labelled queries in a row give this much evidence that a ranker is useful."""
_LEAST_SHARE, _LIKELY = 1 / 10, 2.0
"""Items that no peer returns are shown low, so even a liked ranker of them wins few visits. Twenty
visits without a win give enough evidence that it wins under this share."""


class Wins(NamedTuple):
    """The labelled queries for which a ranker was at least as good as its peers, among all."""

    won: int
    labelled: int

    @property
    def is_surely_useful(self) -> bool:
        """Whether the labels plainly show that the ranker is not broken."""
        return bool(evidence_above(*self, _FAIR_SHARE) >= _SURE)

    @property
    def may_be_useful(self) -> bool:
        """Whether there are labels, and they leave it likely that the ranker wins now and then."""
        return self.labelled > 0 and bool(evidence_below(*self, _LEAST_SHARE) < _LIKELY)

    @property
    def is_surely_useless(self) -> bool:
        """Whether the labels plainly show that it is broken."""
        return bool(evidence_below(*self, _FAIR_SHARE) >= _SURE)


def wins_of(labels: list[Rows], ranker: str, since: float, keys: Keys, *, others: Keys) -> Wins:
    """Count a ranker's wins since a time. Each query counts once, by its latest labels.

    Queries among `others` are left out unless they are among `keys`.
    """
    by_key: dict[int, bool] = {}
    for rows in reversed(labels):
        if ranker not in rows.rankers:
            continue
        standings = rows.column(STANDING)
        own, listed = standings[:, rows.rankers.index(ranker)], (standings >= 0).sum(1)
        total = np.nansum(standings, 1)
        counts = (rows.times >= since) & (own >= 0) & (total > 0) & (listed > 1)
        counts &= np.isin(rows.keys, keys) | ~np.isin(rows.keys, others)
        won = own * listed >= total
        by_key.update(zip(rows.keys[counts].tolist(), won[counts].tolist(), strict=True))
    return Wins(sum(by_key.values()), len(by_key))
