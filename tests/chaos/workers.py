"""Workers for the chaos run. They are forked from a process that has done the slow imports."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import traceback
from pathlib import Path

from ulara.cli import main
from ulara.engine.warmup import compile_learning
from ulara.kafka.join_changelog import JoinChangelog
from ulara.stores import checkpoints

CRASHED = 70
_FENCE = "stored ~= expected and stored ~= new"

_stalls: list[int] = []

# Set here, so that no worker is ever without it.
signal.signal(signal.SIGUSR1, lambda number, _: _stalls.append(number))
compile_learning()
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, "tests.worker.deployment"])


def start(arguments: list[str], variables: dict[str, str], log: Path, has_fence: bool):
    """`ulara ARGUMENTS` as a process that ends with ours."""
    process = _forks.Process(target=_run, args=(arguments, variables, log, has_fence), daemon=True)
    process.start()
    return process


def _stalling(write):
    """After SIGUSR1, stop at the worst moment: sure of owning a partition, and about to write."""

    def stalled(*arguments):
        if _stalls:
            _stalls.clear()
            os.kill(os.getpid(), signal.SIGSTOP)
        return write(*arguments)

    return stalled


def _run(arguments: list[str], variables: dict[str, str], log: Path, has_fence: bool) -> None:
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream.fileno())
    faulthandler.register(signal.SIGUSR2)
    if not has_fence:
        # Any writer is now accepted. A wipe is still noticed.
        assert _FENCE in checkpoints._WRITE
        checkpoints._WRITE = checkpoints._WRITE.replace(_FENCE, "not stored")
    checkpoints.FencedWriter.write = _stalling(checkpoints.FencedWriter.write)
    JoinChangelog.record = _stalling(JoinChangelog.record)
    os.environ.update(variables)
    sys.argv = ["ulara", *arguments]
    try:
        main()
    except Exception:
        traceback.print_exc()
        sys.exit(CRASHED)
