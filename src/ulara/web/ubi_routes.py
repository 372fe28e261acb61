"""The route that takes User Behavior Insights queries and events."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import DEFAULT_STREAM, Message
from ulara.schemas.ubi import UbiReader, UbiResult, json_values, records_in
from ulara.web.exchange import JSON, RefusedError, as_json, read_body
from ulara.web.service import Service, Stream

_JSON_LINES = b"application/x-ndjson"


def add_ubi(router: APIRouter, service: Service) -> None:
    """Add the route."""
    aggregator = service.aggregator
    reader = UbiReader(aggregator.settings)

    def take(body: bytes, stream: str) -> UbiResult:
        result, messages = UbiResult(), dict[int, Message]()
        records = (each for value in json_values(body) for each in records_in(value))
        for position, record in enumerate(records):
            try:
                if message := reader.feedback(record, stream):
                    messages[position] = message
                result.skipped += not message
            except InvalidMessageError as error:
                result.refused[position] = str(error)
        if result.refused and not (messages or result.skipped):
            raise InvalidMessageError(next(iter(result.refused.values())))
        positions = list(messages)
        for index, cause in aggregator.submit_many(list(messages.values())).items():
            result.refused[positions[index]] = cause
            del messages[positions[index]]
        result.events = sum(bool(each.actions) for each in messages.values())
        result.queries = len(messages) - result.events
        return result

    about = service.document.route(UbiResult, list[dict[str, Any]], also_takes=_JSON_LINES)

    @router.post("/ubi", **about)
    async def ubi(request: Request, stream: Stream = DEFAULT_STREAM) -> Response:
        """Give User Behavior Insights queries and events: one, an array, or one on each line."""
        headers = dict(request.headers.raw)
        if headers.get(b"content-type", b"").startswith(_JSON_LINES):
            headers[b"content-type"] = JSON
        limit = aggregator.settings.max_message_bytes
        body, media = await read_body(headers, request.receive, limit)
        if media is not JSON:
            raise RefusedError(415, "UBI is JSON, so set Content-Type to application/json")
        return as_json(await service.change(partial(take, body, stream)))
