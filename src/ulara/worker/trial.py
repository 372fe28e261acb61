"""Trying work in a forked copy of the worker, to learn whether it would crash the worker.

The copy has the worker's state and settings, so it fails as the worker would, whether by an error,
a segmentation fault or a lack of memory. A worker that was merely killed loses no record this way.
"""

import gc
import logging
import mmap
import os
import re
import signal
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ulara.schemas.errors import StateError

CGROUP = Path("/sys/fs/cgroup")
_CAUSE_BYTES = 400


def failure_of(
    work: Callable[[], object], seconds: int, lock: AbstractContextManager[object]
) -> str | None:
    """How the work fails in a copy of this process, or None if it ends well within `seconds`.

    The work must talk to no server. `lock` is any lock that it shares with another thread; it is
    held during the fork, since that thread will not be there to release it.
    """
    if sys.platform == "win32":
        return None
    with mmap.mmap(-1, _CAUSE_BYTES) as shared:
        with lock:
            child = os.fork()
        if not child:
            try:
                _run(work, seconds, shared)
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        cause = shared[:].rstrip(b"\0").decode(errors="replace")
    if status == -signal.SIGALRM:
        return f"it takes more than {seconds} s"
    if status:
        return signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return cause or None


def _run(work: Callable[[], object], seconds: int, shared: mmap.mmap) -> None:
    # A collection could close the Kafka clients, whose threads the copy does not have.
    gc.disable()
    logging.disable()
    _limit_time_and_memory(seconds)
    try:
        work()
    except StateError:
        pass  # That is no fault of the record, and the worker itself will report it.
    except BaseException as error:
        cause = f"{type(error).__name__}: {error}".encode(errors="replace")
        shared.write(cause[:_CAUSE_BYTES])


def _limit_time_and_memory(seconds: int) -> None:
    """End the copy after so long. On Linux, also make it the only process to run out of memory."""
    if sys.platform == "win32":
        return
    import resource

    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(seconds)
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Kubernetes kills all of a container's processes when it passes its limit, so the copy has to
    # stop short of that. With no limit, the file holds "max".
    with suppress(OSError, ValueError):
        limit = int((CGROUP / "memory.max").read_text())
        used = _number_after("anon", CGROUP / "memory.stat")
        own = 1024 * _number_after("VmData:", Path("/proc/self/status"))
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (own + int(0.9 * (limit - used)), hard))


def _number_after(label: str, file: Path) -> int:
    found = re.search(rf"^{label}\s+(\d+)", file.read_text(), re.MULTILINE)
    return int(found[1] if found else "")
