"""The backend of an `Aggregator` that shares one `ulara serve` with other processes."""

import inspect
import logging
import re
import threading
from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any, get_type_hints

from msgspec import msgpack

from ulara.aggregator.keeping import what_to_forget
from ulara.aggregator.publishing import Publishing
from ulara.aggregator.remote.connection import Connection
from ulara.aggregator.remote.plans import PlanFollower, ShippedPlanner
from ulara.aggregator.remote.protocol import CALLS, READING_CALLS, SERVER_CALLS, Call, Outcome
from ulara.aggregator.remote.publisher import ServerPublisher
from ulara.engine.warmup import compile_fusing
from ulara.schemas.codec import encode
from ulara.schemas.config import Config
from ulara.schemas.errors import SettingsError
from ulara.schemas.hiding import hidden_texts
from ulara.schemas.messages import Message
from ulara.schemas.servers import revealed

_FLUSH_SECONDS = 2.0
_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-fA-F:.]+\])(:\d{1,5})?(/[^\s?#]*)?")
log = logging.getLogger(__name__)


class Remote(Publishing):
    """Fuses here. Learning, reports and controls all happen on the server."""

    _follower: PlanFollower
    _publisher: ServerPublisher

    def __init__(self, config: Config, url: str) -> None:
        planner, self._url = ShippedPlanner(config), url
        super().__init__(config, planner, lock := threading.Lock())
        connection = self._connect()
        follower = PlanFollower(connection, planner, lock, self.loader.prepare_as)
        self._begin(follower, ServerPublisher(config, connection))

    def _outgoing(self, message: Message) -> Message:
        """With `store_queries` off, the server gets only hashes of queries and contexts."""
        message = super()._outgoing(message)
        return message if self.config.stores_queries(message.stream) else hidden_texts(message)

    def _connect(self) -> Connection:
        return Connection(self._url, revealed(self.config.token))

    def call(self, name: str, /, *arguments: Any, **keywords: Any) -> Any:
        """Have the server make one of `SERVER_CALLS`, after what this process has sent it."""
        method = SERVER_CALLS[name]
        _, *given = inspect.signature(method).bind(None, *arguments, **keywords).arguments.items()
        # A time with no zone is in this host's zone, which the server does not know.
        plain: dict[str, Any] = {
            k: v.timestamp() if isinstance(v, datetime) else v for k, v in given
        }
        if name == "forget":
            self.forget_in_judge(what_to_forget(**plain))
        self._publisher.send_queue.flush(_FLUSH_SECONDS if self.age < _FLUSH_SECONDS else 0)
        outcome = self._follower.connection.ask(CALLS, encode(Call(name, plain)), Outcome)
        outcome.check()
        if outcome.warning:
            log.warning("%s", outcome.warning)
        if name not in READING_CALLS:
            self._try_refresh()
        return msgpack.decode(outcome.value, type=get_type_hints(method)["return"])

    def forked(self) -> None:
        """Leave the parent its connections, and its pending messages."""
        connection = self._follower.connection = self._connect()
        self._follower.turn = threading.Lock()
        self._publisher = ServerPublisher(self.config, connection)
        super().forked()


def client_of(url: str, config: Config, **embedded_options: object) -> Remote:
    """Return a client of the server, or raise `SettingsError` for what only a server can use."""
    if not isinstance(url, str) or not _URL.fullmatch(url):
        raise SettingsError(
            "server: expected a URL such as http://127.0.0.1:8000, with no password; "
            "a token goes in `token` or ULARA_TOKEN"
        )
    for name, value in (embedded_options | {"redis": config.redis, "kafka": config.kafka}).items():
        if value is not None:
            raise SettingsError(
                f"{name} does not go with `server`, since it is `ulara serve` that learns, "
                "saves and alerts: configure that"
            )
    compile_fusing()
    return Remote(config, url)


def forwarded(remote: Remote) -> dict[str, Callable[..., Any]]:
    """Return the functions that take the place of an `Aggregator`'s reports and controls."""
    return {name: partial(remote.call, name) for name in SERVER_CALLS}
