"""Why a rerank service refused a call, in its own words but without what we sent it."""

import json
import re
from collections.abc import Iterable
from typing import Any

_LONGEST_REASON = 600
_QUERY_EXCERPT, _TEXT_EXCERPT = 8, 16
"""So many characters in a row count as a quotation. Long texts share shorter runs with anything."""
_ESCAPED = re.compile(r"\S*(\\[ux]|%[0-9A-F]{2})\S*")


def reason_in(body: bytes) -> str:
    """Return the message in a refusal's JSON, or else its text. A proxy's HTML page has none."""
    text = body.decode(errors="replace").strip()
    try:
        text = _message(json.loads(text))
    except (ValueError, RecursionError):
        text = "" if text.startswith("<") else text
    return " ".join(text.split())[:_LONGEST_REASON]


def _message(value: Any) -> str:
    if isinstance(value, list):
        return "; ".join(map(_message, value))
    if not isinstance(value, dict):
        return str(value)
    if "msg" in value:
        # This is one of FastAPI's validation errors, whose `input` holds the whole request.
        return f"{json.dumps(value.get('loc'))}: {value['msg']}"
    names = (name for name in ("message", "detail", "error") if value.get(name))
    return _message(value[name]) if (name := next(names, None)) else ""


def without_quotations(reason: str, secrets: Iterable[str], texts: Iterable[str]) -> str:
    """Put `…` for each word that is part of an excerpt of a secret, such as the query, or a text.

    >>> without_quotations("cannot score 'green te...' with model m", ["green tea"], [])
    'cannot score … with model m'
    """
    quoted: set[int] = set()
    # Lowering "İ" gives two characters, which would shift the places.
    lowered = "".join(each.lower()[0] for each in reason)
    for sources, size in ((secrets, _QUERY_EXCERPT), (texts, _TEXT_EXCERPT)):
        for source in (" ".join(each.lower().split()) for each in sources):
            if len(source) >= size:
                starts = (at for at in range(len(reason)) if lowered[at : at + size] in source)
                spans = [range(at, at + size) for at in starts if at + size <= len(reason)]
            else:
                whole = re.finditer(rf"(?<![a-z0-9]){re.escape(source)}(?![a-z0-9])", lowered)
                spans = [range(*each.span()) for each in whole]
            quoted.update(*spans)
    kept = re.sub(r"\S+", lambda w: w[0] if quoted.isdisjoint(range(*w.span())) else "…", reason)
    return re.sub(r"…( …)+", "…", _ESCAPED.sub("…", kept))
