"""Files of User Behavior Insights queries and events, each search's gathered into one visit."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from ulara.replay.inputs.entries import BadLine, Entry, Place
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.log import with_nulls
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.feedback import actions_of
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Message, Ranking
from ulara.schemas.settings import Settings
from ulara.schemas.ubi import UbiReader, json_values, records_in

SHOWN = "shown"
"""Without a log of the rankers' lists, the page itself is the list of a ranker with this name."""
_FIELD = re.compile(r'"(\w+)"\s*:')
_UBI_FIELD = re.compile(r"action_name|query_response_(hit|objects?)_ids")
_UBI_INDEX = re.compile(r'"_index"\s*:\s*"[^"]*ubi_(queries|events)')
_ATTRIBUTES = {"query_attributes", "event_attributes"}
"""A site may put any names inside these, and so also the ones that ulara's messages have."""
_PLAIN_QUERY = {
    *("application", "object_id_field", "query_id", "query_response_id"),
    *("session_id", "timestamp", "user_id", "user_query"),
}
_BULK_ACTION = re.compile(r'\{\s*"(index|create)"\s*:')
_PREVIEW_LINES = 60


def _is_spread(line: str) -> bool:
    """Whether a JSON value goes on after this line."""
    return line.rstrip().endswith(("[", "{", ","))


def is_ubi(source: InputFile) -> bool:
    """Whether the first record is UBI's. A live pipe must not wait for more lines than that."""
    preview = () if source.is_parquet else source.preview()
    lines = (line for line in map(str.strip, preview) if line and not _BULK_ACTION.match(line))
    if not (text := next(lines, "")).startswith(("{", "[")):
        return False
    if _is_spread(text):
        text += "".join(islice(lines, _PREVIEW_LINES))
    names = set(_FIELD.findall(text))
    if "rankings" in names or ("request_id" in names and names.isdisjoint(_ATTRIBUTES)):
        return False
    is_query = "user_query" in names and ("client_id" in names or names <= _PLAIN_QUERY)
    has_sign = names & _ATTRIBUTES or any(map(_UBI_FIELD.fullmatch, names))
    return bool(is_query or has_sign or _UBI_INDEX.search(text))


class UbiVisits:
    """The visits in all the files. Queries and events may come in any file, in any order."""

    def __init__(self, limits: Limits) -> None:
        self._reader = UbiReader(limits if isinstance(limits, Settings) else Settings())
        self._visits: dict[str, Entry] = {}
        self._bad_lines: list[BadLine] = []
        self.has_read = False

    def read(self, source: InputFile) -> None:
        """Take a file of JSON Lines, or of one JSON value."""
        self.has_read, lines = True, list(iter(lambda: source.readline(-1), ""))
        if _is_spread(next(filter(str.strip, lines), "")):
            lines = ["".join(lines)]
        for number, line in enumerate(lines, len(lines) > 1):
            place = Place(source.name, number)
            try:
                values = json_values(with_nulls(line).encode(errors="surrogateescape"))
            except InvalidMessageError as error:
                self._bad_lines.append(BadLine(str(error), place))
                continue
            records = [each for value in values for each in records_in(value)]
            for position, record in enumerate(records, 1):
                try:
                    if message := self._reader.feedback(record):
                        self._add(message, place)
                except InvalidMessageError as error:
                    which = f"record {position}: " if len(records) > 1 else ""
                    self._bad_lines.append(BadLine(f"{which}{error}", place))

    def _add(self, new: Message, place: Place) -> None:
        visit, _ = self._visits.setdefault(new.request_id, Entry(Message(new.request_id), place))
        is_query = not new.actions
        for name in ("time", "query", "visitor", "shown"):
            value = getattr(new, name)
            if value is not None and (is_query or getattr(visit, name) is None):
                setattr(visit, name, value)
        actions: dict[str, list[str]] = {}
        for item, name in dict.fromkeys(actions_of(visit) + actions_of(new)):
            actions.setdefault(item, []).append(name)
        visit.actions, visit.clicks = actions or None, []
        if new.places:
            visit.places = {**(visit.places or {}), **new.places}

    def among(
        self, entries: Iterable[Entry | BadLine], *, has_requests: bool
    ) -> Iterator[Entry | BadLine]:
        """Put each visit right after its request, and the rest at the end, by their times.

        If there are no requests, here or elsewhere, each page stands in for its own.
        """
        yield from self._bad_lines
        for entry in entries:
            yield entry
            if isinstance(entry, Entry) and not entry.message.is_feedback:
                has_requests = True
                if found := self._visits.pop(entry.message.request_id, None):
                    request = entry.message
                    visit = replace(found.message, stream=request.stream, time=request.time)
                    yield Entry(visit, found.place)
        for visit, place in sorted(self._visits.values(), key=lambda each: each.message.time or 0):
            if visit.shown and not has_requests:
                request = Message(visit.request_id, [Ranking(SHOWN, visit.shown)], time=visit.time)
                yield Entry(replace(request, query=visit.query, visitor=visit.visitor), place)
            yield Entry(visit, place)
