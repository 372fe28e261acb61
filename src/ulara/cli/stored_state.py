"""Where a command finds the stored state: in a file, behind a server, or on Kafka and Redis."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.schemas.errors import SettingsError

if TYPE_CHECKING:
    from ulara.aggregator import Aggregator
    from ulara.schemas.config import Config

StatePath = Annotated[Path | None, Option("--state", help="A state file, in place of Redis.")]
Server = Annotated[
    str | None,
    Option(metavar="URL", help="A running `ulara serve`, in place of Redis. It needs ULARA_TOKEN."),
]


def only_one(settings: "Config", state: Path | None, server: str | None) -> None:
    """Raise `SettingsError` unless it is clear which state is meant."""
    if state and server:
        raise SettingsError("give --state or --server, not both")
    if not (state or server or settings.redis):
        raise SettingsError(
            "say where the state is: give --state FILE, --server URL or --redis URL"
        )


def client_of(server: str, settings: "Config") -> "Aggregator":
    """Return a client of the server, with the token in the settings."""
    from ulara.aggregator import Aggregator

    return Aggregator(server=server, token=settings.token)
