"""The application, which puts all the routes together behind the guard."""

from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from ulara.schemas.errors import UlaraError
from ulara.telemetry.alerts import AlertLog
from ulara.web.client_routes import client_routes
from ulara.web.dashboard import add_dashboard
from ulara.web.exchange import RefusedError, as_json, failure
from ulara.web.experiment_routes import add_experiments
from ulara.web.fuse_routes import add_fusing
from ulara.web.guard import Guard
from ulara.web.operator_routes import add_controls
from ulara.web.probes import add_probes
from ulara.web.report_routes import add_reading
from ulara.web.service import Service, only_known_parameters
from ulara.web.ubi_routes import add_ubi

_ABOUT = (
    "Fuses rankers' lists, learns how far to trust each ranker, and reports those that break. "
    'A refusal has a 4xx status and the body `{"error": cause}`. Operator actions need the header '
    "`Authorization: Bearer <token>`, as does all but the health checks when the server has a "
    "token."
)


def create_app(service: Service, alerts: AlertLog | None = None, notice: str = "") -> ASGIApp:
    """Build the whole server, less its socket."""
    app = FastAPI(
        title="ulara",
        version=version("ulara"),
        description=_ABOUT,
        openapi_url=None,  # FastAPI's own pages load their scripts from another host.
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name.replace("-", "_"),
        exception_handlers=dict.fromkeys(
            (UlaraError, RequestValidationError, HTTPException), _refusal
        ),
    )
    api = APIRouter(prefix="/v1", dependencies=[Depends(only_known_parameters)])
    pages = APIRouter(include_in_schema=False)
    shortcuts = {**add_fusing(api, service), **client_routes(service)}
    add_ubi(api, service)
    add_reading(api, service)
    add_controls(api, service)
    add_experiments(api, service)
    add_dashboard(pages, service, notice, lambda: service.document.of(app))

    @pages.get("/openapi.json")
    async def openapi() -> Response:
        return as_json(service.document.of(app))

    app.include_router(api)
    add_probes(app.router, service, alerts)
    app.include_router(pages)
    return Guard(app, service.access, shortcuts)


async def _refusal(
    request: Request, error: UlaraError | RequestValidationError | HTTPException
) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        error = RefusedError(422, f"parameter `{first['loc'][-1]}` {_fault(first)}")
    elif isinstance(error, HTTPException):
        path = f"`{request.scope['path'][:200]}`"
        is_known = error.status_code == HTTPStatus.METHOD_NOT_ALLOWED
        fault = f"{path} does not take {request.method}" if is_known else f"there is no path {path}"
        cause = f"{fault}; `/docs` lists the API"
        error = RefusedError(error.status_code, cause, error.headers)
    return failure(error, request.scope)


def _fault(error: Mapping[str, Any]) -> str:
    """Pydantic's texts begin "Input should" or "String should", and may end in a parser's words."""
    if error["type"] == "missing":
        return "is missing"
    wanted = error["msg"].partition(" should ")[2].partition(", unable to ")[0]
    return f"must {wanted or 'have another value'}"
