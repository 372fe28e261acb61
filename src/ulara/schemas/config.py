"""All the settings together, from options, `ULARA_*` variables and a TOML file, in that order."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, exceptions

from ulara.schemas.errors import SettingsError
from ulara.schemas.servers import ServerSettings
from ulara.schemas.serving import ServingSettings
from ulara.schemas.settings import Settings, checked
from ulara.schemas.workers import WorkerSettings


class Config(Settings, ServerSettings, ServingSettings, WorkerSettings):
    """What a command runs with."""


class _Variables(BaseSettings, Config):
    model_config = SettingsConfigDict(env_prefix="ULARA_", env_ignore_empty=True)


def load_config(file: Path | None = None, **options: Any) -> Config:
    """Options that are None were not given."""
    try:
        written = tomllib.loads(file.read_text("utf-8-sig")) if file else {}
    except (OSError, ValueError) as error:
        raise SettingsError(f"{file}: {getattr(error, 'strerror', error)}") from None
    try:
        variables = EnvSettingsSource(_Variables)()
    except exceptions.SettingsError as error:
        raise SettingsError(f"a ULARA_ variable must hold JSON: {error}") from None
    given = {name: value for name, value in options.items() if value is not None}
    return checked(Config, **written | variables | given)
