"""What the commands that read INPUT… share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

import typer

from ulara.cli.terminal import note
from ulara.schemas.errors import SettingsError

Inputs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="INPUT...",
        help="Logs, runs, tables or folders of them; - is standard input.",
        show_default=False,
    ),
]
LearnFirst = Annotated[
    bool, typer.Option("--learn-first", help="Learn everything and then fuse, as the paper does.")
]
FixedWeights = Annotated[
    list[str] | None,
    typer.Option("--fixed-weight", metavar="RANKER=W", help="A ranker's weight; may be repeated."),
]

_OUTCOMES = {
    "repeated_requests": "repeated requests, left out",
    "repeated_parts": "repeated parts of split requests, left out",
    "late_parts": "parts that came after their join had closed, left out",
    "joins_timed_out": "split requests fused without all their rankers",
    "reused_names": "requests under an id that was already used, processed as new",
    "repeated_feedback": "repeated feedback, left out",
    "unmatched_feedback": "feedback that found no request, or none of its items",
    "streams_evicted": "streams forgotten to stay within the limits",
    "rankers_evicted": "rankers forgotten to stay within the limits",
}


def parse_weights(pairs: list[str] | None) -> dict[str, float] | None:
    """`{ranker: weight}` from the values of `--fixed-weight`."""
    weights = {}
    for pair in pairs or ():
        ranker, _, weight = pair.rpartition("=")
        try:
            weights[ranker] = float(weight if ranker else "")
        except ValueError:
            raise SettingsError(f"--fixed-weight {pair}: write it as RANKER=NUMBER") from None
    return weights or None


def note_outcomes(counts: Mapping[str, int]) -> None:
    """Say what was not simply fused and learned from."""
    for outcome, count in sorted(counts.items()):
        if count > 0 and outcome in _OUTCOMES:
            note(f"{_OUTCOMES[outcome]}: {count}")


def note_unused_weights(weights: Mapping[str, float], rankers: Iterable[Iterable[str]]) -> None:
    """A misspelt name leaves its ranker at 1. `rankers` has those of each stream."""
    if unused := set(weights).difference(*rankers):
        note(f"fixed weights for rankers that are not in the input: {', '.join(sorted(unused))}")


class BadLines:
    """Reports each unusable line as it comes, and fails the command once the rest is done."""

    def __init__(self) -> None:
        self._count = 0

    def __call__(self, line: object) -> None:
        """Report one line."""
        self._count += 1
        note(line)

    def fail_if_any(self) -> None:
        """End with a non-zero status if a line was reported."""
        if self._count:
            note(f"unusable messages, left out: {self._count}")
            raise typer.Exit(1)
