"""One ranker's page, which shows what it returns beside its own past and its peers."""

from typing import Any

from ulara.aggregator import Aggregator
from ulara.schemas.controls import Control
from ulara.schemas.scope import Scope
from ulara.web.pages.stream import Report, StreamView, as_known

_FIGURES = ("weight", "agreement", "quality", "answer_rate", "latency_ms", "list_length")


def ranker(
    aggregator: Aggregator, stream: str, name: str, span: str | None, now: float
) -> dict[str, Any]:
    """Return the template's values. `ranker` is None if the stream has no ranker of this name."""
    view = StreamView(aggregator, stream, now)
    own = view.rankers.get(name)
    span = view.span(span, own["incidents"] if own else ())
    measured = [figure for figure in _FIGURES if own and _is_measured(own["history"][figure])]
    return view.values(span) | {
        "name": name,
        "ranker": own,
        "rankers": view.rankers,
        "scopes": _scopes(name, own, view.control) if own else {},
        "charts": {figure: view.chart(figure, span, [name])[0] for figure in measured},
    }


def _scopes(name: str, health: Report, control: Control) -> dict[Scope, Report | None]:
    """Its versions and segments. One that is muted stays listed, so that it can be unmuted."""
    known = {
        Scope(name, **{field: value}): as_known(own)
        for field in ("version", "segment")
        for value, own in health[f"{field}s"].items()
    }
    muted = sorted((each for each in control.muted_in if each.ranker == name), key=repr)
    return {scope: known.get(scope) for scope in (*known, *muted)}


def _is_measured(values: list[float | None]) -> bool:
    return any(value is not None for value in values)
