"""The OpenAPI document. FastAPI knows the paths and parameters, and msgspec the bodies."""

from typing import Any

import msgspec
from fastapi import FastAPI

from ulara.web.exchange import JSON, MSGPACK, Failure

_REFERENCE = "#/components/schemas/{name}"


class Document:
    """Collects the types that routes take and give."""

    def __init__(self) -> None:
        self._schemas: dict[str, Any] = {}

    def route(
        self,
        gives: Any,
        takes: Any = None,
        *,
        also_gives: str | None = None,
        is_for_operators: bool = False,
    ) -> dict[str, Any]:
        """Arguments for a route's decorator."""
        given = self._content(gives, JSON.decode())
        if also_gives:
            given |= self._content(str if also_gives.startswith("text/") else gives, also_gives)
        refused = {"description": "Refused", "content": self._content(Failure, JSON.decode())}
        extra: dict[str, Any] = {"security": [{"token": []}]} if is_for_operators else {}
        if takes is not None:
            taken = self._content(takes, JSON.decode(), MSGPACK.decode())
            extra["requestBody"] = {"required": True, "content": taken}
        return {"responses": {200: {"content": given}, "4XX": refused}, "openapi_extra": extra}

    def of(self, app: FastAPI) -> dict[str, Any]:
        """The whole document."""
        token = {"type": "http", "scheme": "bearer", "description": "The value of ULARA_TOKEN."}
        components = {"schemas": self._schemas, "securitySchemes": {"token": token}}
        return app.openapi() | {"components": components, "security": [{}, {"token": []}]}

    def _content(self, kind: Any, *media_types: str) -> dict[str, Any]:
        (schema,), named = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        self._schemas |= named
        return {media: {"schema": schema} for media in media_types}
