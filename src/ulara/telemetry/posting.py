"""Posting JSON to a URL that a user has set. The URL may hold a secret, so no error shows it."""

import base64
import socket
import ssl
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import SecretStr

from ulara.schemas.decoder import JSON_CONTENT_TYPE
from ulara.schemas.errors import UnavailableError

_REFUSAL_BYTES = 2048
_ADVICE = {
    **dict.fromkeys(range(300, 400), "a redirect, which is not followed; give the final URL"),
    401: "check the token",
    403: "check the token, and what it may do",
    404: "check the URL's path",
}
_FAILURES = (
    (ConnectionRefusedError, "the connection was refused; is the service running at that port?"),
    (socket.gaierror, "the host's name is unknown; check the URL"),
    (ssl.SSLCertVerificationError, "the service's certificate is not trusted"),
    (ConnectionError, "the service closed the connection"),
)


class PostError(UnavailableError):
    """A post failed.

    Attributes:
        status: The answer's status, or None if no answer came.
        retry_after: How many seconds the service has asked us to wait, if it has.
        body: The start of the refusal. It may quote what was posted, so no message shows it.
    """

    def __init__(
        self,
        cause: str,
        status: int | None = None,
        retry_after: float | None = None,
        body: bytes = b"",
    ) -> None:
        super().__init__(cause)
        self.status, self.retry_after, self.body = status, retry_after, body


class _NoRedirects(HTTPRedirectHandler):
    """urllib would follow with a GET that has no body, and call that a success."""

    def redirect_request(self, *_: Any) -> None:
        return None


def post(
    url: SecretStr, body: bytes, timeout: float, token: SecretStr | None = None, most_bytes: int = 0
) -> bytes:
    """Post the JSON, and return the first so many bytes of the answer."""
    parts = urlsplit(url.get_secret_value())
    login, _, host = parts.netloc.rpartition("@")
    headers = {"Content-Type": JSON_CONTENT_TYPE, "User-Agent": "ulara"}
    if token:
        headers["Authorization"] = f"Bearer {token.get_secret_value()}"
    elif login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote(login).encode()).decode()}"
    request = Request(parts._replace(netloc=host).geturl(), body, headers)
    try:
        with build_opener(_NoRedirects).open(request, timeout=timeout) as response:
            return bytes(response.read(most_bytes))
    except HTTPError as error:
        refusal = b""
        with error, suppress(OSError, HTTPException):
            refusal = error.read(_REFUSAL_BYTES)
        wait = _seconds(error.headers.get("Retry-After", ""))
        raise PostError(_refusal(error.code), error.code, wait, refusal) from None
    except (OSError, HTTPException, ValueError) as error:
        raise PostError(_failure(getattr(error, "reason", error), timeout)) from None


def _refusal(status: int) -> str:
    return f"status {status} ({_ADVICE[status]})" if status in _ADVICE else f"status {status}"


def _failure(error: object, timeout: float) -> str:
    """The error's own text may quote the URL, so only its kind is told."""
    if isinstance(error, TimeoutError):
        return f"no answer came within {timeout:g} s"
    found = (words for kind, words in _FAILURES if isinstance(error, kind))
    return next(found, "the connection failed; check the URL, and whether it needs https")


def _seconds(retry_after: str) -> float | None:
    """The header holds either a number of seconds or a date."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(retry_after)
        return max(0.0, mktime_tz(date) - time.time() if date else float(retry_after))
    return None
