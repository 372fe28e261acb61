"""`ulara serve`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli import options
from ulara.cli.app import app

if TYPE_CHECKING:
    from ulara.schemas.config import Config

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
_DEFAULT_STATE = Path("ulara.state")

Host = Annotated[str, Option(help="The address to listen on. Any but loopback needs ULARA_TOKEN.")]
Port = Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")]
State = Annotated[
    Path | None,
    Option(
        envvar="ULARA_STATE",
        help="With no Redis, the file that keeps what is learned.",
        show_default=str(_DEFAULT_STATE),
    ),
]


@app.command()
@options.with_settings("method", "top", "identity", *options.JUDGE, *options.SERVERS)
def serve(
    settings: "Config",
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    state: State = None,
) -> None:
    """Serve the HTTP API and the dashboard. With no Kafka or Redis, it learns by itself."""
    from ulara.web import server

    server.serve(settings, host, port, state or (None if settings.redis else _DEFAULT_STATE))
