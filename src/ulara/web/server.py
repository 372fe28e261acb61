"""Running the app until a signal comes, and leaving nothing unsaved."""

import logging
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from ulara.aggregator import Aggregator
from ulara.schemas.config import Config
from ulara.telemetry.access import Access
from ulara.telemetry.alerts import AlertLog
from ulara.telemetry.logs import start_logging
from ulara.web.app import create_app
from ulara.web.connections import Connections
from ulara.web.service import Service

_DRAINING_SECONDS = 5
_HELD_BYTES = 64 * 2**20
_SWITCH_SECONDS = 0.0005
"""A slow read keeps the interpreter this long. At Python's 5 ms, each wait dwarfs a fusion."""

log = logging.getLogger(__name__)


def server_for(app: ASGIApp, most_bytes: int = _HELD_BYTES) -> uvicorn.Server:
    """Return Uvicorn with limits on its clients, and without the features that we do not use."""
    connections = Connections(most_bytes)
    return uvicorn.Server(
        uvicorn.Config(
            connections.counting(app),
            http=connections.protocol(),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_DRAINING_SECONDS,
        )
    )


def serve(
    config: Config,
    host: str,
    port: int,
    state: Path | None,
    notice: str = "",
    beside: Callable[[Aggregator], AbstractContextManager[object]] = nullcontext,
) -> None:
    """Answer until SIGTERM or Ctrl-C. The block that `beside` gives lasts for as long."""
    access = Access(host, config.token)
    # Where there is Redis, it is the learners that raise alerts.
    alerts = None if config.redis else AlertLog()
    start_logging(config)
    with (
        access.listen(port) as listener,
        Aggregator.from_config(config, state=state, on_alert=alerts) as aggregator,
        beside(aggregator),
    ):
        service = Service(aggregator, access)
        app = create_app(service, alerts, notice)
        server = server_for(app, max(_HELD_BYTES, 2 * config.max_message_bytes))
        # Uvicorn raises the signal again once it has stopped, which would skip the last save.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        sys.setswitchinterval(_SWITCH_SECONDS)
        address = f"[{host}]" if ":" in host else host
        url = f"http://{address}:{listener.getsockname()[1]}/"
        log.info("serving %s, %s", url, _mode(aggregator, state), extra={"fields": {"url": url}})
        if service.link_token:
            link = f"{url}#token={service.link_token}"
            log.info(
                "to use the dashboard's controls, open %s", link, extra={"fields": {"link": link}}
            )
        server.run([listener])


def _mode(aggregator: Aggregator, state: Path | None) -> str:
    if aggregator.is_read_only:
        return "with weights from Redis; with no Kafka set, nothing sent here is learned from"
    if aggregator.is_connected:
        return "with weights from Redis, and publishing to Kafka"
    return f"learning in process and saving to {state}" if state else "learning in process"
