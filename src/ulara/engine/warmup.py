"""Compiling the kernels ahead of time, so that no request waits for the compiler."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

from numba.core import event

import ulara.engine.partition  # noqa: F401  It brings in the kernels that learn.
from ulara.engine.planner import Planner
from ulara.fusion import methods
from ulara.fusion.batch import Batch
from ulara.fusion.fuser import Fuser
from ulara.fusion.weights import Weights
from ulara.kernels import origins
from ulara.kernels.compiled import Kernel
from ulara.kernels.ranking import MUTED
from ulara.learning.statistics import Statistics
from ulara.schemas.messages import DEFAULT_STREAM, Ranking
from ulara.schemas.settings import DEFAULT_METHOD, Settings

_LISTS = [Ranking(ranker, ["0", "1"], [1.0, 0.0]) for ranker in "abc"]


@cache
def compile_fusing() -> None:
    """Get ready to fuse with any method. The default one uses every fusing kernel."""
    settings = Settings()
    weights = Weights({"c": MUTED}, spreads={"a": 0.0})
    fuser = Fuser(methods.build(DEFAULT_METHOD), weights, len(_LISTS))
    fuser.decoded(Batch(settings).one(_LISTS), None)
    origins.find.compile()
    Planner(settings, lambda _: [Statistics()]).plan(DEFAULT_STREAM)


@cache
def compile_learning() -> None:
    """Get ready to learn, and to fuse."""
    with closing(_SecondCompiler()) as second, event.install_listener("numba:compile", second):
        for kernel in Kernel.every:
            kernel.compile()


class _SecondCompiler(event.Listener):
    """At the first cache miss, starts a process that compiles the kernels in reverse order."""

    _process: subprocess.Popen[bytes] | None = None

    def on_start(self, _event: object) -> None:
        # Inside a server such as uWSGI, `sys.executable` is not Python.
        is_python = Path(sys.executable).name.lower().startswith("python")
        if self._process is None and is_python and (os.cpu_count() or 1) > 1:
            with suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                )

    def on_end(self, _event: object) -> None:
        pass

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()


if __name__ == "__main__":
    for _kernel in reversed(Kernel.every):
        _kernel.compile()
