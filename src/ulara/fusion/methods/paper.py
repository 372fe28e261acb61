"""ULARA (Klementiev, Roth and Small, 2007), and the baseline that its paper compares it with."""

from functools import partial

from ulara.fusion.method import MEAN, MNZ, Method, register


def _expected_rank(weighting: str) -> Method:
    """The paper's second algorithm gives a mean rank. It is negated, so that higher is better."""
    return Method(lambda lists: -lists.ranks, MEAN, lambda lists: -1 - lists.depths, weighting)


register("ulara-add")(partial(_expected_rank, "additive"))
register("ulara-exp")(partial(_expected_rank, "exponentiated"))


@register("combmnz-rank")
def combmnz_rank() -> Method:
    """The baseline is CombMNZ with ranks in place of scores."""
    return Method(lambda lists: lists.spread(lists.depths) + 1 - lists.ranks, MNZ)
