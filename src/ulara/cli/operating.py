"""What the commands that act on a running deployment share."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli.terminal import note
from ulara.schemas.errors import UlaraError

if TYPE_CHECKING:
    from ulara.aggregator.connected import Connected
    from ulara.schemas.config import Config

Stream = Annotated[str, Option(help="The stream's name.")]


@contextmanager
def operating(settings: "Config") -> Iterator["Connected"]:
    """Yield the deployment, with its latest controls.

    If Kafka is set, they are backed up afterwards.
    """
    from ulara.aggregator.connected import Connected
    from ulara.stores.redis_client import check_redis

    check_redis(settings).close()
    with closing(Connected(settings.model_copy(update={"kafka": None}))) as backend:
        backend.refresh_controls()
        yield backend
    if settings.kafka:
        try:
            _back_up(settings)
        except UlaraError as error:
            note(f"it is in effect, but has no backup until a worker makes one: {error}")


def _back_up(settings: "Config") -> None:
    from ulara.kafka.cluster import Cluster
    from ulara.kafka.control_backups import ControlBackups
    from ulara.stores.redis_client import redis_client

    ControlBackups(Cluster(settings), redis_client(settings)).sync()
