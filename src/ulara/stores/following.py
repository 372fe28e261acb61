"""Keeping a copy of weights that are learned elsewhere, through outages."""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from ulara.schemas.errors import UlaraError

_REPORT_SECONDS = 10.0

log = logging.getLogger(__name__)


class Follower(ABC):
    """Polls Redis or a server. A failure leaves the last weights in force, and `age` grows."""

    def __init__(self, poll_seconds: float) -> None:
        self._poll_seconds = poll_seconds
        self._confirmed = time.monotonic()
        """When the last refresh that succeeded began."""

    @property
    def age(self) -> float:
        """Seconds since the weights were known to be the latest, or else since the start."""
        return time.monotonic() - self._confirmed

    @abstractmethod
    def refresh(self) -> None:
        """Fetch what has changed, or raise a `UlaraError`."""

    def follow(self, is_stopped_within: Callable[[float], bool]) -> None:
        """Refresh again and again, logging any lasting failure."""
        reported = -math.inf
        while not is_stopped_within(self._poll_seconds):
            try:
                self.refresh()
            except UlaraError as error:
                if self.age > 1 and time.monotonic() > reported + _REPORT_SECONDS:
                    log.warning("going on with weights that are %.0f s old: %s", self.age, error)
                    reported = time.monotonic()
            else:
                if reported > -math.inf:
                    log.info("the weights are current again")
                reported = -math.inf
