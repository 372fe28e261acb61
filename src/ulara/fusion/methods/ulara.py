"""ULARA (Klementiev, Roth and Small, 2007), its baseline, and the default that extends it."""

from functools import partial

from ulara.fusion import robust_worth
from ulara.fusion.method import MEAN, MNZ, Method, Weighting, register
from ulara.schemas.settings import DEFAULT_METHOD


def _expected_rank(weighting: Weighting) -> Method:
    """The paper's second algorithm, negated so that higher is better."""
    return Method(lambda lists: -lists.ranks, MEAN, lambda lists: -1 - lists.depths, weighting)


register("ulara-add")(partial(_expected_rank, "additive"))
register("ulara-exp")(partial(_expected_rank, "exponentiated"))


@register("combmnz-rank")
def combmnz_rank() -> Method:
    """CombMNZ with ranks in place of scores."""
    return Method(lambda lists: lists.spread(lists.depths) + 1 - lists.ranks, MNZ)


@register(DEFAULT_METHOD)
def ulara_robust() -> Method:
    """Rank and score worths, weighted by how far each ranker is trusted and how unusual it is."""
    return Method(robust_worth.fill_worth, MEAN, weighting="robust")
