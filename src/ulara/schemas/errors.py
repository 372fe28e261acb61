"""Errors that a user can mend. Each one's text is a single line that names the cause."""

import traceback
from collections.abc import Collection, Iterable
from pathlib import Path

SHARE_A_SERVER = (
    "To learn in several processes, run one `ulara serve` and give each Aggregator(server=URL)"
)


class UlaraError(Exception):
    """The base of every error that ulara raises on purpose."""


class InvalidMessageError(UlaraError, ValueError):
    """A message is malformed or past a limit."""


class InputError(UlaraError, ValueError):
    """A file is missing or cannot be understood."""


class SettingsError(UlaraError, ValueError):
    """An option, a variable or the settings file holds something unusable."""


class StateError(UlaraError):
    """Stored state is corrupt, or comes from a newer release."""


class UnavailableError(UlaraError, ConnectionError):
    """Kafka, Redis or a shared server cannot be reached, or refuses us."""


class NoAnswerError(UnavailableError, TimeoutError):
    """No fuser has answered a request in time."""


def check_rankers(field: str, named: Iterable[object], rankers: Collection[str]) -> None:
    """Raise `InvalidMessageError` if a field names a ranker that its request does not have."""
    for name in named:
        if name not in rankers:
            known = ", ".join(sorted(map(repr, set(rankers)))) or "none"
            raise InvalidMessageError(
                f"`{field}` names {name!r:.260}, which is not among the request's rankers: "
                f"{known:.500}"
            )


def without_text(error: BaseException, caller: str) -> str | None:
    """Name the type and place of an error from a user's function, whose text may hold a secret.

    `caller` is the file that called the function. Returns None if the error arose there.
    """
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename != caller]
    if not frames:
        return None
    return f"{type(error).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"
