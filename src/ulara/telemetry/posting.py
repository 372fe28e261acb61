"""Posting JSON to a URL that a user has set. The URL may hold a secret, so no error shows it."""

import base64
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import SecretStr

from ulara.schemas.codec import JSON_CONTENT_TYPE
from ulara.schemas.errors import UnavailableError


class PostError(UnavailableError):
    """A post failed. `status` is None if no answer came."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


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
        error.close()
        raise PostError(f"status {error.code}", error.code) from None
    except (OSError, HTTPException, ValueError) as error:
        raise PostError(type(getattr(error, "reason", error)).__name__) from None
