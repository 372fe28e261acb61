"""Asking the judge, and keeping count of how that goes."""

import logging
import threading
import time
from collections.abc import Callable
from http import HTTPStatus
from math import ceil, inf, isfinite
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace
from pydantic import SecretStr

from ulara.judge.rerank import RerankService
from ulara.judge.sampling import Case, Sampler, case_of
from ulara.schemas.errors import SettingsError, UlaraError, without_text
from ulara.schemas.judge import JudgeFunction, JudgeSettings
from ulara.schemas.messages import Message
from ulara.schemas.repair import decode_lists
from ulara.schemas.settings import Settings
from ulara.telemetry.posting import PostError
from ulara.telemetry.reading import Reading

OUTCOMES = ("labelled", "failed", "no_query", "no_texts")
_LONGEST_ERROR, _MOST_STREAMS = 300, 10_000
_BURSTS_AN_HOUR = 6
"""A service gets ten minutes' budget at once. By default that is what Cohere's trial keys allow."""
_TRIES = 4
_FIRST_PAUSE, _LEAST_PAUSE, _LONGEST_WAIT, _LONGEST_PAUSE = 10.0, 0.1, 120.0, 3600.0
"""These are seconds. A pause doubles with each status 429 in a row that has no `Retry-After`."""

Wait = Callable[[float], object]
"""It waits for so many seconds, or returns something true to say that it will not."""

log = logging.getLogger(__name__)


class Judge:
    """Turns sampled requests into model-labelled feedback. A failure costs only those labels."""

    def __init__(self, settings: JudgeSettings, *, is_live: bool = False) -> None:
        """`settings.judge` must be set. A live one samples by `time.monotonic`, and not a log."""
        assert settings.judge is not None
        self._settings = settings if isinstance(settings, Settings) else Settings()
        self._score: JudgeFunction
        self._budget = burst = settings.judge_budget
        if isinstance(url := settings.judge, SecretStr):
            self._score = RerankService(url, settings.judge_model, settings.judge_token)
            self._name = urlsplit(url.get_secret_value()).netloc.rpartition("@")[2]
            burst = ceil(burst / _BURSTS_AN_HOUR) if is_live else burst
        else:
            self._score, self._name = url, "function"
        self._sampler, self._is_live = Sampler(self._budget, burst), is_live
        self._counts = dict.fromkeys(OUTCOMES, 0)
        self._by_stream: dict[str, dict[str, int]] = {}
        self._seconds, self._last_error = 0.0, ""
        self._rate_limited, self._next_pause, self._paused_until = 0, _FIRST_PAUSE, -inf
        self.failures_in_a_row = 0

    def has_budget(self, now: float) -> bool:
        """Whether another query may be sampled by now."""
        is_paused = self._is_live and now < self._paused_until
        return not is_paused and self._sampler.has_budget(now)

    def sample(self, request: Message, now: float) -> Case | None:
        """Return the case to judge, if the budget allows and the request's query is new."""
        if request.probe or not self.has_budget(now):
            return None
        if not request.query:
            self._skip(request, "no_query", "it has no `query`")
        elif self._sampler.is_new(request):
            decode_lists(request := replace(request), self._settings)
            if case := case_of(request):
                self._sampler.take(request)
                return case
            self._skip(request, "no_texts", "fewer than two of its top items have a `text`")
        return None

    def label(
        self, case: Case, submit: Callable[[Message], object], wait: Wait = time.sleep
    ) -> None:
        """Get the judge's scores, and submit them as feedback that carries its lists.

        A service that answers with status 429 is asked again after a pause, unless that is long.
        """
        for _ in range(_TRIES):
            pause = self._paused_until - time.monotonic()
            if pause > 0 and (pause > _LONGEST_WAIT or wait(pause)):
                break
            if self._try(case, submit):
                return
        self._sampler.give_back(case.request)
        self._fail(case.request, self._last_error)

    def _try(self, case: Case, submit: Callable[[Message], object]) -> bool:
        """Ask once. Return False if the service wants a pause, and True for any other outcome."""
        started = time.monotonic()
        try:
            scores = [*map(float, self._score(case.request.query or "", [*case.texts.values()]))]
            if len(scores) != len(case.texts) or not all(map(isfinite, scores)):
                raise SettingsError(f"expected {len(case.texts)} finite scores, one for each text")
            submit(replace(case.request, scores=dict(zip(case.texts, scores, strict=True))))
        except BaseException as error:
            # A cancelled task or a library's panic is no `Exception`, and must not end a thread of
            # ours. On the main thread, such an error may be the signal to stop.
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and not isinstance(error, Exception):
                raise
            if isinstance(error, PostError) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                self._pause(error)
                return False
            self._fail(case.request, _described(error)[:_LONGEST_ERROR])
        else:
            self._count(case.request, "labelled")
            self.failures_in_a_row, self._last_error, self._next_pause = 0, "", _FIRST_PAUSE
        finally:
            self._seconds += time.monotonic() - started
        return True

    def _pause(self, error: PostError) -> None:
        seconds = self._next_pause if error.retry_after is None else error.retry_after
        seconds = min(max(seconds, _LEAST_PAUSE), _LONGEST_PAUSE)
        self._paused_until = time.monotonic() + seconds
        self._next_pause = min(2 * self._next_pause, _LONGEST_PAUSE)
        self._last_error = _described(error)[:_LONGEST_ERROR]
        if not self._rate_limited:
            log.warning("the judge pauses whenever its service asks: %s", self._last_error)
        self._rate_limited += 1

    def status(self) -> dict[str, Any]:
        """The counts so far, as plain data. `last_error` is None unless the last call failed."""
        now = time.monotonic()
        return {
            "judge": self._name,
            "budget": self._budget,
            "budget_spent": not self._sampler.has_budget(now if self._is_live else -inf),
            **self._counts,
            "streams": {name: own.copy() for name, own in self._by_stream.copy().items()},
            "waiting": 0,
            "rate_limited": self._rate_limited,
            "paused_seconds": max(self._paused_until - now, 0.0),
            "seconds": self._seconds,
            "last_error": self._last_error or None,
        }

    def summary(self) -> str:
        """The counts in one sentence, for the end of a command."""
        counts = self._counts
        parts = [f"the judge labelled {counts['labelled']} queries in {self._seconds:.0f} s"]
        if counts["failed"]:
            parts.append(f"it failed on {counts['failed']}")
        if self._last_error:
            parts.append(f"its last call ended in {self._last_error}")
        if skipped := counts["no_query"] + counts["no_texts"]:
            parts.append(f"requests without a query or texts: {skipped}")
        return "; ".join(parts)

    def _skip(self, request: Message, outcome: str, cause: str) -> None:
        if not self._counts[outcome]:
            log.warning("the judge skips a request, and any like it: %s", cause)
        self._count(request, outcome)

    def _fail(self, request: Message, cause: str) -> None:
        if not self.failures_in_a_row:
            log.warning("the judge failed, which costs only its labels: %s", cause)
        self._count(request, "failed")
        self.failures_in_a_row, self._last_error = self.failures_in_a_row + 1, cause

    def _count(self, request: Message, outcome: str) -> None:
        self._counts[outcome] += 1
        if request.stream not in self._by_stream and len(self._by_stream) < _MOST_STREAMS:
            self._by_stream[request.stream] = dict.fromkeys(OUTCOMES, 0)
        if own := self._by_stream.get(request.stream):
            own[outcome] += 1


def _described(error: BaseException) -> str:
    """Another's error may quote the query or a text, so only its type and its place are given."""
    if isinstance(error, UlaraError):
        return str(error)
    kind = type(error).__name__
    expected = "expected a function of a query and texts that returns a number for each"
    return without_text(error, __file__) or f"{kind}: {expected}"


def judge_of(settings: JudgeSettings) -> Judge | None:
    """Return the judge that the settings name, if any."""
    return None if settings.judge is None else Judge(settings)


def judge_readings(status: Callable[[], Any]) -> list[Reading]:
    """Return the metrics of a judge, given the function that returns its status."""
    return [
        Reading(
            "judge_requests_total",
            "Requests that were sampled for the judge.",
            lambda: {outcome: status()[outcome] for outcome in OUTCOMES},
            "outcome",
        ),
        Reading("judge_seconds_total", "Time spent on the judge.", lambda: status()["seconds"]),
        Reading("judge_waiting", "Requests that wait for the judge.", lambda: status()["waiting"]),
    ]
