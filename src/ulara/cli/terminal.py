"""What commands say on the terminal. Notes and progress go to stderr, results to stdout."""

import logging
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

_TEXT_WIDTH = 80
_recordings: list[list[str]] = []


def plain(text: object) -> str:
    """Text with its control characters escaped, so that a name cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def note(text: object) -> None:
    """Write one line on stderr."""
    print(f"ulara: {plain(text)}", file=sys.stderr)
    for recording in _recordings:
        recording.append(plain(text))


@contextmanager
def recording_notes() -> Iterator[list[str]]:
    """Yield a list that gets a copy of each note made within the block."""
    _recordings.append([])
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def print_text(text: str, style: str = "") -> None:
    """Write a line on stdout. Nothing in it is read as markup."""
    from rich.console import Console
    from rich.text import Text

    Console().print(Text(plain(text), style), soft_wrap=True)


class Notes(logging.Handler):
    """Prints logged warnings as notes, in commands that set up no logging of their own."""

    def emit(self, record: logging.LogRecord) -> None:
        note(record.getMessage())


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Let SIGTERM end the block as Ctrl-C does, so that no unfinished file is left behind."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


@contextmanager
def progress_bar(label: str, *, shown: bool = True) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function to call with the work done and its total. It draws only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda _done, _total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[str]], footnote: str = ""
) -> None:
    """Print a table with names in its first column. No cell is read as markup or cut short."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for place, name in enumerate(header):
        table.add_column(Text(plain(name)), justify="right" if place else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 1000)
    console.print(Text(plain(title), "bold"), table)
    console.print(Text(f"{plain(footnote)}\n" if footnote else "", "dim"), width=_TEXT_WIDTH)
