"""Operator actions. Each answers with the stream's control as it then is."""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct
from msgspec.structs import asdict

from ulara.schemas.controls import Control, Share
from ulara.schemas.messages import DEFAULT_STREAM, Name, Time
from ulara.telemetry.access import Access
from ulara.web.exchange import RefusedError, as_json, read_as
from ulara.web.service import Service, Stream

log = logging.getLogger(__name__)


class OnStream(Struct, kw_only=True, forbid_unknown_fields=True):
    """An action on a whole stream."""

    stream: Name = DEFAULT_STREAM


class OnRanker(OnStream):
    """An action on one ranker."""

    ranker: Name


class ShareOfRanker(OnRanker):
    """A share of the stream's total weight, from 0 to 1."""

    share: Share


class PastTime(OnStream):
    """Unix seconds, or an RFC 3339 time with its offset."""

    to_time: Time | Annotated[datetime, Meta(tz=True)]


class MethodChoice(OnStream):
    """A method such as `rrf:k=20`, or null for the one in the settings."""

    method: Name | None


def add_controls(router: APIRouter, service: Service) -> None:
    """Add the routes."""
    aggregator, route = service.aggregator, service.document.route

    @router.get("/controls", **route(Control))
    async def controls(stream: Stream = DEFAULT_STREAM) -> Response:
        """The overrides that are in force."""
        return as_json(aggregator.control(stream))

    def add(name: str, action: Callable[..., Control], takes: type[OnStream]) -> None:
        about = route(Control, takes, is_for_operators=True)

        @router.post(f"/controls/{name}", name=name, description=action.__doc__, **about)
        async def act(request: Request) -> Response:
            _check_operator(service.access, request)
            arguments = asdict(await read_as(takes, request))
            control = await service.change(lambda: action(**arguments))
            log.info("an operator's %s: %r", name, arguments)
            return as_json(control)

    add("pin", aggregator.pin, ShareOfRanker)
    add("floor", aggregator.floor, ShareOfRanker)
    add("cap", aggregator.cap, ShareOfRanker)
    add("mute", aggregator.mute, OnRanker)
    add("release", aggregator.release, OnRanker)
    add("retire", aggregator.retire, OnRanker)
    add("freeze", aggregator.freeze, OnStream)
    add("unfreeze", aggregator.unfreeze, OnStream)
    add("roll-back", aggregator.roll_back, PastTime)
    add("method", aggregator.set_method, MethodChoice)


def _check_operator(access: Access, request: Request) -> None:
    if not access.has_token:
        raise RefusedError(403, "operator actions are off; start the server with ULARA_TOKEN set")
    if not access.is_operator(request.headers.get("authorization", "").encode()):
        cause = "operator actions need the header Authorization: Bearer <token>"
        raise RefusedError(401, cause, {"WWW-Authenticate": "Bearer"})
