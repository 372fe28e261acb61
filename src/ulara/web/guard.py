"""The first check of every request, which asks who sent it and from where."""

from collections.abc import Awaitable, Callable, Mapping

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ulara.schemas.errors import UlaraError
from ulara.telemetry.access import Access
from ulara.web.exchange import Headers, RefusedError, Reply, failure, send_body

Shortcuts = Mapping[tuple[str, str, bytes], Callable[[Headers, Receive], Awaitable[Reply]]]
"""These handlers, by method, path and query string, are called without the router."""

OPEN_TO_ALL = ("/healthz", "/readyz")
_PAGES = ("/", "/ranker", "/labels", "/alike", "/docs")
_SIGN_IN = {"WWW-Authenticate": 'Basic realm="ulara: the token is the password"'}
_BROWSER_RULES = [
    (
        b"content-security-policy",
        b"default-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (b"x-frame-options", b"DENY"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Guard:
    """Wraps the framework, turns away what may not enter, and tells browsers our rules."""

    def __init__(self, app: ASGIApp, access: Access, shortcuts: Shortcuts) -> None:
        self._app, self._access, self._shortcuts = app, access, shortcuts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, headers = scope["path"], dict(scope["headers"])
        try:
            if path not in OPEN_TO_ALL:
                self._check(scope, headers)
            if shortcut := self._shortcuts.get((scope["method"], path, scope["query_string"])):
                await send_body(send, *await shortcut(headers, receive))
            else:
                await self._app(scope, receive, _with_browser_rules(send))
        except UlaraError as error:
            await failure(error, scope)(scope, receive, _with_browser_rules(send))

    def _check(self, scope: Scope, headers: Headers) -> None:
        if _is_from_another_site(headers) and not _is_a_followed_link(scope, headers):
            raise RefusedError(403, "pages of other sites may not use this server")
        if refusal := self._access.refusal(headers, scope["http_version"]):
            raise RefusedError(*refusal, _SIGN_IN if refusal[0] == 401 else None)


def _is_from_another_site(headers: Headers) -> bool:
    """Browsers send Sec-Fetch-Site only to HTTPS and loopback. Elsewhere Origin has to do."""
    if site := headers.get(b"sec-fetch-site"):
        return site not in (b"same-origin", b"none")
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


def _is_a_followed_link(scope: Scope, headers: Headers) -> bool:
    """Another site may link to a page, since it cannot read what then opens."""
    is_opened = headers.get(b"sec-fetch-dest") == b"document"
    return is_opened and scope["method"] == "GET" and scope["path"] in _PAGES


def _with_browser_rules(send: Send) -> Send:
    def sending(event: Message) -> Awaitable[None]:
        if event["type"] == "http.response.start":
            event["headers"] = [*event["headers"], *_BROWSER_RULES]
        return send(event)

    return sending
