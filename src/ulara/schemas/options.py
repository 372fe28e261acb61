"""Checks of what one request may ask of its fusion: `weights`, `collapse` and `min_score`."""

from collections.abc import Collection, Mapping
from math import isfinite
from numbers import Real
from typing import Any

from ulara.schemas.errors import InvalidMessageError, check_rankers
from ulara.schemas.fields import has_field, is_field_name
from ulara.schemas.hits import Hits
from ulara.schemas.messages import Ranking

LARGEST_WEIGHT = 1e9


def is_number(value: Any) -> bool:
    """Whether the value is a real number, which true and false are not."""
    return type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))


def checked_weights(weights: Any, rankers: Collection[str]) -> dict[str, float] | None:
    """Return a copy of a request's weights, or None if it gives none."""
    if type(weights) is not dict and not isinstance(weights, Mapping):
        raise InvalidMessageError("`weights` must map rankers to numbers, as in {'bm25': 0.3}")
    check_rankers("weights", weights, rankers)
    checked = {}
    for ranker, weight in weights.items():
        if not (is_number(weight) and 0 <= weight <= LARGEST_WEIGHT):
            raise InvalidMessageError(
                f"`weights`: that of {ranker!r} must be a number from 0 to {LARGEST_WEIGHT:,.0f}"
            )
        checked[ranker] = float(weight)
    if checked and not any(checked.values()) and checked.keys() >= set(rankers):
        raise InvalidMessageError("`weights` are all 0, which would leave every list out")
    return checked or None


def check_collapse(field: Any, hits: Hits | None) -> None:
    """Refuse a field that is no name, or that none of the hits has. None stands for no results."""
    if not is_field_name(field):
        raise InvalidMessageError("`collapse` must name a field of the items, such as 'meta.doc'")
    if hits is None or any(has_field(item, field) for own, _ in hits.values() for item in own):
        return
    raise InvalidMessageError(
        f"`collapse`: no item has the field {field!r}"
        + ("; a dot leads into a nested field" if hits else ", since the lists hold only ids")
    )


def checked_min_score(least: Any, ranking: Ranking) -> float:
    """Return a `min_score` for a ranking whose lists are Python's, or raise `ValueError`."""
    if not (is_number(least) and isfinite(least)):
        raise ValueError("`min_score` must be a finite number")
    if ranking.scores is None and ranking.items is not None and len(ranking.items):
        raise ValueError("it has a `min_score`, but no usable scores")
    return float(least)
