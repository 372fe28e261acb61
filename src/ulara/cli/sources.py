"""What the commands that read INPUT… share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ulara.cli.terminal import note

if TYPE_CHECKING:
    from ulara.engine.local import LocalEngine
    from ulara.replay.inputs import TableOptions
    from ulara.schemas.settings import Settings

_MOST_BAD_LINES_SHOWN = 100
_PANEL = "Reading tables"

Inputs = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="INPUT",
        help="Logs, runs, tables or folders of them; - is standard input.",
        show_default=False,
    ),
]
LearnFirst = Annotated[
    bool, typer.Option("--learn-first", help="Learn everything and then fuse, as the paper does.")
]
Column = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME",
        help="The column for request, item, rank, score, distance, ranker, stream, time, query or "
        "grade; no NAME for none. May be repeated.",
        rich_help_panel=_PANEL,
    ),
]
Grade = Annotated[
    list[str] | None,
    typer.Option(
        metavar="WORD=N",
        help="The grade that a word in the judgments stands for; may be repeated.",
        rich_help_panel=_PANEL,
    ),
]
Order = Annotated[
    Literal["rows", "values"] | None,
    typer.Option(
        help="With `rows`, each list is written best first. With `values`, its ranks, scores or "
        "distances decide.",
        rich_help_panel=_PANEL,
    ),
]

_OUTCOMES = {
    "repeated_requests": "repeated requests, left out",
    "repeated_parts": "repeated parts of split requests, left out",
    "probes": "probes, which are not fused",
    "late_parts": "parts that came after their join had closed, left out",
    "joins_timed_out": "split requests fused without all their rankers",
    "reused_names": "requests under an id that was already used, processed as new",
    "repeated_feedback": "repeated feedback, left out",
    "unmatched_feedback": "feedback that found no request, or none of its items",
    "streams_evicted": "streams forgotten to stay within the limits",
    "rankers_evicted": "rankers forgotten to stay within the limits",
}


def table_options(column: Column, grade: Grade, order: Order) -> "TableOptions":
    """Return how tables are read. The columns that are used are named on stderr."""
    from ulara.replay.inputs import TableOptions

    return TableOptions(column or (), grade or (), order, on_columns=note)


def read_state(path: Path) -> bytes:
    """Return the saved state in a file, which may be gzipped or a pipe."""
    from ulara.replay.inputs.input_file import opened
    from ulara.stores.state_file import saved_state

    with opened(path) as source:
        return saved_state(path, source.binary)


def engine_from(settings: "Settings", state: Path | None) -> "LocalEngine":
    """Return an engine that goes on from a saved state, or else a fresh one."""
    from ulara.engine.local import LocalEngine

    return LocalEngine(settings, read_state(state), str(state)) if state else LocalEngine(settings)


def note_outcomes(counts: Mapping[str, int]) -> None:
    """Say what was not simply fused and learned from."""
    for outcome, count in sorted(counts.items()):
        if count > 0 and outcome in _OUTCOMES:
            note(f"{_OUTCOMES[outcome]}: {count}")


def note_unused_weights(weights: Mapping[str, float], rankers: Iterable[Iterable[str]]) -> None:
    """Warn of fixed weights that name no ranker of any stream, and so are probably misspelt."""
    if unused := set(weights).difference(*rankers):
        note(f"fixed weights for rankers that are not in the input: {', '.join(sorted(unused))}")


class BadLines:
    """Reports the first unusable lines as they come, and fails the command at its end."""

    def __init__(self) -> None:
        self._count = 0
        self._is_total_noted = False

    def __call__(self, line: object) -> None:
        """Report one line."""
        self._count += 1
        if self._count <= _MOST_BAD_LINES_SHOWN:
            note(line)

    def note_total(self) -> None:
        """Say once how many lines were reported, if any were."""
        if self._count and not self._is_total_noted:
            note(f"unusable messages, left out: {self._count}")
            self._is_total_noted = True

    def fail_if_any(self) -> None:
        """End with a non-zero status if a line was reported."""
        self.note_total()
        if self._count:
            raise typer.Exit(1)
