"""Gathering the lists of many files into requests."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ulara.replay.inputs.clicked import visit_to
from ulara.replay.inputs.entries import Entry, Place
from ulara.replay.inputs.paths import natural
from ulara.schemas.errors import InputError
from ulara.schemas.limits import Limits
from ulara.schemas.messages import DEFAULT_STREAM, Message, Ranking


@dataclass(slots=True)
class RankedList:
    """One ranker's list for one request. `ranking.ranker` is empty if the file is to name it."""

    topic: str
    ranking: Ranking
    place: Place
    stream: str = DEFAULT_STREAM
    time: float | None = None
    query: str = ""
    in_table: bool = False
    clicked: dict[str, bool] | None = None
    """By id, in the list's order, whether the item was clicked."""


def check_length(length: int, topic: str, place: Place, limits: Limits) -> None:
    """Refuse a list that no message may hold."""
    if length > limits.max_items:
        raise InputError(
            f"{place}: the list for {topic[:60]!r} has {length} items, "
            f"and max_items is {limits.max_items}"
        )


def gather(lists: Iterable[RankedList], limits: Limits, *, own_order: bool) -> list[Entry]:
    """Return the requests by time if all have one; else by id, or with `own_order` as read."""
    requests: dict[tuple[str, str], dict[str, RankedList]] = {}
    for each in lists:
        request = requests.setdefault((each.topic, each.stream), {})
        first = request.setdefault(each.ranking.ranker, each)
        if first is not each:
            raise InputError(
                f"{each.place}: {each.ranking.ranker!r} already has a list for "
                f"{each.topic[:60]!r}, at {first.place}"
            )
        if len(request) > limits.max_rankers:
            raise InputError(
                f"{each.place}: {each.topic[:60]!r} has more rankers than max_rankers, "
                f"which is {limits.max_rankers}"
            )
    entries = list(_entries(requests))
    if not own_order:
        entries.sort(key=lambda entry: (natural(entry.message.request_id), entry.message.stream))
    if all(entry.message.time is not None for entry in entries):
        entries.sort(key=lambda entry: entry.message.time or 0)
    return entries


def _entries(requests: dict[tuple[str, str], dict[str, RankedList]]) -> Iterator[Entry]:
    for (topic, stream), by_ranker in requests.items():
        lists = [by_ranker[ranker] for ranker in sorted(by_ranker)]
        message = Message(
            topic,
            [each.ranking for each in lists],
            stream,
            time=min((each.time for each in lists if each.time is not None), default=None),
            query=next((each.query for each in lists if each.query), None),
        )
        yield (entry := Entry(message, min(each.place for each in lists)))
        # Sorting is stable, so the feedback stays right after its request.
        if clicked := [each.clicked for each in lists if each.clicked is not None]:
            yield Entry(visit_to(message, clicked), entry.place)
