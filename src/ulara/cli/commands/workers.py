"""`ulara learn` and `ulara fuse`."""

import gc
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Annotated

from typer import Option

from ulara.cli import options
from ulara.cli.app import app

UntilEnd = Annotated[
    bool, Option("--until-end", help="Exit once all that was in the topic at the start is done.")
]
ExactlyOnce = Annotated[
    bool | None, Option("--exactly-once", help="Write fused messages in Kafka transactions.")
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


def _spare_blas() -> None:
    """Numba loads SciPy's linear algebra, 20 MB, only to see if it is there. No kernel uses it."""
    if (name := "scipy.linalg.cython_blas") not in sys.modules:
        sys.modules[name] = None  # type: ignore[assignment]
        import_module("numba.np.arraymath")
        del sys.modules[name]


@app.command()
def learn(
    until_end: UntilEnd = False,
    theta: options.Theta = None,
    kappa: options.Kappa = None,
    identity: options.Identity = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Learn the rankers' weights from the requests topic, and checkpoint them to Redis."""
    is_stopping = _heed_signals()
    from ulara.schemas.config import load_config
    from ulara.telemetry import start_logging
    from ulara.worker.learning import Learning
    from ulara.worker.loop import Worker
    from ulara.worker.watching import watching_learner

    servers = {"kafka": kafka, "redis": redis, "prefix": prefix}
    settings = load_config(config, theta=theta, kappa=kappa, identity=identity, **servers)
    start_logging(settings)
    _spare_blas()
    role = Learning(settings)
    worker = Worker(role, until_end=until_end)
    gc.freeze()  # Or each full collection would pause us to look through all of Numba.
    with watching_learner(worker, role):
        worker.run(is_stopping)


@app.command()
def fuse(
    until_end: UntilEnd = False,
    exactly_once: ExactlyOnce = None,
    method: options.Method = None,
    top: options.Top = None,
    explain: options.Explain = None,
    learning_rate: options.LearningRate = None,
    kappa: options.Kappa = None,
    identity: options.Identity = None,
    kafka: options.Kafka = None,
    redis: options.Redis = None,
    prefix: options.Prefix = None,
    config: options.ConfigFile = None,
) -> None:
    """Fuse each request with the latest weights, and write its ranking to the fused topic."""
    is_stopping = _heed_signals()
    from ulara.schemas.config import load_config
    from ulara.telemetry import start_logging
    from ulara.worker.fusing import Fusing
    from ulara.worker.loop import Worker
    from ulara.worker.watching import watching_fuser

    settings = load_config(
        config,
        exactly_once=exactly_once,
        method=method,
        top=top,
        explain=explain,
        learning_rate=learning_rate,
        kappa=kappa,
        identity=identity,
        kafka=kafka,
        redis=redis,
        prefix=prefix,
    )
    start_logging(settings)
    _spare_blas()
    role = Fusing(settings)
    worker = Worker(role, until_end=until_end)
    gc.freeze()
    with role.weights.following(), watching_fuser(worker, role):
        worker.run(is_stopping)
