"""Borda-fuse (Aslam and Montague, 2001)."""

from ulara.fusion.method import Method, register


@register("borda")
def borda() -> Method:
    """Points count down from the number of items. Those left out share the points that remain."""
    return Method(
        lambda lists: lists.spread(lists.pool_sizes) + 1 - lists.ranks,
        gap=lambda lists: (lists.pool_sizes - lists.last_ranks + 1) / 2,
    )
