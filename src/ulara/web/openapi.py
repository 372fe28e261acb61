"""The OpenAPI document. FastAPI knows the paths and parameters, and msgspec knows the bodies."""

from copy import deepcopy
from typing import Any

import msgspec
from fastapi import FastAPI

from ulara.web.examples import BODIES, VALUES
from ulara.web.exchange import JSON, MSGPACK, Failure
from ulara.web.meanings import MEANINGS, STATUSES

_REFERENCE = "#/components/schemas/{name}"
_LABELS = ("judgments", "shown", "clicks", "actions", "places", "scores", "second_look")
_FEEDBACK = {
    "Judgments": ("People's grades of a request's items.", "judgments", "second_look"),
    "Clicks": (
        "What a visitor saw of a request's results, and clicked.",
        "clicks",
        "shown",
        "visitor",
    ),
    "Actions": (
        "What a visitor did with a request's results.",
        "actions",
        "shown",
        "places",
        "visitor",
    ),
    "Scores": ("A reranker's scores of a request's items.", "scores"),
}
"""Each kind of feedback has its description, the field that it needs, and any optional ones."""

Schema = dict[str, Any]


class Document:
    """Collects the types that routes take and give."""

    def __init__(self) -> None:
        self._schemas: dict[str, Schema] = {}

    def route(
        self,
        gives: Any,
        takes: Any = None,
        *,
        also_takes: bytes = MSGPACK,
        also_gives: str | None = None,
        is_for_operators: bool = False,
    ) -> dict[str, Any]:
        """Return the arguments for a route's decorator."""
        given = self._content(gives, JSON.decode())
        if also_gives:
            given |= self._content(str if also_gives.startswith("text/") else gives, also_gives)
        causes = " ".join(f"{status}: {cause}" for status, cause in STATUSES.items())
        refused = {"description": causes, "content": self._content(Failure, JSON.decode())}
        extra: dict[str, Any] = {"security": [{"token": []}]} if is_for_operators else {}
        if takes is not None:
            taken = self._content(takes, JSON.decode(), also_takes.decode())
            extra["requestBody"] = {"required": True, "content": taken}
        responses = {200: {"content": given}, "4XX": refused, 503: refused}
        return {"responses": responses, "openapi_extra": extra}

    def of(self, app: FastAPI) -> dict[str, Any]:
        """Return the whole document, with meanings and examples."""
        document, schemas = deepcopy(app.openapi()), deepcopy(self._schemas)
        _require_what_the_server_needs(schemas)
        for name, schema in schemas.items():
            for field, own in schema.get("properties", {}).items():
                if meaning := MEANINGS.get(f"{name}.{field}") or MEANINGS.get(field):
                    own["description"] = meaning
                if field in VALUES:
                    own["examples"] = [VALUES[field]]
        for path, methods in document["paths"].items():
            for call in methods.values():
                for parameter in call.get("parameters", ()):
                    parameter["description"] = MEANINGS.get(f"?{parameter['name']}", "")
                if bodies := BODIES.get(path):
                    examples = {str(at): {"value": body} for at, body in enumerate(bodies, 1)}
                    call["requestBody"]["content"][JSON.decode()]["examples"] = examples
        token = {"type": "http", "scheme": "bearer", "description": "The value of ULARA_TOKEN."}
        components = {"schemas": schemas, "securitySchemes": {"token": token}}
        return document | {"components": components, "security": [{}, {"token": []}]}

    def _content(self, kind: Any, *media_types: str) -> dict[str, Any]:
        (schema,), named = msgspec.json.schema_components([kind], ref_template=_REFERENCE)
        self._schemas |= named
        return {media: {"schema": schema} for media in media_types}


def _require_what_the_server_needs(schemas: dict[str, Schema]) -> None:
    """One type decodes all messages, so by itself it would require too few of their fields."""
    request, message = schemas["Request"], schemas["Message"]
    for field in _LABELS:
        del request["properties"][field]
    _require(request, "rankings")
    _require(schemas["Ranking"], "items")
    del schemas["Ranking"]["properties"]["items"]["minItems"]
    shared = ("request_id", "stream", "time", "query", "context", "rankings")
    for name, (description, *own) in _FEEDBACK.items():
        properties = {field: deepcopy(message["properties"][field]) for field in (*shared, *own)}
        schemas[name] = message | {
            "title": name,
            "description": description,
            "properties": properties,
        }
        _require(schemas[name], own[0])
    kinds = [{"$ref": _REFERENCE.format(name=name)} for name in _FEEDBACK]
    schemas["Message"] = {"description": "Feedback of one of four kinds.", "anyOf": kinds}


def _require(schema: Schema, field: str) -> None:
    """Make a list or a map required, and neither null nor empty."""
    own = next(each for each in schema["properties"][field]["anyOf"] if each["type"] != "null")
    least = "minItems" if own["type"] == "array" else "minProperties"
    schema["properties"][field] = own | {least: 1}
    schema["required"] = [*schema["required"], field]
