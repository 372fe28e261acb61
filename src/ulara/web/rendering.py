"""The templates of the pages, which escape all that they are given."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from starlette.responses import HTMLResponse

from ulara import charts
from ulara.schemas.scope import Scope
from ulara.telemetry import sentences
from ulara.web import wording


def _query(**parameters: object) -> str:
    return f"?{urlencode({name: value for name, value in parameters.items() if value is not None})}"


_templates = charts.environment("ulara.web")
_templates.globals |= {"query": _query, "body": lambda **own: json.dumps(own)}
_templates.globals |= {
    each.__name__: each for each in (sentences.ending, sentences.scope, sentences.symptom)
}
_templates.globals["Scope"] = Scope
_templates.filters |= {
    each.__name__: each
    for each in (wording.clock, wording.counted, wording.duration, wording.figure, wording.tone)
}


def rendered(
    template: str,
    values: Mapping[str, Any],
    status: int = 200,
    headers: Mapping[str, str] | None = None,
) -> HTMLResponse:
    """Return a response with one of the files in `templates`, filled in."""
    text = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(text, status, headers)
