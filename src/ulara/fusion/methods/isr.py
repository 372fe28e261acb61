"""Inverse square rank (Mourão, Martins and Magalhães, 2015)."""

import numpy as np

from ulara.fusion.method import MNZ, Combine, Method, register


@register("isr")
def isr() -> Method:
    """An item scores its sum of 1 / rank², times the number of rankers that returned it."""
    return Method(lambda lists: 1 / lists.ranks**2, MNZ)


@register("log-isr")
def log_isr() -> Method:
    """The factor is that number's logarithm, so an item from a single ranker scores 0."""
    return Method(isr().worth, Combine(by_hits=np.log))
