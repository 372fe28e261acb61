"""All the settings together, from options, `ULARA_*` variables and a TOML file, in that order."""

import logging
import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, exceptions

from ulara.schemas.errors import SettingsError
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.servers import ServerSettings
from ulara.schemas.serving import ServingSettings
from ulara.schemas.settings import Settings, checked
from ulara.schemas.workers import WorkerSettings

_PREFIX = "ULARA_"
_SERVICE_LINK = re.compile(
    r"^\w+_(PORT=(tcp|udp|sctp)://|PORT_\d+_(TCP|UDP|SCTP)|SERVICE_(HOST=|PORT))"
)
"""Kubernetes sets these for each Service. One named ulara-metrics gives ULARA_METRICS_PORT."""

_log = logging.getLogger(__name__)


class Config(Settings, ServerSettings, ServingSettings, WorkerSettings, JudgeSettings):
    """What a command runs with."""


class _Variables(BaseSettings, Config):
    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True)


def load_config(file: Path | None = None, **options: Any) -> Config:
    """Return the settings in force. An option that is None counts as not given."""
    written, variables = _written(file) if file else {}, _variables()
    given = {name: value for name, value in options.items() if value is not None}
    try:
        return checked(Config, **written | variables | given)
    except SettingsError as error:
        name = re.split("[.:]", str(error))[0]
        if name in given or name not in written | variables:
            raise
        origin = f"{_PREFIX}{name.upper()}" if name in variables else file
        raise SettingsError(f"{error} (from {origin})") from None


def _written(file: Path) -> dict[str, Any]:
    try:
        written = tomllib.loads(file.read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise SettingsError(f"{file}: the text is not UTF-8; save the file as UTF-8") from None
    except (OSError, ValueError) as error:
        raise SettingsError(f"{file}: {getattr(error, 'strerror', error)}") from None
    if unknown := min(written.keys() - Config.model_fields.keys(), default=None):
        hint = f"; did you mean {meant}?" if (meant := _nearest(unknown)) else ""
        raise SettingsError(f"{file}: {unknown}: there is no such setting{hint}")
    return written


def _variables() -> dict[str, Any]:
    """Read the `ULARA_*` variables. One that is no setting gets at most a warning."""
    ours = [each for each in sorted(os.environ) if each.startswith(_PREFIX)]
    links = [each for each in ours if _SERVICE_LINK.search(f"{each}={os.environ[each]}")]
    for variable in ours:
        name = _setting(variable)
        meant = None if variable in links else _nearest(name.removesuffix("_url"))
        if meant not in (None, name):
            _log.warning(
                "%s is no setting; did you mean %s?", variable, f"{_PREFIX}{meant}".upper()
            )
    try:
        values = EnvSettingsSource(_Variables)()
    except exceptions.SettingsError as error:
        raise SettingsError(f"a {_PREFIX} variable must hold JSON: {error}") from None
    return {name: values[name] for name in values if name not in map(_setting, links)}


def _setting(variable: str) -> str:
    return variable.removeprefix(_PREFIX).lower()


def _nearest(name: str) -> str | None:
    return next(iter(get_close_matches(name.lower(), list(Config.model_fields), 1, 0.8)), None)
