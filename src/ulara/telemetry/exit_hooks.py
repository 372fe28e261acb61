"""Running a function as the process ends. It is the only use of `threading`'s private hook."""

import atexit
import threading
from collections.abc import Callable
from contextlib import suppress

_LAST = "ulara-exit"


def run_at_exit(function: Callable[[], None]) -> None:
    """Call the function when the main thread ends, and again when all others have.

    The children of `multiprocessing` skip `atexit`, but not the hook on which `concurrent.futures`
    relies. That hook also comes while threads can still start.
    """

    def now_and_after_the_others() -> None:
        function()
        if _others():
            with suppress(RuntimeError):
                threading.Thread(target=after_the_others, name=_LAST, daemon=False).start()

    def after_the_others() -> None:
        while others := _others():
            others[0].join()
        function()

    with suppress(RuntimeError):
        threading._register_atexit(now_and_after_the_others)  # type: ignore[attr-defined]
    atexit.register(function)


def _others() -> list[threading.Thread]:
    """Return the threads for which the process waits, apart from the main one and our own."""
    main = threading.main_thread()
    running = (each for each in threading.enumerate() if each.is_alive() and not each.daemon)
    return [each for each in running if each is not main and each.name != _LAST]
