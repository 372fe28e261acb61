"""Reading bodies and sending answers in plain ASGI, since the framework's objects are costly."""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from ulara.schemas.codec import encode_json
from ulara.schemas.decoder import JSON_CONTENT_TYPE
from ulara.schemas.errors import InvalidMessageError, StateError, UlaraError, UnavailableError
from ulara.schemas.topics import MSGPACK_CONTENT_TYPE
from ulara.web.rendering import rendered

JSON = JSON_CONTENT_TYPE.encode()
MSGPACK = MSGPACK_CONTENT_TYPE.encode()
_MEDIA = {
    JSON: JSON,
    MSGPACK: MSGPACK,
    b"application/x-msgpack": MSGPACK,
    b"application/vnd.msgpack": MSGPACK,
}
_TITLES = {
    401: "Sign in with the token",
    403: "This request is not allowed",
    404: "There is nothing at this address",
    405: "This address is not a page",
    503: "The server cannot answer just now",
}
_SMALL_BODY = 2**20
"""A body that a person writes may have this many bytes."""

Headers = Mapping[bytes, bytes]
Reply = tuple[bytes, bytes]
"""A reply is a body and its media type."""
_Body = TypeVar("_Body")


class RefusedError(UlaraError):
    """A request that is turned away with a status of its own."""

    def __init__(self, status: int, cause: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(cause)
        self.status, self.headers = status, headers


class Failure(msgspec.Struct):
    """Why a request failed: the cause and, for a fault in the body, the place."""

    error: str


def failure(error: UlaraError, scope: Scope) -> Response:
    """Answer an error that was raised on purpose. A browser's window gets a page."""
    if isinstance(error, RefusedError):
        status, headers = error.status, error.headers
    else:
        status, headers = 503 if isinstance(error, UnavailableError | StateError) else 422, None
    if not dict(scope["headers"]).get(b"accept", b"").startswith(b"text/html"):
        return as_json(Failure(str(error)), status, headers)
    root = "../" * (scope["path"].count("/") - 1) or "./"
    values = {
        "status": status,
        "title": _TITLES.get(status, "This request cannot be used"),
        "cause": str(error),
        "root": root,
    }
    return rendered("error", values, status, headers)


def as_json(value: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Make a response from anything that msgspec can encode."""
    return Response(encode_json(value), status, headers, JSON_CONTENT_TYPE)


def media_type(header: bytes) -> bytes | None:
    """Return `JSON` or `MSGPACK`, if a Content-Type or Accept header leads with either."""
    return _MEDIA.get(header) or _MEDIA.get(header.split(b",")[0].split(b";")[0].strip().lower())


async def read_body(headers: Headers, receive: Receive, limit: int) -> Reply:
    """Read the body and its media type. Reading stops at the limit, whatever was declared."""
    # A page of another site can post forms and plain text without asking, but not these types.
    if not (media := media_type(headers.get(b"content-type", b""))):
        raise RefusedError(415, "set Content-Type to application/json or application/msgpack")
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise RefusedError(415, "compressed bodies are not read; leave out Content-Encoding")
    declared, body = int(headers.get(b"content-length", 0)), bytearray()
    while declared <= limit:
        event = await receive()
        if event["type"] == "http.disconnect":
            raise RefusedError(400, "the connection closed in the middle of the body")
        chunk, has_more = event.get("body", b""), event.get("more_body")
        if len(body) + len(chunk) > limit:
            break
        if not has_more:
            return b"".join((body, chunk)) if body else chunk, media
        body += chunk
    raise RefusedError(413, f"the body is over the limit of {limit} bytes")


async def read_as(kind: type[_Body], request: Request) -> _Body:
    """Do as `read_typed` for a small body of one of the framework's requests."""
    return await read_typed(kind, dict(request.headers.raw), request.receive)


async def read_typed(
    kind: type[_Body], headers: Headers, receive: Receive, limit: int = _SMALL_BODY
) -> _Body:
    """Read a body, and check it against its type."""
    body, media = await read_body(headers, receive, limit)
    try:
        return (msgspec.json if media is JSON else msgspec.msgpack).decode(body, type=kind)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidMessageError(str(error)[:300]) from None


async def send_body(send: Send, body: bytes, media: bytes) -> None:
    """Send a whole answer with status 200."""
    headers = [(b"content-type", media), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
