"""Where Kafka and Redis are, and how to talk to them."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    FilePath,
    ImportString,
    SecretStr,
    WrapValidator,
    model_validator,
)

from ulara.schemas.errors import SettingsError
from ulara.schemas.limits import Limits

Topic = Literal["requests", "fused", "alerts", "dead", "checkpoints"]


_ADDRESS = re.compile(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", re.ASCII)


def _addresses(text: str) -> str:
    addresses = [address.strip() for address in text.split(",")]
    for match in map(_ADDRESS.fullmatch, addresses):
        if not match or not 0 < int(match[1]) < 2**16:
            raise ValueError("expected host:port, or several with commas between")
    return ",".join(addresses)


def _prefix(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", text):
        raise ValueError("expected up to 100 letters, digits, . _ or -, a letter or digit first")
    return text


def _topic_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text) or text in (".", ".."):
        raise ValueError("expected up to 249 letters, digits, . _ or -")
    return text


def _redis_url(secret: SecretStr) -> SecretStr:
    """A password with a bare / ? or # spills into other parts, which errors would then show."""
    try:
        url = urlsplit(secret.get_secret_value())
        if url.scheme == "unix":
            usable = bool(url.path and not url.hostname)
        else:
            usable = url.scheme in ("redis", "rediss") and bool(url.hostname) and url.port != 0
            usable = usable and re.fullmatch(r"/?\d*", url.path) is not None
    except ValueError:
        usable = False
    if not usable or url.fragment or "@" in url.query:
        raise ValueError(
            "expected redis://[user:password@]host[:port][/db], rediss://… or unix://…, "
            "with any / ? or # in the password percent-encoded"
        )
    return secret


def _also_from_here(value: Any, import_it: Callable[[Any], Any]) -> Any:
    """Look for a module in the working folder too, which an installed command leaves out."""
    if not isinstance(value, str):
        return import_it(value)
    sys.path.append(here := str(Path.cwd()))
    try:
        return import_it(value)
    finally:
        del sys.path[-1 - sys.path[::-1].index(here)]


_Function = Annotated[ImportString[Callable[[], Any]], WrapValidator(_also_from_here)]
Addresses = Annotated[str, AfterValidator(_addresses)]
_TopicName = Annotated[str, AfterValidator(_topic_name)]


class ServerSettings(BaseModel):
    """Settings of everything that touches a server. No address is assumed."""

    model_config = Limits.model_config | {"hide_input_in_errors": True}

    prefix: Annotated[str, AfterValidator(_prefix)] = Field(
        "ulara", description="The start of the name of every topic, consumer group and Redis key."
    )

    kafka: Addresses | None = Field(
        None, description="Kafka's bootstrap servers, as `host:port,host:port`."
    )
    kafka_tls: bool = Field(
        False,
        description="Use TLS for Kafka. Any certificate file implies it, and certificates and "
        "host names are always verified.",
    )
    kafka_ca_file: FilePath | None = Field(
        None, description="A PEM file of the authorities to trust, in place of the system's."
    )
    kafka_cert_file: FilePath | None = Field(
        None, description="A PEM file of the client's certificate, for mutual TLS."
    )
    kafka_key_file: FilePath | None = Field(
        None, description="A PEM file of that certificate's key, not encrypted."
    )
    kafka_username: str | None = Field(None, description="The SASL user. Giving one turns SASL on.")
    kafka_password: SecretStr | None = Field(None, description="The SASL password.")
    kafka_sasl_mechanism: Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN", "OAUTHBEARER"] = Field(
        "SCRAM-SHA-512",
        description="The SASL mechanism. `PLAIN` sends the password itself, so use it with TLS.",
    )
    kafka_token_provider: _Function | None = Field(
        None,
        description="A function, or `module:function`, that returns an OAuth token and its "
        "expiry. The module may lie in the working folder. Giving one turns `OAUTHBEARER` on.",
    )
    kafka_max_request_bytes: int | None = Field(
        None,
        ge=2**18,
        description="The most to send to a broker at once, for a service that hangs up on more. "
        "A larger message is refused, or becomes a dead letter.",
    )

    requests_topic: _TopicName | None = Field(
        None, description="The topic of requests and feedback; `<prefix>.requests` if unset."
    )
    fused_topic: _TopicName | None = Field(
        None, description="The topic of fused rankings; `<prefix>.fused` if unset."
    )
    alerts_topic: _TopicName | None = Field(
        None, description="The topic of alerts; `<prefix>.alerts` if unset."
    )
    dead_topic: _TopicName | None = Field(
        None, description="The topic of unusable records; `<prefix>.dead` if unset."
    )
    checkpoints_topic: _TopicName | None = Field(
        None, description="The topic of the workers' state; `<prefix>.checkpoints` if unset."
    )
    partitions: int | None = Field(
        None,
        ge=1,
        le=10_000,
        description="The partitions of a new requests topic, and so of the fused topic. If unset, "
        "4. A topic that exists keeps its own.",
    )
    replication_factor: int | None = Field(
        None,
        ge=1,
        lt=2**15,
        description="The replicas of a new topic. If unset, 3, or as many as there are brokers if "
        "that is fewer.",
    )
    min_insync_replicas: int | None = Field(
        None,
        ge=1,
        lt=2**15,
        description="A new topic's `min.insync.replicas`. If unset, 2 with three replicas or "
        "more, and otherwise 1.",
    )
    compression: Literal["none", "gzip", "lz4", "zstd"] | None = Field(
        None,
        description="How records are compressed. If unset, with lz4, but fused messages not at "
        "all. For zstd, `Producer` needs the package `zstandard`.",
    )

    redis: Annotated[SecretStr, AfterValidator(_redis_url)] | None = Field(
        None,
        description="Redis's URL: `redis://[user:password@]host[:port][/db]`, `rediss://…` for "
        "TLS, or `unix://…`. For Redis Cluster, name any node.",
    )
    redis_password: SecretStr | None = Field(
        None, description="Redis's password, if the URL holds none."
    )
    redis_ca_file: FilePath | None = Field(
        None, description="A PEM file of the authorities to trust, with `rediss://`."
    )
    redis_cert_file: FilePath | None = Field(
        None, description="A PEM file of the client's certificate, for mutual TLS."
    )
    redis_key_file: FilePath | None = Field(
        None, description="A PEM file of that certificate's key."
    )
    redis_sentinels: Addresses | None = Field(
        None,
        description="Sentinels, as `host:port,host:port`. The URL's host is then the master's "
        "name, and its scheme applies to the Sentinels too.",
    )
    redis_sentinel_password: SecretStr | None = Field(None, description="The Sentinels' password.")

    @model_validator(mode="after")
    def _credentials_are_whole(self) -> Self:
        for one, other in (
            ("kafka_username", "kafka_password"),
            ("kafka_cert_file", "kafka_key_file"),
            ("redis_cert_file", "redis_key_file"),
        ):
            if bool(getattr(self, one)) != bool(getattr(self, other)):
                raise ValueError(f"{one} and {other} go together")
        if self.redis:
            scheme = urlsplit(self.redis.get_secret_value()).scheme
            if (self.redis_ca_file or self.redis_cert_file) and scheme != "rediss":
                raise ValueError("Redis's certificate files need a rediss:// URL")
            if self.redis_sentinels and scheme == "unix":
                raise ValueError("with redis_sentinels, the URL is redis://<master's name>")
        return self

    @model_validator(mode="after")
    def _kafka_settings_agree(self) -> Self:
        if self.kafka_token_provider and self.kafka_username:
            raise ValueError("give either kafka_token_provider or kafka_username, not both")
        if self.kafka_sasl_mechanism == "OAUTHBEARER" and not self.kafka_token_provider:
            raise ValueError("OAUTHBEARER needs kafka_token_provider")
        if len(set(names := list(map(self.topic, get_args(Topic))))) < len(names):
            raise ValueError(f"two topics are both named {max(names, key=names.count)}")
        if self.replication_factor and (self.min_insync_replicas or 1) > self.replication_factor:
            raise ValueError("min_insync_replicas cannot be more than replication_factor")
        return self

    def topic(self, kind: Topic) -> str:
        """Return the full name of one of the deployment's topics."""
        return getattr(self, f"{kind}_topic") or f"{self.prefix}.{kind}"

    @property
    def kafka_mechanism(self) -> str | None:
        """The SASL mechanism in use, if any is."""
        if self.kafka_token_provider:
            return "OAUTHBEARER"
        return self.kafka_sasl_mechanism if self.kafka_username else None

    @property
    def kafka_servers(self) -> str:
        """The setting `kafka`, or a `SettingsError` if it is unset."""
        if self.kafka is None:
            raise SettingsError("no Kafka is set: give --kafka HOST:PORT, or set ULARA_KAFKA")
        return self.kafka

    @property
    def redis_url(self) -> SecretStr:
        """The setting `redis`, or a `SettingsError` if it is unset."""
        if self.redis is None:
            raise SettingsError("no Redis is set: give --redis URL, or set ULARA_REDIS")
        return self.redis

    @property
    def kafka_protocol(self) -> str:
        """Kafka's name for this mix of TLS and SASL."""
        tls = self.kafka_tls or self.kafka_ca_file or self.kafka_cert_file
        return ("SASL_" if self.kafka_mechanism else "") + ("SSL" if tls else "PLAINTEXT")


def revealed(secret: SecretStr | None) -> str | None:
    """Return a secret's text, for a client that needs it."""
    return secret.get_secret_value() if secret else None
