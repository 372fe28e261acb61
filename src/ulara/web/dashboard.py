"""The routes of the pages. Each page is made whole on the server."""

import time
from collections.abc import Callable
from importlib.resources import files
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from msgspec import Struct
from msgspec.structs import asdict

from ulara import charts
from ulara.schemas.messages import DEFAULT_STREAM, Name
from ulara.web import pages
from ulara.web.examples import EXAMPLE_STREAM
from ulara.web.exchange import RefusedError, read_as
from ulara.web.rendering import rendered
from ulara.web.service import AnyStream, Service, Stream

_STATIC = {
    "dashboard.css": "text/css",
    "dashboard.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


class _Pasted(Struct):
    stream: Name
    text: str
    query: str = ""


def _first_shown(streams: list[str]) -> str:
    """The API page's examples must not take the place of a user's own stream."""
    own = [name for name in streams if name != EXAMPLE_STREAM]
    return DEFAULT_STREAM if DEFAULT_STREAM in own or not own else own[0]


def add_dashboard(
    router: APIRouter, service: Service, notice: str, document: Callable[[], dict[str, Any]]
) -> None:
    """Add the routes. `notice` stands at the top of every page."""
    aggregator = service.aggregator

    async def page(
        template: str, stream: str | None, values: Callable[[str, float], dict[str, Any]]
    ) -> Response:
        def render() -> Response:
            streams, now = aggregator.streams(), time.time()
            shown = stream or _first_shown(streams)
            frame = {
                "page": template,
                "stream": shown,
                "streams": sorted({shown, *streams}),
                "now": now,
                "notice": notice,
                "saving_error": aggregator.saving_error,
                "takes_link": not service.access.has_token,
            }
            return rendered(template, frame | values(shown, now))

        return await service.aside(render)

    @router.get("/")
    async def overview(stream: AnyStream = None, span: str | None = None) -> Response:
        return await page(
            "overview", stream, lambda shown, now: pages.overview(aggregator, shown, span, now)
        )

    @router.get("/ranker")
    async def ranker(name: Stream, stream: AnyStream = None, span: str | None = None) -> Response:
        return await page(
            "ranker", stream, lambda shown, now: pages.ranker(aggregator, shown, name, span, now)
        )

    @router.get("/alike")
    async def alike(stream: AnyStream = None) -> Response:
        return await page("alike", stream, lambda shown, _: pages.alike(aggregator, shown))

    @router.get("/labels")
    async def labels(
        stream: AnyStream = None, number: Annotated[int, Query(alias="page", ge=1)] = 1
    ) -> Response:
        return await page(
            "labels", stream, lambda shown, _: pages.labels(aggregator, shown, number)
        )

    @router.get("/docs")
    async def docs(request: Request, stream: AnyStream = None) -> Response:
        origin, has_token = str(request.base_url).rstrip("/"), service.access.has_token
        return await page("docs", stream, lambda *_: pages.api(document(), origin, has_token))

    @router.post("/explain")
    async def explain(request: Request) -> Response:
        pasted = await read_as(_Pasted, request)
        return await service.aside(
            lambda: rendered("explained", pages.explained(service, **asdict(pasted)))
        )

    @router.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in _STATIC:
            raise RefusedError(404, "there is no such file")
        text = files("ulara.web").joinpath("static", name).read_text("utf-8")
        shared = str(charts.stylesheet()) if name.endswith(".css") else ""
        return Response(shared + text, media_type=_STATIC[name])
