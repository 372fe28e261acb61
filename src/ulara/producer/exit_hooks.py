"""Running a function as the process ends. It is the only use of `threading`'s private hook."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress


def run_at_exit(function: Callable[[], None]) -> None:
    """Call the function when the main thread ends, and again when all others have.

    The first call comes while threads can still start, and also in the children of
    `multiprocessing`, which skip `atexit`. `concurrent.futures` relies on the same hook.
    """
    with suppress(RuntimeError):
        threading._register_atexit(function)  # type: ignore[attr-defined]
    atexit.register(function)
