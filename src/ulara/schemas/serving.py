"""Settings of what a process shows to the outside: its token, metrics, logs and webhook."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, SecretStr

from ulara.schemas.servers import ServerSettings

LOOPBACK = "127.0.0.1"
_VISIBLE_ASCII = re.compile(r"[!-~]+")


def _token(secret: SecretStr) -> SecretStr:
    if not _VISIBLE_ASCII.fullmatch(secret.get_secret_value()):
        raise ValueError("expected visible ASCII with no spaces, which a header can carry")
    return secret


def _webhook(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value()
    try:
        url = urlsplit(text)
        usable = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        usable = False
    if not (usable and _VISIBLE_ASCII.fullmatch(text)):
        raise ValueError("expected an http:// or https:// URL, percent-encoded")
    return secret


class ServingSettings(BaseModel):
    """Nothing listens beyond loopback, and nothing is sent out, unless it is set here."""

    model_config = ServerSettings.model_config

    token: Annotated[SecretStr, AfterValidator(_token)] | None = Field(
        None, description="Needed for operator actions, and for all access from other machines."
    )
    webhook: Annotated[SecretStr, AfterValidator(_webhook)] | None = Field(
        None, description="A URL to which each alert is posted as JSON."
    )
    metrics_port: int | None = Field(
        None, ge=1, le=65535, description="Where a worker answers /metrics, /healthz and /readyz."
    )
    metrics_host: str = Field(LOOPBACK, description="Another address needs the token.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The least grave records that are logged."
    )
