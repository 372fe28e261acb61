"""The routes for operator actions. Each answers with the stream's control as it then is."""

import logging
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from msgspec import Meta, Struct
from msgspec.structs import asdict

from ulara.aggregator.operator import frozen_warning, unknown_ranker_warning
from ulara.schemas.controls import Control, Share
from ulara.schemas.erased import Erased
from ulara.schemas.messages import DEFAULT_STREAM, Name, Time
from ulara.web.exchange import as_json, read_as
from ulara.web.service import Service, Stream

log = logging.getLogger(__name__)


class OnStream(Struct, kw_only=True, forbid_unknown_fields=True):
    """An action on a whole stream."""

    stream: Name = DEFAULT_STREAM


class OnRanker(OnStream):
    """An action on one ranker."""

    ranker: Name


class OnLists(OnRanker):
    """An action on one ranker, or only on one of its versions or one segment of the requests."""

    version: str | int | None = None
    segment: str | dict[str, Any] | None = None


class ShareOfRanker(OnRanker):
    """A share of the stream's total weight, from 0 to 1."""

    share: Share


class PastTime(OnStream):
    """Unix seconds, or an RFC 3339 time with its offset."""

    to_time: Time | Annotated[datetime, Meta(tz=True)]


class MethodChoice(OnStream):
    """A method such as `rrf:k=20`, or null for the one in the settings."""

    method: Name | None


class Amended(Control, frozen=True):
    """A stream's overrides after an action."""

    warning: str | None = None


class Forgetting(Struct, forbid_unknown_fields=True):
    """A query, values of a context, a visitor, or several. With no `stream`, all are meant."""

    query: str | None = None
    context: dict[str, Any] | None = None
    visitor: str | int | None = None
    stream: Name | None = None


def log_action(name: str, arguments: dict[str, Any]) -> None:
    """Log what an operator did, but not the text that was to be forgotten."""
    personal = ("query", "context", "visitor")
    shown = {key: value for key, value in arguments.items() if key not in personal}
    log.info("an operator's %s: %r", name, shown)


def add_action(
    router: APIRouter,
    service: Service,
    path: str,
    action: Callable[..., Any],
    takes: type[Struct],
    gives: type[Struct],
) -> None:
    """Add a route that only an operator may use. The action's summary line describes it."""
    name, summary = path.rpartition("/")[2], (action.__doc__ or "").partition("\n")[0]
    about = service.document.route(gives, takes, is_for_operators=True)

    @router.post(path, name=name, description=summary, **about)
    async def act(request: Request) -> Response:
        service.check_operator(dict(request.headers.raw))
        arguments = asdict(await read_as(takes, request))
        answer = await service.change(lambda: action(**arguments))
        log_action(path.removeprefix("/controls")[1:], arguments)
        return as_json(answer)


def add_controls(router: APIRouter, service: Service) -> None:
    """Add the routes."""
    aggregator = service.aggregator

    @router.get("/controls", **service.document.route(Control))
    async def controls(stream: Stream = DEFAULT_STREAM) -> Response:
        """Give the overrides that are in force."""
        return as_json(await service.read(stream, lambda: aggregator.control(stream)))

    def add(name: str, action: Callable[..., Control], takes: type[OnStream]) -> None:
        @wraps(action)
        def amended(**arguments: Any) -> Amended:
            control = action(**arguments)
            stream = arguments["stream"]
            warning = unknown_ranker_warning(aggregator, stream, arguments.get("ranker"))
            if name == "roll-back":
                warning = frozen_warning(aggregator, stream)
            return Amended(**asdict(control), warning=warning)

        add_action(router, service, f"/controls/{name}", amended, takes, Amended)

    add_action(router, service, "/forget", aggregator.forget, Forgetting, Erased)
    add("pin", aggregator.pin, ShareOfRanker)
    add("floor", aggregator.floor, ShareOfRanker)
    add("cap", aggregator.cap, ShareOfRanker)
    add("mute", aggregator.mute, OnLists)
    add("release", aggregator.release, OnLists)
    add("retire", aggregator.retire, OnRanker)
    add("freeze", aggregator.freeze, OnStream)
    add("roll-back", aggregator.roll_back, PastTime)
    add("unfreeze", aggregator.unfreeze, OnStream)
    add("method", aggregator.set_method, MethodChoice)
