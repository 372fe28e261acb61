"""`ulara learn` and `ulara fuse`."""

import gc
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ulara.cli import options
from ulara.cli.app import app

if TYPE_CHECKING:
    from ulara.schemas.config import Config

UntilEnd = Annotated[
    bool, Option("--until-end", help="Exit once all that was in the topic at the start is done.")
]


def _heed_signals() -> Callable[[], bool]:
    """Return a test of whether to stop. A second signal ends us at once."""
    asked = []

    def note(number: int, _: object) -> None:
        asked.append(number)
        signal.signal(number, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, note)
    signal.signal(signal.SIGINT, note)
    return lambda: bool(asked)


def _calm_collector() -> None:
    """Or it would look through all of Numba, and several times through each batch of records."""
    gc.freeze()
    gc.set_threshold(10_000)


@app.command()
@options.with_settings("theta", "kappa", "identity", *options.SERVERS)
def learn(settings: "Config", until_end: UntilEnd = False) -> None:
    """Learn the rankers' weights from the requests topic, and checkpoint them to Redis."""
    is_stopping = _heed_signals()
    from ulara.kernels.numba_internals import spare_blas
    from ulara.telemetry import start_logging
    from ulara.worker.learner import LearnerRole
    from ulara.worker.loop import Worker
    from ulara.worker.metrics import learner_probes

    start_logging(settings)
    spare_blas()
    role = LearnerRole(settings)
    worker = Worker(role, until_end=until_end)
    _calm_collector()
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
    is_stopping = _heed_signals()
    from ulara.kernels.numba_internals import spare_blas
    from ulara.telemetry import start_logging
    from ulara.worker.fuser import FuserRole
    from ulara.worker.loop import Worker
    from ulara.worker.metrics import fuser_probes

    start_logging(settings)
    spare_blas()
    role = FuserRole(settings)
    worker = Worker(role, until_end=until_end)
    _calm_collector()
    with role.weights.following(), fuser_probes(worker, role):
        worker.run(is_stopping)
