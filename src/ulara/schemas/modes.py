"""Which settings each way of using the library acts on, so that none is taken only to be ignored.

Only what a caller passes is checked. Variables and the settings file are shared by all of a
deployment's processes, and each takes its own from them.
"""

from collections.abc import Collection, Mapping
from typing import Any, Literal

from ulara.schemas.config import Config
from ulara.schemas.errors import SettingsError
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.servers import ServerSettings
from ulara.schemas.settings import Settings, StreamSettings

Mode = Literal["embedded", "client", "connected", "producer"]

_MESSAGES = {"fields", "streams", "max_rankers", "max_items", "max_id_bytes", "max_message_bytes"}
_FUSING = {*_MESSAGES, *JudgeSettings.model_fields, "method", "top", "explain", "max_answer_bytes"}
_LEARNING = {"store_queries", "theta", "preferences", "action_values"}
"""Of a stream's settings, these act only where its requests are learned from."""
_WEBHOOK = {"webhook", "webhook_format", "webhook_key", "prefix"}
_SERVERS = set(ServerSettings.model_fields)
_KAFKA = {name for name in _SERVERS if not name.startswith("redis")}

_USED: dict[Mode, set[str]] = {
    "embedded": {*Settings.model_fields, *JudgeSettings.model_fields, *_WEBHOOK},
    "client": {*_FUSING, "token", "store_queries"},
    "connected": {*_FUSING, *_SERVERS, *StreamSettings.model_fields, "max_streams"} - _LEARNING,
    "producer": {*_MESSAGES, *_KAFKA, "retention_days"},
}
_REFUSALS: dict[Mode, str] = {
    "embedded": "an embedded Aggregator: it is for `ulara serve`, or for Kafka and Redis",
    "client": "a client, since it is `ulara serve` that learns, saves and alerts: configure that",
    "connected": "an Aggregator on Redis, since it is the workers that learn: configure those",
    "producer": "a Producer, which only publishes: configure the workers",
}
_NEEDS = {
    "judge": set(JudgeSettings.model_fields),
    "webhook": _WEBHOOK - {"prefix"},
    "kafka": _KAFKA - {"prefix"},
}
"""Each of these settings is needed by all those in its set."""


def check_used(mode: Mode, given: Mapping[str, Any], config: Config) -> None:
    """Raise `SettingsError` for a setting that was passed, but would do nothing in this mode."""
    names = [name for name, value in given.items() if value is not None]
    streams = config.streams.values() if "streams" in names else ()
    for name in [*names, *(name for own in streams for name in sorted(own.model_fields_set))]:
        if name not in _USED[mode]:
            raise SettingsError(f"{name} has no effect on {_REFUSALS[mode]}")
    if mode == "embedded" and "prefix" in names and config.webhook is None:
        raise SettingsError("prefix has no effect on an embedded Aggregator without a `webhook`")
    check_needs(names, config)


def check_needs(names: Collection[str], config: Config) -> None:
    """Raise `SettingsError` for a setting that does nothing without another."""
    for needed, needy in _NEEDS.items():
        if getattr(config, needed) is None and (idle := needy.intersection(names)):
            raise SettingsError(f"{min(idle)} has no effect without `{needed}`")


def used_by(mode: Mode, config: Config) -> dict[str, Any]:
    """Return those of a deployment's settings that may be passed in this mode."""
    used = _USED[mode]
    streams = {
        stream: own.model_dump(include=used, exclude_unset=True)
        for stream, own in config.streams.items()
    }
    return {name: value for name, value in config if name in used} | {"streams": streams}
