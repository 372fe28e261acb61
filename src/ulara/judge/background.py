"""A judge on a thread of its own, so that no request waits for it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from ulara.judge.judge import Judge
from ulara.judge.sampling import Case
from ulara.schemas.codec import encode
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.messages import Message
from ulara.state.erasure import Unwanted

_MOST_BYTES = 2**25
"""While this much waits for a slow judge, no more is sampled."""
_CLOSE_SECONDS = 2.0


class BackgroundJudge:
    """Any thread may use it. Its own thread lives only while there is work."""

    def __init__(self, settings: JudgeSettings) -> None:
        self._judge = Judge(settings, is_live=True)
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Case, int]] = deque()
        self._bytes = 0
        self._erased: set[int] = set()
        """The waiting cases that are to be skipped, by `id`."""
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def offer(self, requests: Iterable[Message], submit: Callable[[Message], object]) -> None:
        """Sample from checked, whole requests. Their scores will be passed to `submit`."""
        with self._lock:
            for request in requests:
                if self._closed.is_set() or self._bytes > _MOST_BYTES:
                    break
                if case := self._judge.sample(request, time.monotonic()):
                    size = len(encode(case.request)) + sum(map(len, case.texts.values()))
                    self._waiting.append((case, size))
                    self._bytes += size
            if self._waiting and not self._thread:
                self._thread = threading.Thread(
                    target=self._work, args=[submit], name="ulara-judge", daemon=True
                )
                self._thread.start()

    def erase(self, is_unwanted: Unwanted) -> None:
        """Let the forgotten requests go. The scores of one that is being judged are not used."""
        with self._lock:
            for case, _ in self._waiting:
                if is_unwanted.has_forgotten(case.request):
                    self._erased.add(id(case))

    def status(self) -> dict[str, Any]:
        """As `Judge.status`, with the number of requests that wait or are being judged."""
        with self._lock:
            return self._judge.status() | {"waiting": len(self._waiting)}

    def close(self) -> None:
        """Give the judge a moment to finish, and then ask it no more."""
        if thread := self._thread:
            thread.join(_CLOSE_SECONDS)
        self._closed.set()

    def _work(self, submit: Callable[[Message], object]) -> None:
        def submit_if_wanted(feedback: Message) -> None:
            if id(case) not in self._erased:
                submit(feedback)

        while True:
            case, size = self._waiting[0]
            if id(case) not in self._erased:
                self._judge.label(case, submit_if_wanted, self._closed.wait)
            with self._lock:
                self._erased.discard(id(case))
                self._waiting.popleft()
                self._bytes -= size
                if self._closed.is_set():
                    self._waiting.clear()
                if not self._waiting:
                    self._thread = None
                    return
