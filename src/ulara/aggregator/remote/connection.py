"""HTTP to one `ulara serve`."""

from typing import TypeVar

import msgspec
import urllib3

from ulara.schemas.errors import SettingsError, UnavailableError
from ulara.schemas.topics import MSGPACK_CONTENT_TYPE

_TIMEOUT = urllib3.Timeout(connect=2, read=30)
_KEPT_CONNECTIONS = 4

_Answer = TypeVar("_Answer")


class ServerFailedError(UnavailableError):
    """The server raised an error of its own, which may or may not come again for this body."""


class _Failure(msgspec.Struct):
    error: str


_ERRORS = {413: SettingsError, 422: SettingsError, 500: ServerFailedError}


class Connection:
    """A connection that any thread may use. A forked child needs a new one."""

    def __init__(self, url: str, token: str | None) -> None:
        self.url = url.rstrip("/")
        headers = {"Content-Type": MSGPACK_CONTENT_TYPE, "User-Agent": "ulara"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(headers=headers, maxsize=_KEPT_CONNECTIONS)

    def ask(
        self, path: str, body: bytes, kind: type[_Answer], seconds: float | None = None
    ) -> _Answer:
        """Post a body and return the answer, waiting at most `seconds` if that is given.

        Raises:
            SettingsError: The server will never take this body.
            UnavailableError: It may take it later, perhaps once an operator has mended something.
        """
        try:
            response = self._pool.request(
                "POST", self.url + path, body=body, timeout=seconds or _TIMEOUT, retries=False
            )
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__ or error
            raise UnavailableError(f"no answer from the server at {self.url}: {cause}") from None
        if response.status != 200:
            refused = _ERRORS.get(response.status, UnavailableError)
            raise refused(f"the server at {self.url} {_refusal(response.status, response.data)}")
        try:
            return msgspec.msgpack.decode(response.data, type=kind)
        except msgspec.DecodeError as error:
            raise UnavailableError(
                f"{self.url} does not answer as this release of `ulara serve` would: {error}"
            ) from None


def _refusal(status: int, body: bytes) -> str:
    if status == 401:
        return "wants its token: give the same one as `token`, or in ULARA_TOKEN"
    if status == 404:
        return "is not `ulara serve`, or is older than this client"
    try:
        return f"refused: {msgspec.json.decode(body, type=_Failure).error}"
    except msgspec.DecodeError:
        return f"answered with status {status}"
