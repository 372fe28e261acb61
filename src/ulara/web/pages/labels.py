"""The page of judgments that look wrong."""

from math import ceil
from typing import Any

from ulara.aggregator import Aggregator
from ulara.feedback.review import REVERSED
from ulara.schemas.errors import UlaraError
from ulara.web.report_routes import MOST_LISTED

_ROWS = 50


def labels(aggregator: Aggregator, stream: str, number: int) -> dict[str, Any]:
    """The template's values for the page of this number, or for the last if there are fewer."""
    try:
        found, reviewed, looks_reversed = aggregator.full_review(stream, MOST_LISTED)
        judged = aggregator.health(stream)["labels"]["judgments"]
    except UlaraError as error:
        return {"error": str(error), "suspects": [], "reviewed": [], "looks_reversed": None}
    last = max(ceil(len(found) / _ROWS), 1)
    first = (min(number, last) - 1) * _ROWS
    return {
        "error": None,
        "suspects": found[first : first + _ROWS],
        "reviewed": reviewed[:_ROWS],
        "has_more_reviewed": len(reviewed) > _ROWS,
        "looks_reversed": looks_reversed and REVERSED,
        "first": first + 1,
        "total": len(found),
        "most": MOST_LISTED,
        "number": min(number, last),
        "last": last,
        "judged": judged,
        "can_correct": not aggregator.is_read_only,
    }
