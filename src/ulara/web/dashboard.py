"""The pages. They are made on the server, from templates that escape all they are given."""

import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse
from msgspec import Struct
from msgspec.structs import replace

from ulara import charts
from ulara.schemas.errors import UlaraError
from ulara.schemas.messages import DEFAULT_STREAM, Name
from ulara.telemetry.sentences import symptom
from ulara.web import wording
from ulara.web.exchange import RefusedError, read_as
from ulara.web.overview import overview
from ulara.web.pasted import pasted_request
from ulara.web.service import AnyStream, Service

_MOST_EXPLAINED = 50
_LABELS_SHOWN, _LABELS_EXPORTED = 100, 1000
_STATIC = {
    "dashboard.css": "text/css",
    "dashboard.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}

_templates = charts.environment("ulara.web")
_templates.globals |= {"query": lambda **own: f"?{urlencode(own)}", "symptom": symptom}
_templates.filters |= {
    each.__name__: each
    for each in (wording.clock, wording.counted, wording.duration, wording.figure, wording.tone)
}


class _Pasted(Struct):
    stream: Name
    text: str


def add_dashboard(
    router: APIRouter, service: Service, notice: str, document: Callable[[], dict[str, Any]]
) -> None:
    """Add the routes. `notice` stands at the top of every page."""
    aggregator = service.aggregator

    async def page(
        path: str, stream: str | None, values: Callable[[str, float], dict[str, Any]]
    ) -> Response:
        def render() -> Response:
            streams, now = aggregator.streams(), time.time()
            shown = stream or (
                DEFAULT_STREAM if DEFAULT_STREAM in streams else next(iter(streams), DEFAULT_STREAM)
            )
            frame = {"page": path, "stream": shown, "now": now, "notice": notice}
            frame["streams"] = sorted({shown, *streams})
            template = _templates.get_template(f"{path or 'rankers'}.html")
            return HTMLResponse(template.render(frame | values(shown, now)))

        return await service.aside(render)

    @router.get("/")
    async def rankers(stream: AnyStream = None, span: str | None = None) -> Response:
        return await page("", stream, lambda shown, now: overview(aggregator, shown, span, now))

    @router.get("/alike")
    async def alike(stream: AnyStream = None) -> Response:
        def values(shown: str, _: float) -> dict[str, Any]:
            own = aggregator.health(shown)["alike"]
            return {"heat_map": charts.heat_map(own["rankers"], own["overlap"], label="Overlap")}

        return await page("alike", stream, values)

    @router.get("/labels")
    async def labels(stream: AnyStream = None) -> Response:
        def values(shown: str, _: float) -> dict[str, Any]:
            try:
                found = aggregator.review(shown, _LABELS_SHOWN)
            except UlaraError as error:
                return {"suspects": [], "trouble": error}
            return {"suspects": found, "trouble": None, "exported": _LABELS_EXPORTED}

        return await page("labels", stream, values)

    @router.get("/docs")
    async def docs(stream: AnyStream = None) -> Response:
        return await page("docs", stream, lambda *_: {"document": document()})

    @router.post("/explain")
    async def explain(request: Request) -> Response:
        pasted = await read_as(_Pasted, request)
        return HTMLResponse(await service.aside(lambda: _explained(service, pasted)))

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in _STATIC:
            raise RefusedError(404, "there is no such file")
        text = files("ulara.web").joinpath("static", name).read_text("utf-8")
        shared = str(charts.stylesheet()) if name.endswith(".css") else ""
        return Response(shared + text, media_type=_STATIC[name])


def _explained(service: Service, pasted: _Pasted) -> str:
    request = pasted_request(pasted.text, service.decoder)
    fused = service.aggregator.process(
        replace(request, stream=pasted.stream, top=_MOST_EXPLAINED, explain=True), learn=False
    )
    rankers = list(fused.explanations[0]) if fused.explanations else []
    strangers = sorted(rankers - service.aggregator.weights(pasted.stream).keys())
    return _templates.get_template("explained.html").render(
        fused=fused, rankers=rankers, strangers=strangers, most=_MOST_EXPLAINED
    )
