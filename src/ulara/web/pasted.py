"""Lists as a person pastes them."""

from typing import Any

import msgspec

from ulara.schemas.codec import Decoder, encode_json
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message, Ranking


def pasted_request(text: str, decoder: Decoder) -> Message:
    """From lines of `ranker: id, id`, a JSON object of `{ranker: ids}`, or a request in JSON."""
    text = text.strip()
    request = _from_json(text) if text.startswith("{") else {"rankings": _from_lines(text)}
    if not request["rankings"]:
        raise InvalidMessageError("paste at least one list, such as `bm25: a, b, c`")
    return decoder.decode(encode_json(request), json=True)


def _from_json(text: str) -> dict[str, Any]:
    try:
        value = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidMessageError(str(error)) from None
    return {"rankings": value["rankings"] if "rankings" in value else as_rankings(value)}


def _from_lines(text: str) -> list[Ranking]:
    rankings = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        # A ranker's name and an id may both hold a colon, but seldom one with a space after it.
        ranker, colon, rest = line.partition(": " if ": " in line else ":")
        if not (colon and ranker.strip()):
            raise InvalidMessageError(f"line {number}: expected `ranker: id, id, …`")
        items = map(str.strip, rest.split("," if "," in rest else None))
        rankings.append(Ranking(ranker.strip(), list(filter(None, items))))
    return rankings
