"""Gathering the lists of many files into requests."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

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


def check_length(length: int, topic: str, place: Place, limits: Limits) -> None:
    """Refuse a list that no message may hold."""
    if length > limits.max_items:
        raise InputError(
            f"{place}: the list for {topic[:60]!r} has {length} items, "
            f"and max_items is {limits.max_items}"
        )


def gather(answers: Iterable[RankedList], limits: Limits, *, own_order: bool) -> list[Entry]:
    """Requests by time if all have one; else as they first appear, or by their ids."""
    requests: dict[tuple[str, str], dict[str, RankedList]] = {}
    for answer in answers:
        request = requests.setdefault((answer.topic, answer.stream), {})
        first = request.setdefault(answer.ranking.ranker, answer)
        if first is not answer:
            raise InputError(
                f"{answer.place}: {answer.ranking.ranker!r} already has a list for "
                f"{answer.topic[:60]!r}, at {first.place}"
            )
        if len(request) > limits.max_rankers:
            raise InputError(
                f"{answer.place}: {answer.topic[:60]!r} has more rankers than max_rankers, "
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
        answers = [by_ranker[ranker] for ranker in sorted(by_ranker)]
        message = Message(
            topic,
            [answer.ranking for answer in answers],
            stream,
            time=min((each.time for each in answers if each.time is not None), default=None),
            query=next((each.query for each in answers if each.query), None),
        )
        yield Entry(message, min(answer.place for answer in answers))
