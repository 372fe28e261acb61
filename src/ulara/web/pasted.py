"""Reading lists as a person pastes them, or saying in plain words why they cannot be read."""

import csv
import json
import re
from typing import Any

from ulara.schemas.codec import Decoder, encode_json
from ulara.schemas.errors import InvalidMessageError
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message

_OPTIONS = {"stream": str, "query": str, "request_id": str, "top": int, "offset": int}
"""Beside lists, these names are a request's fields if their values have these types."""
_TYPES = {
    "array": "a list",
    "object": "an object",
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
}


def pasted_request(text: str, stream: str, decoder: Decoder) -> Message:
    """Read lines of `ranker: id, id`, a JSON object of `{ranker: ids}`, or a request in JSON.

    The request is for `stream`, unless the text names another.
    """
    text = text.strip().removeprefix("\ufeff")
    value = _json(text) if text.startswith(("{", "[")) else _from_lines(text)
    if isinstance(value, list):
        if not all(isinstance(each, dict) for each in value):
            raise InvalidMessageError("Each list needs its ranker's name, as in `bm25: a, b, c`.")
        value = {"rankings": value}
    elif "rankings" not in value:
        value = _from_lists(value)
    if not value["rankings"]:
        raise InvalidMessageError("Paste at least one list, such as `bm25: a, b, c`.")
    try:
        return decoder.decode(
            encode_json(value | {"stream": value.get("stream") or stream}), json=True
        )
    except UnicodeEncodeError:
        raise InvalidMessageError("The text holds half of a character: check its \\u.") from None
    except InvalidMessageError as error:
        raise InvalidMessageError(_reworded(str(error))) from None


def _json(text: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = f"Line {line + error.lineno - 1}"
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


def _from_lists(by_name: dict[str, Any]) -> dict[str, Any]:
    options = {name: value for name, value in by_name.items() if type(value) is _OPTIONS.get(name)}
    lists = {name: value for name, value in by_name.items() if name not in options}
    for ranker, value in lists.items():
        if not isinstance(value, list | dict | None):
            raise InvalidMessageError(f'Ranker “{ranker}” needs a list of ids, as in ["a", "b"].')
    return options | {"rankings": as_rankings(lists)}


def _from_lines(text: str) -> dict[str, Any]:
    by_name: dict[str, Any] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        # A ranker's name and an id may both hold a colon, but seldom one with a space after it.
        name, colon, rest = map(str.strip, line.partition(": " if ": " in line else ":"))
        name = name.strip("\"'")
        if not (colon and name) or rest.startswith("//"):
            raise InvalidMessageError(f"Line {number}: write it as `ranker: id, id, id`.")
        if name in by_name:
            raise InvalidMessageError(f"Line {number}: “{name}” already has a line.")
        by_name[name] = _value(name, rest, number)
    return by_name


def _value(name: str, text: str, line: int) -> Any:
    """What follows the colon. Only commas separate ids, so an id may hold spaces."""
    if text.startswith(("[", "{")):
        return _json(text.removesuffix(","), line)
    if _OPTIONS.get(name) is str:
        return text.removesuffix(",").strip('"')
    if name in _OPTIONS and re.fullmatch(r"-?[0-9]{1,10},?", text):
        return int(text.removesuffix(","))
    try:
        [cells] = csv.reader([text], skipinitialspace=True, strict=True)
    except csv.Error:
        raise InvalidMessageError(
            f"Line {line}: a quotation mark is out of place, or an id is huge."
        ) from None
    return [cell.strip() for cell in cells if cell.strip()]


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
