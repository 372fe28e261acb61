"""The routes that fuse a request and that take feedback."""

from functools import partial

from fastapi import APIRouter, Request, Response
from msgspec import defstruct
from msgspec.structs import replace
from starlette.types import Receive

from ulara.aggregator.serving import Learn
from ulara.schemas.codec import encode_json
from ulara.schemas.decoder import Decoder, unknown_fields
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.feedback import NO_LABELS, FeedbackResult
from ulara.schemas.message_types import message_type
from ulara.schemas.messages import Fused, Message
from ulara.web.exchange import JSON, MSGPACK, Headers, Reply, as_json, media_type, read_body
from ulara.web.guard import Shortcuts
from ulara.web.heavy_work import HeavyWork
from ulara.web.service import Service


def add_fusing(router: APIRouter, service: Service) -> Shortcuts:
    """Add the routes. Return shortcuts for the usual calls, since the router is slow."""
    aggregator, route = service.aggregator, service.document.route
    settings = aggregator.settings
    limit, learns = settings.max_message_bytes, not aggregator.is_read_only
    heavy = HeavyWork(settings)

    def decoded(body: bytes, media: bytes) -> Message:
        return service.decoder.decode(body, json=media is JSON)

    def answered(message: Message, wanted: bytes, learn: bool) -> tuple[Message, bytes]:
        when: Learn = learn and not message.expected and "later"
        if wanted is JSON:
            return message, encode_json(aggregator.process(message, learn=when))
        return message, aggregator.process(message, learn=when, encoded=True)

    async def fused(learn: bool, headers: Headers, receive: Receive) -> Reply:
        body, media = await read_body(headers, receive, limit)
        wanted = media_type(headers.get(b"accept", media)) or media
        message = None if heavy.is_heavy_to_read(body) else decoded(body, media)
        if message and not heavy.is_heavy_to_explain(body, message):
            message, answer = answered(message, wanted, learn)
        else:
            # Only the body waits, since the bound on waiting requests counts its bytes.
            message = None
            message, answer = await heavy.run(
                lambda: answered(decoded(body, media), wanted, learn), len(body)
            )
        if learn and message.expected:
            # A join may yet refuse a part of a split request, and its sender must hear of that.
            await service.change(partial(aggregator.submit, message))
        return answer, wanted

    about = {"__doc__": "A request. One without `request_id` gets one, which the answer holds."}
    request = defstruct("Request", [], bases=(message_type(settings, str),), namespace=about)

    @router.post("/fuse", **route(Fused, request, also_gives=MSGPACK.decode()))
    async def fuse(request: Request, learn: bool = learns) -> Response:
        """Fuse a request's lists with the latest weights, and then learn from them."""
        body, media = await fused(learn, dict(request.headers.raw), request.receive)
        return Response(body, media_type=media.decode())

    decode_named = Decoder(settings).decode

    @router.post("/feedback", **route(FeedbackResult, message_type(settings)))
    async def feedback(request: Request) -> Response:
        """Give `judgments`, `scores`, or `clicks` and `actions`, under a request's id."""
        body, media = await read_body(dict(request.headers.raw), request.receive, limit)
        message = decode_named(body, json=media is JSON)
        if not message.is_feedback:
            raise InvalidMessageError(NO_LABELS)
        result = await service.change(partial(aggregator.submit_feedback, message))
        return as_json(replace(result, ignored_fields=unknown_fields(body, json=media is JSON)))

    return {
        ("POST", "/v1/fuse", b""): partial(fused, learns),
        ("POST", "/v1/fuse", b"learn=false"): partial(fused, False),
    }
