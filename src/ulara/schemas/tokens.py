"""OAuth tokens for Kafka, from the function that the setting `kafka_token_provider` names."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ulara.schemas.errors import SettingsError, UnavailableError, without_text
from ulara.schemas.messages import LATEST_TIME


class Token(NamedTuple):
    """A bearer token, with its expiry in Unix seconds and any SASL extensions."""

    value: str
    expiry: float
    extensions: dict[str, str]

    def __repr__(self) -> str:
        return f"<Token that expires at {self.expiry}>"


_latest: dict[Callable[[], Any], tuple[Token, float]] = {}


def current_token(provider: Callable[[], Any]) -> Token:
    """Return a token from the provider.

    All of a process's connections share one for half its life.
    """
    now = time.time()
    token, renewal = _latest.get(provider, (None, 0.0))
    if token is None or now >= renewal:
        token = _fetch(provider)
        _latest[provider] = token, (now + token.expiry) / 2
    return token


def _fetch(provider: Callable[[], Any]) -> Token:
    try:
        answer = provider()
    except Exception as error:
        cause = without_text(error, __file__) or f"{type(error).__name__} in the call itself"
        raise UnavailableError(f"kafka_token_provider failed with {cause}") from None
    match answer:
        case (str(value), int(expiry) | float(expiry), *rest) if value and len(rest) <= 1:
            # Amazon MSK's signer gives its expiry in milliseconds.
            seconds = expiry / 1000 if expiry > LATEST_TIME else expiry
            if seconds <= time.time():
                raise UnavailableError(
                    "kafka_token_provider gave a token that has expired; "
                    "its expiry must be a Unix time, not a duration"
                )
            return Token(value, seconds, dict(*rest))
    raise SettingsError(
        "kafka_token_provider must return (token, expiry), or (token, expiry, extensions)"
    )
