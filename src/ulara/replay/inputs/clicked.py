"""A table's `clicked` column, as feedback."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ulara.schemas.messages import Message

if TYPE_CHECKING:
    from ulara.replay.inputs.rows import Numbers, TableRows

_YES = r"(?i)^(true|t|yes|y|x|0*[1-9]\d*([.,'\pZ]\d{3})*([.,]0*)?)$"
"""A count may have any of the usual marks between its thousands."""
_NO = r"(?i)^(false|f|no|n|0+([.,]0*)?)$"


def take_clicked(rows: "TableRows") -> "Numbers | None":
    """Whether each row's item was clicked, in place of the column, if the table has one."""
    # Arrow is imported only here, so that a log starts without it.
    from ulara.replay.inputs.rows import NO_VALUE, matches

    if "clicked" not in rows.columns:
        return None
    cells = rows.columns["clicked"]
    is_clicked, is_not = matches(cells, _YES), matches(cells, _NO) | matches(cells, NO_VALUE)
    rows.refuse(~(is_clicked | is_not), "clicked", "must be true or false, or a number of clicks")
    del rows.columns["clicked"]
    return is_clicked


def visit_to(request: Message, clicked: Sequence[Mapping[str, bool]]) -> Message:
    """Return the feedback on a table's request.

    A single list was the page, and several were fused.
    """
    return Message(
        request.request_id,
        stream=request.stream,
        time=request.time,
        shown=list(clicked[0]) if len(request.rankings) == 1 else None,
        clicks=list(dict.fromkeys(item for own in clicked for item in own if own[item])),
    )
