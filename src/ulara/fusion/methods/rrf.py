"""Reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009)."""

from ulara.fusion.method import Method, register


@register("rrf")
def rrf(k: float = 60) -> Method:
    """An item is worth 1 / (k + rank). A larger `k` makes the top ranks count for less."""
    if k < 0:
        raise ValueError("k must not be negative")
    return Method(lambda lists: 1 / (k + lists.ranks))
