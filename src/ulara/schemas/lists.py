"""The ways in which a Python caller may hand over a request's lists."""

from collections.abc import Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.messages import ItemId, Ranking

Answer = Sequence[ItemId] | Sequence[tuple[ItemId, float]] | Mapping[Any, float] | None
Lists = Mapping[str, Answer] | Iterable[Ranking] | Iterable[Mapping[str, Any]]


def as_rankings(lists: Lists) -> list[Ranking]:
    """Rankings from `{ranker: answer}`, or from `Ranking`s or dicts with a ranking's fields.

    An answer is a list of ids, a list of (id, score), `{id: score}`, or None for a failure.
    """
    if type(lists) is dict or isinstance(lists, Mapping):
        return [
            Ranking(ranker, answer)
            if type(answer) is list and answer and type(answer[0]) is str
            else _from_answer(ranker, answer)
            for ranker, answer in lists.items()
        ]
    try:
        return [each if isinstance(each, Ranking) else Ranking(**each) for each in lists]
    except TypeError as error:
        raise InvalidMessageError(f"expected {{ranker: ids}} or rankings: {error}") from None


def _from_answer(ranker: str, answer: Any) -> Ranking:
    try:
        if type(answer) is not list:
            if answer is None:
                return Ranking(ranker, failed=True)
            if isinstance(answer, str | bytes | set | frozenset):
                raise TypeError(f"a {type(answer).__name__} is not a ranking")
            if isinstance(answer, Mapping):
                # Scores alone give the order, so ties fall as they do in trec_eval.
                pairs = ((str(item), score) for item, score in answer.items())
                answer = sorted(pairs, key=itemgetter(1, 0), reverse=True)
            else:
                answer = answer.tolist() if hasattr(answer, "tolist") else list(answer)
        if answer and isinstance(answer[0], tuple | list):
            items, scores = zip(*answer, strict=True)
            return Ranking(ranker, items, scores)
    except (TypeError, ValueError) as error:
        raise InvalidMessageError(
            f"ranker {ranker!r}: expected ids or (id, score) pairs, best first: {error}"
        ) from None
    return Ranking(ranker, answer)
