"""The refit policy, which says for every driver when a stream's labels are fitted again."""

from collections.abc import Container
from math import inf

SMALL_TRAINING_SET = 64
"""Up to this many labelled requests, every new label takes effect at once."""
_LABELS_TO_REFIT = 1 / 8
_REQUESTS_TO_REFIT = 8
"""The changes and requests that make a fit due grow with the training set, as its cost does."""
LONGEST_WAIT_SECONDS = 10
"""On a quiet stream nothing else would make the last few labels due."""


class RefitPolicy:
    """Remembers each stream's last fit, and keeps the streams whose next fit is due.

    A driver without a clock leaves out `now`, so that equal logs give equal fits.
    """

    def __init__(self, fitted_at: dict[str, int] | None = None) -> None:
        self.fitted_at = fitted_at or {}
        """By stream, how many requests it had had at its last fit."""
        self.due: set[str] = set()
        self._deadlines: dict[str, float] = {}
        self._failed: set[str] = set()

    def consider(
        self, stream: str, *, size: int, changes: int, requests: int, now: float | None = None
    ) -> bool:
        """Mark the stream as due if a fit is worth its cost, and return whether it is due.

        `size` counts its labelled requests, `changes` the changes of labels that no fit has seen,
        and `requests` all the requests that it has had.
        """
        since = requests - self.fitted_at.get(stream, 0)
        work = changes / _LABELS_TO_REFIT + since / _REQUESTS_TO_REFIT
        is_worthwhile = stream not in self._failed and (size <= SMALL_TRAINING_SET or work >= size)
        is_overdue = now is not None and now > self._deadlines.get(stream, -inf)
        if changes and (is_worthwhile or is_overdue):
            self.due.add(stream)
        return stream in self.due

    @staticmethod
    def can_postpone(size: int) -> bool:
        """Whether the next label's fit may wait for the stream's next request, at no loss.

        A small training set is due at every label, and only the last fit in a row is ever used.
        """
        return size < SMALL_TRAINING_SET

    def note_fit(
        self, stream: str, requests: int, now: float | None = None, *, has_failed: bool = False
    ) -> None:
        """Note a fit. One that failed is tried again only after the longest wait."""
        self.due.discard(stream)
        self.fitted_at[stream] = requests
        (self._failed.add if has_failed else self._failed.discard)(stream)
        if now is not None:
            self._deadlines[stream] = now + LONGEST_WAIT_SECONDS

    def keep_only(self, streams: Container[str]) -> None:
        """Forget every other stream."""
        for stream in [name for name in {*self.fitted_at, *self.due} if name not in streams]:
            self.fitted_at.pop(stream, None)
            self._deadlines.pop(stream, None)
            self.due.discard(stream)
            self._failed.discard(stream)
