"""Everything that users give as INPUT…, as one sequence of messages."""

import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from ulara.replay.inputs.column_names import ORDERING_ROLES, ROLES
from ulara.replay.inputs.entries import BadLine, Entry
from ulara.replay.inputs.formats import ColumnLayout, Format, detect
from ulara.replay.inputs.header import Header, UnknownFormatError, listed
from ulara.replay.inputs.input_file import STANDARD_INPUT, InputFile, opened, reading
from ulara.replay.inputs.json_run import read_json_run
from ulara.replay.inputs.log import read_log
from ulara.replay.inputs.paths import find_files, natural, ranker_names
from ulara.replay.inputs.requests import RankedList, gather
from ulara.replay.inputs.table_options import TableOptions
from ulara.replay.inputs.ubi import UbiVisits, is_ubi
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InputError
from ulara.schemas.limits import Limits

OnProgress = Callable[[int, int | None], None]

_JUDGMENTS_NAME = re.compile(r"qrel|judge?ments", re.IGNORECASE)
_RUN_NAME = re.compile(r"\.(run|trec|res)(\.gz)?$", re.IGNORECASE)
_ORDERING_NAME = re.compile(r"score|rank|distance|similarity", re.IGNORECASE)
_LINES_BETWEEN_REPORTS = 64

_log = logging.getLogger(__name__)


class _JudgmentsError(UnknownFormatError):
    def __init__(self) -> None:
        super().__init__("these are judgments, not rankings; give them with --qrels")


def read_messages(
    paths: Iterable[str | os.PathLike[str]],
    limits: Limits,
    on_progress: OnProgress | None = None,
    *,
    qrels: Path | None = None,
    decoder: Decoder | None = None,
    options: TableOptions | None = None,
    has_other_requests: bool = False,
) -> Iterator[Entry | BadLine]:
    """Yield the requests of all runs and tables, then the lines of each log in the order given.

    A visit from a UBI file comes right after its request.

    Runs and tables are checked before anything is yielded, and a fault in one raises `InputError`.

    Args:
        paths: Files and folders; `-` is standard input.
        limits: What no message may pass. Any `Settings` will do.
        on_progress: Is given the bytes done and their total, which is None for a pipe.
        qrels: A file to leave out, since judgments can pass for a run, and a perfect one.
        decoder: Reads the lines of logs, in place of one made from `limits`.
        options: Which columns have which roles, where their names do not settle that.
        has_other_requests: Whether the messages join a stream that has requests of its own. UBI's
            pages then never stand in for requests.
    """
    paths, options = list(paths), options or TableOptions()
    files = find_files(paths)
    if qrels:
        files = {path: named for path, named in files.items() if path.resolve() != qrels.resolve()}
    progress = _Progress(files, on_progress)
    with ExitStack() as pipes:
        logs: dict[Path, InputFile | None] = {}
        lists: dict[Path, list[RankedList]] = {}
        left_out: list[str] = []
        visits = UbiVisits(limits)
        for path, named in files.items():
            with ExitStack() as stack:
                source = stack.enter_context(opened(path))
                if is_ubi(source):
                    visits.read(source)
                    progress.advance(progress.sizes.get(path, 0))
                    continue
                found = _examine(source, limits, options, left_out.append, named=named)
                if found is None:
                    logs[path] = None
                    if path not in progress.sizes:
                        # A pipe cannot be opened twice, and a folder of logs cannot all stay open.
                        logs[path] = source
                        pipes.push(stack.pop_all())
                    continue
            if found:
                lists[path] = found
            progress.advance(progress.sizes.get(path, 0) / (2 if path in lists else 1))
        if not (lists or logs or visits.has_read):
            cause = f"there are no rankings in {', '.join(map(str, paths))}"
            raise InputError(": ".join([cause, *left_out[:1]]))
        for why in left_out:
            _log.warning("%s", why)
        entries = _requests(lists, limits)
        options.check_all_found()
        # The other half of the runs' bytes is counted as their requests are taken.
        share = sum(progress.sizes.get(path, 0) for path in lists) / 2 / max(len(entries), 1)
        lists.clear()
        rest = _in_turn(entries, share, logs, progress, decoder or Decoder(limits))
        yield from visits.among(rest, has_requests=has_other_requests) if visits.has_read else rest


def _in_turn(
    entries: list[Entry],
    share: float,
    logs: dict[Path, InputFile | None],
    progress: "_Progress",
    decoder: Decoder,
) -> Iterator[Entry | BadLine]:
    """Yield the entries, each of which is `share` bytes of progress, and then the logs' lines."""
    entries.reverse()
    while entries:
        yield entries.pop()
        progress.advance(share)
    for path, pipe in logs.items():
        with ExitStack() as stack, reading(path):
            yield from progress.follow(pipe or stack.enter_context(opened(path)), decoder)


def _examine(
    source: InputFile,
    limits: Limits,
    options: TableOptions,
    leave_out: Callable[[str], None],
    *,
    named: bool,
) -> list[RankedList] | None:
    """Return a file's lists, which are none if it is left out, or None if it is a log."""
    try:
        layout = detect(source, options, named=named)
        if layout is Format.LOG:
            return None
        if not named and _named_like_judgments(source.path, layout):
            return []
        if layout is not Format.EMPTY and (
            found := _lists(source, layout, limits, options, named=named)
        ):
            return found
        leave_out(f"{source.name} is empty")
    except UnknownFormatError as error:
        if named or _RUN_NAME.search(source.name):
            raise source.error(0, str(error)) from None
        if not isinstance(error, _JudgmentsError):
            leave_out(f"{source.name} is left out: {error}")
    return []


def _named_like_judgments(path: Path, layout: Format | ColumnLayout) -> bool:
    """Whether the name marks judgments, which in JSON or three columns look just like a run."""
    is_trec_run = isinstance(layout, ColumnLayout) and "tag" in layout.columns
    marked = _JUDGMENTS_NAME.search(path.name) or path.parent.name.lower() == "qrels"
    return bool(marked) and not is_trec_run


def _lists(
    source: InputFile,
    layout: Format | ColumnLayout,
    limits: Limits,
    options: TableOptions,
    *,
    named: bool,
) -> list[RankedList]:
    if layout is Format.JSON_RUN:
        return list(read_json_run(source, limits, options.order))
    if isinstance(layout, ColumnLayout) and layout.like_judgments:
        raise _JudgmentsError
    # Lists of queries and trec_eval's results would otherwise pass for rankers.
    unsure = UnknownFormatError("it has no rank column; name the file itself if it holds rankings")
    if (
        not named
        and isinstance(layout, ColumnLayout)
        and not (layout.header or layout.columns.keys() & {"rank", "ranker"})
    ):
        raise unsure
    # Arrow is imported only here, so that a log starts without it.
    from ulara.replay.inputs.columns import read_rows
    from ulara.replay.inputs.ranked import read_ranked

    rows = read_rows(source, layout, options)
    if rows.header and rows.columns.keys().isdisjoint(ORDERING_ROLES):
        if "grade" in rows.columns:
            raise _JudgmentsError
        if not named and "ranker" not in rows.columns:
            raise unsure
        if options.order != "rows":
            _check_row_order(source, rows.header)
    found = list(read_ranked(rows, limits, options.order))
    if rows.header:
        rows.header.report(source.name, ROLES.keys() - {"grade"})
    return found


def _check_row_order(source: InputFile, header: Header) -> None:
    """Ask or warn before the rows' order is taken as the ranking, if a column goes unread."""
    if meant := list(filter(_ORDERING_NAME.search, header.unread)):
        question = (
            f"cannot tell what orders the lists; say so with --column score=NAME, rank=NAME or "
            f"distance=NAME, for one of {listed(meant)}, or give --order rows"
        )
        raise source.error(0, header.question(question))
    if header.unread:
        _log.warning(
            "%s has no rank, score or distance column, so the order of its rows is the ranking",
            source.name,
        )


def _requests(lists: dict[Path, list[RankedList]], limits: Limits) -> list[Entry]:
    names = ranker_names(path for path, found in lists.items() if not found[0].ranking.ranker)
    for path, name in names.items():
        for each in lists[path]:
            each.ranking.ranker = name
    _warn_of_unshared_topics({path: lists[path] for path in names})
    files = sorted(lists, key=lambda path: natural(str(path)))
    # Tables that each hold one ranker are runs in another format.
    own_order = len(names) < 2 and all(found[0].in_table for found in lists.values())
    return gather((each for path in files for each in lists[path]), limits, own_order=own_order)


def _warn_of_unshared_topics(runs: dict[Path, list[RankedList]]) -> None:
    """Warn of a run whose topics no other has, as when one has 7 and the other 7.0."""
    holders = Counter(each.topic for found in runs.values() for each in found)
    for found in runs.values():
        if len(runs) > 1 and all(holders[each.topic] == 1 for each in found):
            name, topic = found[0].place.file, found[0].topic[:60]
            _log.warning("%s shares no topic with another run; its own are like %r", name, topic)


class _Progress:
    def __init__(self, files: dict[Path, bool], report: OnProgress | None) -> None:
        self.sizes = {
            path: path.stat().st_size for path in files if path != STANDARD_INPUT and path.is_file()
        }
        self._total = sum(self.sizes.values()) if len(self.sizes) == len(files) else None
        self._done = 0.0
        self._report = report

    def advance(self, amount: float) -> None:
        self._done += amount
        if self._report:
            self._report(round(self._done), self._total)

    def follow(self, log: InputFile, decoder: Decoder) -> Iterator[Entry | BadLine]:
        counted = 0
        for number, entry in enumerate(read_log(log, decoder), 1):
            yield entry
            if number % _LINES_BETWEEN_REPORTS == 0:
                self.advance((position := log.position()) - counted)
                counted = position
        self.advance(log.position() - counted)
