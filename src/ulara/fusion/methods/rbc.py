"""Rank-biased centroids (Bailey, Moffat, Scholer and Thomas, 2017)."""

from ulara.fusion.method import Method, register


@register("rbc")
def rbc(phi: float = 0.8) -> Method:
    """An item is worth the chance that a reader stops at it, who reads on with chance `phi`."""
    if not 0 < phi < 1:
        raise ValueError("phi must lie between 0 and 1")
    return Method(lambda lists: (1 - phi) * phi ** (lists.ranks - 1))
