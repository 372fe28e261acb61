"""Reading `(id, score)` pairs, and refusing the other things that come in twos."""

from collections.abc import Sequence
from numbers import Integral, Number
from operator import ge, le
from typing import Any

from ulara.schemas.fields import as_numbers, is_object
from ulara.schemas.ids import is_array

_LEAST_FLOAT_ID = 2**31
"""Some encoders write an integer of this size as a float."""
_NO_PAIRS = (
    "it holds lists or rows that are not (id, score) pairs: pass one query's items, as in "
    "results[0], or rows as dicts, or ids and scores apart, as in Ranking(ranker, ids, scores)"
)
_SWAPPED = (
    "its pairs seem to be (score, id): put the id first, or if it is first already, pass rows as "
    "dicts, or Ranking(ranker, ids, scores)"
)


def is_pair(item: Any) -> bool:
    """Whether an item is a bare tuple or list. A named tuple with an `id` has fields instead."""
    return isinstance(item, (tuple, list)) and not hasattr(item, "id")


def unzipped(pairs: Sequence[Any], typical: Sequence[Any]) -> tuple[Any, Any]:
    """Return the pairs' items and their scores. A stray one among them gives None for both."""
    if len(typical) != 2:
        raise ValueError(_NO_PAIRS)
    try:
        items, scores = zip(*pairs, strict=True)
    except (TypeError, ValueError):
        whole = [each if is_pair(each) and len(each) == 2 else (None, None) for each in pairs]
        return unzipped(whole, typical)
    item, score = typical
    if type(score) is float and type(item) in (str, int) and type(items[-1]) is type(item):
        return items, scores
    # A batch has a list for each query, and each list may have just two ids.
    is_batch = type(typical) is list and {*map(type, scores)} == {type(item)}
    is_batch = is_batch and (len(pairs) == 1 or type(item) is int)
    is_score = score is None or _number(score) is not None
    if is_batch or is_pair(item) or is_array(item) or not (is_score or isinstance(item, Number)):
        raise ValueError(_NO_PAIRS)
    if not (is_score and _is_id_first(items, scores, item, score)):
        raise ValueError(_SWAPPED)
    return items, as_numbers(list(scores))


def _is_id_first(items: Sequence[Any], scores: Sequence[Any], item: Any, score: Any) -> bool:
    """Whether only the second parts of the pairs can be their scores."""
    inexact: list[Any] = [e for e in items if isinstance(e, Number) and not isinstance(e, Integral)]
    if any(each % 1 > 0 for each in inexact):
        return False
    if _number(item) is None or "." in str(score):
        return True
    if isinstance(score, str | bytes):
        return any("." in str(each) for each in scores)
    if isinstance(item, str | bytes):
        return True
    # Both parts are whole numbers. Ids are seldom floats, and scores are in order.
    if any("float" in type(each).__name__ and abs(each) < _LEAST_FLOAT_ID for each in inexact):
        return False
    numbers = [number for number in map(_number, scores) if number is not None]
    return any(all(map(step, numbers, numbers[1:])) for step in (ge, le))


def _number(value: Any) -> float | None:
    try:
        return None if is_object(value) or is_array(value) else float(value)
    except (TypeError, ValueError, OverflowError):
        return None
