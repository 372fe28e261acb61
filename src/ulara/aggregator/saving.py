"""Keeping an embedded engine's state in its file."""

import logging
import os
import sys
import threading
from pathlib import Path

from msgspec import Struct

from ulara.engine.local import LocalEngine
from ulara.schemas.config import Config
from ulara.schemas.erased import OUTSIDE, Erased
from ulara.schemas.errors import SHARE_A_SERVER, StateError
from ulara.state.erasure import Forgotten, Unwanted
from ulara.state.format import serialise
from ulara.stores.state_file import StateFile

log = logging.getLogger(__name__)


class Saver:
    """Holds a state file and the latest whole snapshot, which any thread may write to it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.file = StateFile(path)
        self.latest: Struct | None = None
        """The last snapshot, which was taken between two steps."""
        self._written: Struct | None = None
        self.must_start_over = False
        """Set once `latest` lacks erased texts, of which the file's spare bytes may hold traces."""
        self._turn = threading.Lock()
        """Held by whoever is writing, who must not then wait for the engine's lock."""
        self.refusal = ""
        """Why nothing more may change, once a change could no longer be saved."""
        self._is_released = False
        self.error: str | None = None
        """Why the last save failed, if it did."""

    def engine(self, config: Config) -> LocalEngine:
        """Return an engine that goes on from the latest snapshot, or else from the file."""
        with self._turn:
            saved = self.file.read() if self.latest is None else serialise(self.latest)
        return LocalEngine(config, saved, str(self.file.path))

    def check_open(self) -> None:
        """Raise `StateError` if a change could never be saved."""
        if self.refusal:
            raise StateError(self.refusal)

    def write(self, instead: Struct | None = None) -> None:
        """Write the latest snapshot if the file lacks it, or raise `StateError`.

        A snapshot that is given `instead` becomes the latest only once it is written.
        """
        with self._turn:
            if self.must_start_over:
                self.must_start_over, self._written = False, None
                self.file.start_over()
            snapshot = instead or self.latest
            if snapshot is None or snapshot is self._written or self._is_released:
                return
            try:
                self.file.write(snapshot)
            except StateError as error:
                if self.error != str(error):
                    log.error("the state is not saved: %s", error)
                self.error = str(error)
                raise
            if self.error:
                log.info("the state is saved again")
            self.error, self._written = None, snapshot
            if instead:
                self.latest = instead

    def release(self) -> None:
        """Let the file go."""
        with self._turn:
            self._is_released = True
            self.file.release()

    def forked(self) -> None:
        """Leave the file to the parent process."""
        self._turn = threading.Lock()
        self.release()
        self.refusal = (
            f"{self.file.path} belongs to the process that forked this one, so what is learned "
            f"here would be lost. {SHARE_A_SERVER}"
        )


def forget_in_file(path: Path, forgotten: Forgotten) -> Erased:
    """Do as `Aggregator.forget` in a file that nobody holds, and apply no limit or retention."""
    if not path.is_file():
        raise StateError(f"{path} is no state file")
    config = Config(max_feedback_bytes=sys.maxsize)
    try:
        saver = Saver(path)
    except StateError as error:
        held = f". {SHARE_A_SERVER}"
        advice = ". Call `forget` there, or give --server, or stop it first"
        raise StateError(str(error).replace(held, advice)) from None
    try:
        engine = saver.engine(config)
        copies = engine.erase(Unwanted(config, forgotten=[forgotten]))
        engine.unposted += engine.take_alerts()
        saver.write(engine.snapshot())
    finally:
        saver.release()
    return Erased(copies, OUTSIDE)
