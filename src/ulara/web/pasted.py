"""Reading lists as a person pastes them, or saying in plain words why they cannot be read."""

import json
import re
from collections import Counter
from typing import Any

from ulara.schemas.codec import encode_json
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message

_DOUBTFUL = re.compile(r"""[\s'"“”‘’;|\[\]{}()]|[:=]-?\d*\.\d+$""")
"""In a line, these may be part of an id, or may be quotes, another separator or a score."""
_OPTIONS = ("stream", "query", "request_id", "top", "offset")
_AS_JSON = '`{"bm25": ["a", "b"], "dense": {"b": 0.9, "c": 0.4}}`'
_TYPES = {
    "array": "a list",
    "object": "an object",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
}


def pasted_request(text: str, stream: str, decoder: Decoder, query: str = "") -> Message:
    """Read lines of `ranker: id, id`, a JSON object of `{ranker: ids}`, or a request in JSON.

    The request is for `stream`, unless it is whole and names another. `query` is given apart.
    """
    text = text.strip().removeprefix("\ufeff")
    if text.startswith("["):
        raise InvalidMessageError(f"Give each list its ranker's name, as in {_AS_JSON}.")
    value = _json(text) if text.startswith("{") else _from_lines(text)
    if not (text.startswith("{") and "rankings" in value):
        value = _from_lists(value)
    if not value["rankings"]:
        raise InvalidMessageError("Paste at least one list, such as `bm25: a, b, c`.")
    if query and value.setdefault("query", query) != query:
        raise InvalidMessageError("The request has a `query` of its own, so empty the Query field.")
    try:
        return decoder.decode(
            encode_json(value | {"stream": value.get("stream") or stream}), json=True
        )
    except UnicodeEncodeError:
        raise InvalidMessageError("The text holds half of a character: check its \\u.") from None
    except InvalidMessageError as error:
        raise InvalidMessageError(_reworded(str(error))) from None


def _json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except InvalidMessageError:
        raise
    except json.JSONDecodeError as error:
        place = f"Line {error.lineno}"
        if error.pos >= len(text):
            raise InvalidMessageError(f"{place}: a closing bracket is missing.") from None
        raise InvalidMessageError(
            f"{place}: this is not JSON, from `{text[error.pos :][:20].splitlines()[0]}` on. "
            "Put names and ids in double quotes, with commas between them."
        ) from None
    except (RecursionError, ValueError):
        raise InvalidMessageError(
            "The JSON is nested too deeply, or a number is too long."
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes twice would replace its first value without a word."""
    for name, count in Counter(name for name, _ in pairs).most_common(1):
        if count > 1:
            raise InvalidMessageError(f"“{name}” is named twice. Give each its own name.")
    return dict(pairs)


def _from_lists(by_name: dict[str, Any]) -> dict[str, Any]:
    for ranker, value in by_name.items():
        if ranker in _OPTIONS:
            raise InvalidMessageError(
                f"To set `{ranker}`, paste a whole request in JSON, with its lists in `rankings`."
            )
        if not isinstance(value, list | dict | None):
            raise InvalidMessageError(f'Ranker “{ranker}” needs a list of ids, as in ["a", "b"].')
    return {"rankings": as_rankings(by_name)}


def _from_lines(text: str) -> dict[str, Any]:
    pairs = []
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        # A ranker's name and an id may both hold a colon, but not one with a space after it.
        name, colon, rest = map(str.strip, f"{line} ".partition(": "))
        if not (colon and name) or name[0] in "'\"":
            raise InvalidMessageError(f"Line {number}: write it as `ranker: id, id, id`.")
        ids = list(filter(None, map(str.strip, rest.split(","))))
        if doubtful := next(filter(_DOUBTFUL.search, ids), None):
            raise InvalidMessageError(
                f"Line {number}: is “{doubtful[:80]}” one id? A line takes plain ids with commas "
                f"between them. For any other ids, or for scores, paste JSON: {_AS_JSON}."
            )
        pairs.append((name, ids))
    return _without_repeats(pairs)


def _reworded(cause: str) -> str:
    """The decoder names types and places as a programmer would."""

    def in_words(types: re.Match[str]) -> str:
        names = [name for name in types[1].split(" | ") if name != "null"] or ["null"]
        return " or ".join(_TYPES.get(name, name) for name in names)

    fault, _, place = cause.partition(" - at `$.")
    if fault.startswith("Expected"):
        fault = re.sub(r"`([a-z| ]+)`", in_words, fault).replace("Expected", "expected", 1)
    fault = fault.replace("Object missing required field", "it lacks")
    return f"At `{place}: {fault}." if place else fault
