"""The map of overlaps, which has a page of its own where the rankers are many."""

from typing import Any

from ulara import charts
from ulara.aggregator import Aggregator
from ulara.monitor.rows import MOST_PEERS


def alike(aggregator: Aggregator, stream: str) -> dict[str, Any]:
    """Return the template's values."""
    own = aggregator.health(stream)["alike"]
    return {
        "heat_map": charts.heat_map(own["rankers"], own["overlap"], label="Overlap"),
        "size": len(own["rankers"]),
        "most_peers": MOST_PEERS,
    }
