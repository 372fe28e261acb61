"""Copeland's rule. An item that beats every other one by a weighted majority comes first."""

from ulara.fusion.majority import CANDIDATES, Scoring, by_majority
from ulara.fusion.method import Method, register
from ulara.kernels.compiled import Matrix


def _copeland(beats: Matrix) -> Scoring:
    points, count = beats - beats.T, len(beats)
    return Scoring(points.sum(1), points, base=0.0, below=(-count, 1 - count))


@register("condorcet")
def condorcet(candidates: int = CANDIDATES) -> Method:
    """An item scores the number of items that it beats, less the number that beat it."""
    return by_majority(_copeland, candidates)
