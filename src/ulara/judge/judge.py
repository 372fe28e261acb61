"""Asking the judge, and keeping count of how that goes."""

import logging
import threading
import time
from collections.abc import Callable
from math import isfinite
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace
from pydantic import SecretStr

from ulara.judge.rerank import RerankService
from ulara.judge.sampling import Case, Sampler, case_of
from ulara.schemas.errors import SettingsError, UlaraError, without_text
from ulara.schemas.judge import JudgeFunction, JudgeSettings
from ulara.schemas.messages import Message
from ulara.telemetry.reading import Reading

OUTCOMES = ("labelled", "failed", "no_query", "no_texts")
_LONGEST_ERROR = 300

log = logging.getLogger(__name__)


class Judge:
    """Turns sampled requests into model-labelled feedback. A failure costs only those labels."""

    def __init__(self, settings: JudgeSettings) -> None:
        """`settings.judge` must be set."""
        assert settings.judge is not None
        self._score: JudgeFunction
        if isinstance(url := settings.judge, SecretStr):
            self._score = RerankService(url, settings.judge_model, settings.judge_token)
            self._name = urlsplit(url.get_secret_value()).netloc.rpartition("@")[2]
        else:
            self._score, self._name = url, "function"
        self._budget = settings.judge_budget
        self.sampler = Sampler(self._budget)
        self._counts = dict.fromkeys(OUTCOMES, 0)
        self._seconds, self._last_error = 0.0, ""
        self.failures_in_a_row = 0

    def sample(self, request: Message, now: float) -> Case | None:
        """The case to judge, if the budget allows and the request's query is new."""
        if request.probe or not self.sampler.has_budget(now):
            return None
        if not request.query:
            self._skip("no_query", "it has no `query`")
        elif self.sampler.is_new(request):
            if case := case_of(request):
                self.sampler.take(request)
                return case
            self._skip("no_texts", "fewer than two of its top items have a `text`")
        return None

    def label(self, case: Case, submit: Callable[[Message], object]) -> None:
        """Wait for the judge's scores, and submit them as feedback that carries its lists."""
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
            self._fail(_described(error)[:_LONGEST_ERROR])
        else:
            self._counts["labelled"] += 1
            self.failures_in_a_row, self._last_error = 0, ""
        self._seconds += time.monotonic() - started

    def status(self) -> dict[str, Any]:
        """The counts so far, as plain data. `last_error` is None unless the last call failed."""
        return {
            "judge": self._name,
            "budget": self._budget,
            **self._counts,
            "waiting": 0,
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

    def _skip(self, outcome: str, cause: str) -> None:
        if not self._counts[outcome]:
            log.warning("the judge skips a request, and any like it: %s", cause)
        self._counts[outcome] += 1

    def _fail(self, cause: str) -> None:
        if not self.failures_in_a_row:
            log.warning("the judge failed, which costs only its labels: %s", cause)
        self._counts["failed"] += 1
        self.failures_in_a_row, self._last_error = self.failures_in_a_row + 1, cause


def _described(error: BaseException) -> str:
    """Another's error may quote the query or a text, so only its type and its place are given."""
    kind = type(error).__name__
    if isinstance(error, UlaraError):
        return f"{kind}: {error}"
    expected = "expected a function of a query and texts that returns a number for each"
    return without_text(error, __file__) or f"{kind}: {expected}"


def judge_of(settings: JudgeSettings) -> Judge | None:
    """The judge that the settings name, if any."""
    return None if settings.judge is None else Judge(settings)


def judge_readings(status: Callable[[], Any]) -> list[Reading]:
    """The metrics of a judge, given the function that returns its status."""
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
