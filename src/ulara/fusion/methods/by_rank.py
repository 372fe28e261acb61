"""Methods that use ranks alone."""

import numpy as np

from ulara.fusion.method import MNZ, Combine, Method, register


@register("rrf")
def rrf(k: float = 60) -> Method:
    """Reciprocal rank fusion (Cormack, Clarke and Büttcher, 2009)."""
    if k < 0:
        raise ValueError("k must not be negative")
    return Method(lambda lists: 1 / (k + lists.ranks))


@register("isr")
def isr() -> Method:
    """Inverse square rank (Mourão, Martins and Magalhães, 2015)."""
    return Method(lambda lists: 1 / lists.ranks**2, MNZ)


@register("log-isr")
def log_isr() -> Method:
    """ISR with the logarithm of the hits, so that an item with one hit scores 0."""
    return Method(isr().worth, Combine(by_hits=np.log))


@register("rbc")
def rbc(phi: float = 0.8) -> Method:
    """Rank-biased centroids (Bailey, Moffat, Scholer and Thomas, 2017)."""
    if not 0 < phi < 1:
        raise ValueError("phi must lie between 0 and 1")
    return Method(lambda lists: (1 - phi) * phi ** (lists.ranks - 1))


@register("borda")
def borda() -> Method:
    """Borda-fuse (Aslam and Montague, 2001): items left out share the points that remain."""
    return Method(
        lambda lists: lists.spread(lists.pool_sizes) + 1 - lists.ranks,
        gap=lambda lists: (lists.pool_sizes - lists.last_ranks + 1) / 2,
    )
