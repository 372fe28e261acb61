"""Who may talk to a listening process."""

import base64
import hmac
import ipaddress
import re
import socket
from collections.abc import Mapping

from pydantic import SecretStr

from ulara.schemas.errors import SettingsError

_LOCAL_HOST = re.compile(rb"(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?", re.IGNORECASE)
_FROM_PROXIES = frozenset(
    b"forwarded via x-forwarded-for x-forwarded-host x-forwarded-proto x-forwarded-port "
    b"x-forwarded-server x-real-ip x-client-ip true-client-ip cf-connecting-ip".split()
)


class Access:
    """A token that is set is always required. Without one, only direct local requests enter."""

    def __init__(self, host: str, token: SecretStr | None) -> None:
        """Refuses an address that other machines can reach, unless there is a token."""
        self._host = host
        self._token = token.get_secret_value().encode() if token else b""
        self.has_token = bool(self._token)
        if not (_is_loopback(host) or self.has_token):
            raise SettingsError(
                f"other machines can reach {host!r}, so it needs a token: "
                "set ULARA_TOKEN to a long random secret"
            )

    def listen(self, port: int) -> socket.socket:
        """Return a listening socket, or an error that names the address."""
        family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
        try:
            return socket.create_server((self._host, port), family=family, backlog=2048)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise SettingsError(f"cannot listen on {self._host} port {port}: {cause}") from None

    def refusal(self, headers: Mapping[bytes, bytes], http_version: str) -> tuple[int, str] | None:
        """Return a status and a cause if a request with these lower-case headers may not enter."""
        if self.has_token:
            given = headers.get(b"authorization", b"")
            if self.is_operator(given) or self._matches(_basic_password(given)):
                return None
            return 401, (
                "send the header Authorization: Bearer <token>; "
                "in a browser, give any user name, and the token as the password"
            )
        # A site that points its own name at 127.0.0.1 still sends that name as the host.
        if not _LOCAL_HOST.fullmatch(headers.get(b"host", b"")):
            return 403, "with no ULARA_TOKEN set, the Host must be localhost"
        if not _FROM_PROXIES.isdisjoint(headers):
            return 403, "this request came through a proxy, so the server needs ULARA_TOKEN set"
        # By default nginx adds no header, but few other clients use HTTP/1.0 and then close.
        if http_version == "1.0" and headers.get(b"connection") == b"close":
            return 403, (
                "this request seems to come through nginx, so the server needs ULARA_TOKEN set"
            )
        return None

    def is_operator(self, authorization: bytes) -> bool:
        """Whether the token came as `Bearer`. Any site can make a browser resend `Basic`."""
        scheme, _, token = authorization.partition(b" ")
        return scheme.lower() == b"bearer" and self._matches(token.strip())

    def _matches(self, token: bytes) -> bool:
        return self.has_token and hmac.compare_digest(token, self._token)


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _basic_password(authorization: bytes) -> bytes:
    scheme, _, encoded = authorization.partition(b" ")
    try:
        return base64.b64decode(encoded).partition(b":")[2] if scheme.lower() == b"basic" else b""
    except ValueError:
        return b""
