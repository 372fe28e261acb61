"""From an `Aggregator`'s arguments to its mode, its settings and its backend."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ulara.aggregator.backend import Backend
from ulara.aggregator.embedded import Embedded
from ulara.engine.warmup import compile_fusing, compile_learning
from ulara.schemas.config import Config, load_config
from ulara.schemas.errors import SettingsError
from ulara.schemas.messages import Alert
from ulara.schemas.modes import Mode, check_used
from ulara.schemas.settings import checked

State = str | os.PathLike[str] | None
OnAlert = Callable[[Alert], object] | None


def config_from(settings: dict[str, Any], server: str | None) -> Config:
    """Return the checked settings. Unless it is embedded, the environment fills in the rest."""
    if server is None and settings.get("redis") is None:
        config = checked(Config, **settings)
    else:
        file = os.environ.get("ULARA_CONFIG")
        config = load_config(Path(file) if file else None, **settings)
        # Only arguments choose the mode, so a variable never starts a process publishing.
        unnamed = [name for name in ("kafka", "redis") if not settings.get(name)]
        config = config.model_copy(update=dict.fromkeys(unnamed))
    mode: Mode = "client" if server is not None else "connected" if config.redis else "embedded"
    # Opening the backend gives a clearer error for a server that does not go with the mode.
    check_used(mode, settings | {"kafka": None, "redis": None}, config)
    return config


def backend_for(config: Config, state: State, on_alert: OnAlert) -> Backend:
    """Return the embedded backend, or with Redis the connected one."""
    if config.redis is None:
        if config.kafka is not None:
            raise SettingsError("Kafka is set, but not Redis, where the weights come from")
        compile_learning()
        return Embedded(config, state, on_alert)
    if state is not None:
        raise SettingsError("state is for running embedded; leave it out, or Redis")
    if on_alert is not None:
        raise SettingsError("on_alert has no effect with Redis: give the learners a `webhook`")
    from ulara.aggregator.connected import Connected

    compile_fusing()
    return Connected(config)
