"""How far each labelled request may pull on a fit, and how much evidence they make together.

The unit is the distinct query. However many messages or items a query has, it counts at most once.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from ulara.feedback.example import SOURCES, Example
from ulara.feedback.pairs import gains_of
from ulara.kernels.compiled import Floats

MOST_PULL = 16.0
"""The pairs of one query weigh at most this much together."""
HALF_TRUST_QUERIES = 10.0
_HALF_LIFE_QUERIES = 250
_HALF_LIFE_DAYS = 90
_DAY = 86_400
VISITS_PER_QUERY = 4
"""So many visits with clicks are as much evidence as one judged request."""


class Influence(NamedTuple):
    """Both arrays are by example."""

    factor: Floats
    """The weights of the example's pairs are multiplied by this."""
    queries: Floats
    """The example counts as this much of a distinct query."""


def trust_in(queries: Floats) -> Floats:
    """From 0 to 1. It starts slowly, so that a handful of queries can do little."""
    return queries**3 / (queries**3 + HALF_TRUST_QUERIES**3)


def present_time(arrivals: Floats) -> float:
    """Return a stream's present, from its latest requests' times.

    One wrong time does not move it.
    """
    return float(np.sort(arrivals)[len(arrivals) // 2]) if len(arrivals) else 0.0


def fading(since: float, now: float) -> float:
    """Return what is left of a label from that time. A time of 0 is unknown, and fades nothing."""
    days = max(0, now - since) // _DAY if since else 0
    return float(0.5 ** (days / _HALF_LIFE_DAYS))


def without_degraded(example: Example) -> Example | None:
    """The example without its degraded rankers, and without the items that only they returned.

    Labels that a degraded ranker explains better than any other are not believed at all.
    """
    if not example.degraded:
        return example
    worths, gains = example.worth_matrix(), gains_of(example)
    is_labelled = ~np.isnan(gains)
    columns = [place for place, name in enumerate(example.rankers) if name not in example.degraded]
    rows = np.flatnonzero(worths[:, columns].any(1))
    if not is_labelled[rows].any():
        return None
    support = (gains[is_labelled] - gains[is_labelled].mean()) @ worths[is_labelled]
    if support.argmax() not in columns:
        return None
    return replace(
        example,
        rankers=tuple(example.rankers[column] for column in columns),
        items=[example.items[row] for row in rows.tolist()],
        worths=worths[rows][:, columns].tobytes(),
        grades=example.grade_array()[rows].tobytes(),
        places=np.frombuffer(example.places, "<u4")[rows].tobytes(),
    )


def influence_of(examples: Sequence[Example], pulls: Floats, now: float) -> Influence:
    """`pulls` holds the weight of each example's pairs. Within a source, the newest come first."""
    numbers: dict[str, dict[int, int]] = {source: {} for source in SOURCES}
    newer_queries = np.array(
        [numbers[x.source].setdefault(x.query_key, len(numbers[x.source])) for x in examples]
    )
    source = np.array([SOURCES.index(example.source) for example in examples])
    query = newer_queries * len(SOURCES) + source
    left = 0.5 ** (newer_queries / _HALF_LIFE_QUERIES) * [fading(x.time, now) for x in examples]

    def bound(values: Floats, most: float) -> Floats:
        """Return the factors that hold each example, and then each query, to the bound."""
        own = most / values.clip(most)
        totals = np.bincount(query, own * values * left)[query]
        factors: Floats = own * left * most / totals.clip(most)
        return factors

    evidence = np.where(pulls > 0, 1.0, 0.0)
    evidence[source == SOURCES.index("clicks")] /= VISITS_PER_QUERY
    factor, queries = bound(pulls, MOST_PULL), evidence * bound(evidence, 1)

    # A model can label without end, so it gives way as people's labels grow, whatever its number.
    is_model = source == SOURCES.index("scores")
    excess = queries[is_model].sum() * queries[~is_model].sum() / HALF_TRUST_QUERIES**2
    factor[is_model] /= max(1, excess)
    judged = numbers["judgments"]
    is_overruled = is_model & [example.query_key in judged for example in examples]
    return Influence(factor * ~is_overruled, queries * ~is_overruled)
