"""Compiling the kernels ahead of time, so that no request waits for the compiler."""

import gc
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy.ma  # noqa: F401  Otherwise the first `np.unique` would import it, inside a request.

import ulara.engine.partition  # noqa: F401  It brings in the kernels that learn.
from ulara.engine.planner import Planner
from ulara.fusion import methods
from ulara.fusion.batch import Batch
from ulara.fusion.fuser import Fuser
from ulara.fusion.methods import rrf
from ulara.fusion.weights import Degraded, Weights
from ulara.kernels import origins
from ulara.kernels.cache import writable_folder
from ulara.kernels.compiled import Kernel
from ulara.kernels.fingerprint import code_size
from ulara.kernels.ranking import MUTED
from ulara.learning.statistics import Statistics
from ulara.schemas.messages import DEFAULT_STREAM, Ranking
from ulara.schemas.settings import DEFAULT_METHOD, Settings

_LISTS = [Ranking(ranker, ["0", "1"], [1.0, 0.0]) for ranker in "abc"]


@cache
def compile_fusing() -> None:
    """Get ready to fuse with any method. The default one uses most of the kernels."""
    settings = Settings()
    weights = Weights({"c": MUTED}, spreads={"a": 0.0}, degraded=(Degraded("b"),))
    fuser = Fuser(methods.build(DEFAULT_METHOD), weights, len(_LISTS))
    fuser.decoded(Batch(settings).one(_LISTS), None)
    origins.find.compile()
    rrf.fill_worth.compile()
    Planner(settings, lambda _: [Statistics()]).plan(DEFAULT_STREAM)


@cache
def compile_learning() -> None:
    """Get ready to learn, and to fuse."""
    if not all(kernel.load() for kernel in Kernel.every):
        with _second_compiler():
            _compile(_in_order())


def _in_order() -> list[Kernel[..., Any]]:
    """Order the kernels for two processes that start at opposite ends.

    Both compile the kernel at which they meet, so the largest go at the ends.
    """
    *others, largest = sorted(Kernel.every, key=lambda kernel: code_size(kernel.function))
    return [largest, *others]


def _compile(kernels: Iterable[Kernel[..., Any]]) -> None:
    # The compiler makes millions of objects, so the collector would take a twentieth of the time.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        for kernel in kernels:
            kernel.compile()
    finally:
        gc.set_threshold(*thresholds)


@contextmanager
def _second_compiler() -> Iterator[None]:
    """Run a process that fills the cache from the other end of the list of kernels."""
    process = None
    # Inside a server such as uWSGI, `sys.executable` is not Python.
    is_python = Path(sys.executable).name.lower().startswith("python")
    # Its work reaches this process only through the cache.
    if is_python and (os.cpu_count() or 1) > 1 and writable_folder():
        with suppress(OSError):
            command = [sys.executable, "-P", "-m", __name__]
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()


if __name__ == "__main__":
    _compile(reversed(_in_order()))
