"""Settings of what a process shows to the outside: its token, metrics, logs and webhook."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, SecretStr, model_validator

from ulara.schemas.servers import ServerSettings

LOOPBACK = "127.0.0.1"
WebhookForm = Literal["json", "slack", "pagerduty", "alertmanager"]
_VISIBLE_ASCII = re.compile(r"[!-~]+")


def _token(secret: SecretStr) -> SecretStr:
    if not _VISIBLE_ASCII.fullmatch(secret.get_secret_value()):
        raise ValueError("expected visible ASCII with no spaces, which a header can carry")
    return secret


Token = Annotated[SecretStr, AfterValidator(_token)]


def http_url(secret: SecretStr) -> SecretStr:
    """Check a web address, which may hold a secret."""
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

    token: Token | None = Field(
        None,
        description="The bearer token of `ulara serve` and of the workers' metrics. Once it is "
        "set, all but the health checks need it.",
    )
    webhook: Annotated[SecretStr, AfterValidator(http_url)] | None = Field(
        None, description="A URL to which each alert is posted."
    )
    webhook_format: WebhookForm | None = Field(
        None, description="The form of the webhook's body; known from its URL if unset."
    )
    webhook_key: SecretStr | None = Field(None, description="PagerDuty's integration key.")
    metrics_port: int | None = Field(
        None,
        ge=1,
        le=65535,
        description="The port on which a worker answers `/metrics`, `/healthz` and `/readyz`.",
    )
    metrics_host: str = Field(
        LOOPBACK, description="The address of that port. Any but loopback needs `token`."
    )
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="The lowest level that is logged."
    )

    @property
    def webhook_form(self) -> WebhookForm:
        """`webhook_format`, or else the form that the webhook's URL calls for."""
        if self.webhook_format:
            return self.webhook_format
        url = urlsplit(self.webhook.get_secret_value() if self.webhook else "")
        if url.hostname in ("hooks.slack.com", "hooks.slack-gov.com"):
            return "slack"
        if url.path.rstrip("/") == "/v2/enqueue":
            return "pagerduty"
        return "alertmanager" if url.path.rstrip("/").endswith("/api/v2/alerts") else "json"

    @model_validator(mode="after")
    def _pagerduty_has_its_key(self) -> Self:
        if self.webhook and self.webhook_form == "pagerduty" and not self.webhook_key:
            raise ValueError("PagerDuty needs its integration key: set ULARA_WEBHOOK_KEY")
        return self
