"""`ulara serve`"""

from pathlib import Path
from typing import Annotated

from typer import Option

from ulara.cli import options
from ulara.cli.app import app

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8000
_DEFAULT_STATE = Path("ulara.state")

Host = Annotated[str, Option(help="Where to listen. Any but loopback needs ULARA_TOKEN.")]
Port = Annotated[int, Option(min=0, max=65535, help="Where to listen; 0 takes a free port.")]
State = Annotated[
    Path | None,
    Option(
        envvar="ULARA_STATE",
        help="With no Redis, the file that keeps what is learned.",
        show_default=str(_DEFAULT_STATE),
    ),
]


@app.command()
def serve(
    host: Host = DEFAULT_HOST,
    port: Port = DEFAULT_PORT,
    state: State = None,
    method: options.Method = None,
    top: options.Top = None,
    identity: options.Identity = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Serve the HTTP API and the dashboard. With no Kafka or Redis, it learns by itself."""
    from ulara.schemas.config import load_config
    from ulara.web import server

    servers = {"kafka": kafka, "redis": redis, "prefix": prefix}
    settings = load_config(config, method=method, top=top, identity=identity, **servers)
    server.serve(settings, host, port, state or (None if settings.redis else _DEFAULT_STATE))
