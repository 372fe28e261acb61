"""`ulara learn`, `ulara fuse`, `ulara judge` and `ulara ubi`."""

import gc
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ulara.cli import options
from ulara.cli.app import app

if TYPE_CHECKING:
    from ulara.schemas.config import Config

UntilEnd = Annotated[
    bool, Option("--until-end", help="Exit once all that was in the topic at the start is done.")
]


def _handle_signals() -> Callable[[], bool]:
    """Return a function that says whether to stop. A second signal ends the process at once."""
    asked = []

    def note(number: int, _: object) -> None:
        asked.append(number)
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, note)
    signal.signal(signal.SIGINT, note)
    return lambda: bool(asked)


def _collect_garbage_less_often() -> None:
    """Keep the collector from scanning all of Numba, and each batch of records several times."""
    gc.freeze()
    gc.set_threshold(10_000)


@app.command()
@options.with_settings("theta", "kappa", "identity", *options.SERVERS)
def learn(settings: "Config", until_end: UntilEnd = False) -> None:
    """Learn the rankers' weights from the requests topic, and checkpoint them to Redis."""
    is_stopping = _handle_signals()
    from ulara.telemetry.logs import start_logging
    from ulara.worker.learner import LearnerRole
    from ulara.worker.loop import Worker
    from ulara.worker.metrics import learner_probes

    start_logging(settings)
    role = LearnerRole(settings)
    worker = Worker(role, until_end=until_end)
    _collect_garbage_less_often()
    with learner_probes(worker, role):
        worker.run(is_stopping)


@app.command()
@options.with_settings(
    "exactly_once",
    "method",
    "top",
    "explain",
    "learning_rate",
    "kappa",
    "identity",
    *options.SERVERS,
)
def fuse(settings: "Config", until_end: UntilEnd = False) -> None:
    """Fuse each request with the latest weights, and write its ranking to the fused topic."""
    is_stopping = _handle_signals()
    from ulara.telemetry.logs import start_logging
    from ulara.worker.fuser import FuserRole
    from ulara.worker.loop import Worker
    from ulara.worker.metrics import fuser_probes

    start_logging(settings)
    role = FuserRole(settings)
    worker = Worker(role, until_end=until_end)
    _collect_garbage_less_often()
    with fuser_probes(worker, role):
        worker.run(is_stopping)


@app.command()
@options.with_settings(*options.JUDGE, "kafka", "prefix")
def judge(settings: "Config", until_end: UntilEnd = False) -> None:
    """Have a rerank service score a sample of the requests, and publish the scores as feedback."""
    is_stopping = _handle_signals()
    from ulara.telemetry.logs import start_logging
    from ulara.worker.judge import JudgeWorker

    start_logging(settings)
    worker = JudgeWorker(settings, until_end=until_end)
    with worker.probes():
        worker.run(is_stopping)


@app.command()
@options.with_settings("kafka", "prefix")
def ubi(
    settings: "Config",
    topics: Annotated[list[str], Argument(help="The topics of UBI queries and events, in JSON.")],
    stream: Annotated[str, Option(help="The stream whose searches they are about.")] = "default",
    until_end: UntilEnd = False,
) -> None:
    """Read User Behavior Insights queries and events from Kafka, and publish them as feedback."""
    is_stopping = _handle_signals()
    from ulara.telemetry.logs import start_logging
    from ulara.worker.ubi import UbiWorker

    start_logging(settings)
    worker = UbiWorker(settings, topics, stream)
    with worker.probes():
        worker.run(is_stopping, until_end=until_end)
