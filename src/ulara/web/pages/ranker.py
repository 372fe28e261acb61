"""One ranker's page, which shows what it returns beside its own past and its peers."""

from typing import Any

from ulara.aggregator import Aggregator
from ulara.web.pages.stream import StreamView

_FIGURES = ("weight", "agreement", "quality", "answer_rate", "latency_ms", "list_length")
_ALERTS_SHOWN = 50


def ranker(
    aggregator: Aggregator, stream: str, name: str, span: str | None, now: float
) -> dict[str, Any]:
    """The template's values. `ranker` is None if the stream has no ranker of this name."""
    view = StreamView(aggregator, stream, now)
    own = view.rankers.get(name)
    span = view.span(span, own["incidents"] if own else ())
    alerts = [each for each in view.alerts if name in (each.ranker, each.evidence.get("other"))]
    measured = [figure for figure in _FIGURES if own and _is_measured(own["history"][figure])]
    return view.values(span) | {
        "name": name,
        "ranker": own,
        "rankers": view.rankers,
        "alerts": alerts[:_ALERTS_SHOWN],
        "charts": {figure: view.chart(figure, span, [name])[0] for figure in measured},
    }


def _is_measured(values: list[float | None]) -> bool:
    return any(value is not None for value in values)
