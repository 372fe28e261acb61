"""Fusing inside a search service."""

from ulara.aggregator.aggregator import Aggregator

__all__ = ["Aggregator"]
