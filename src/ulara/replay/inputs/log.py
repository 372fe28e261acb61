"""JSON Lines logs, a line at a time."""

import re
from collections.abc import Iterator
from itertools import count

from ulara.replay.inputs.entries import BadLine, Entry, Place
from ulara.replay.inputs.input_file import InputFile
from ulara.schemas.decoder import Decoder
from ulara.schemas.errors import InvalidMessageError

_SKIPPED_AT_ONCE = 2**16
# Texts are matched too, so that the words are not taken from inside one.
_TEXT_OR_NO_NUMBER = re.compile(r'("(?:[^"\\]|\\.)*+"?)|NaN|-?Infinity')


def read_log(source: InputFile, decoder: Decoder) -> Iterator[Entry | BadLine]:
    """Each line's message, or why it is not one. Blank lines are passed over."""
    most = decoder.max_bytes
    for number in count(1):
        line = source.readline(most + 1)
        if not line:
            return
        place = Place(source.name, number)
        if len(line) > most and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = source.readline(_SKIPPED_AT_ONCE)
            yield BadLine(f"the line is longer than max_message_bytes, which is {most}", place)
        elif line := line.strip():
            yield _decoded(line, decoder, place)


def _decoded(line: str, decoder: Decoder, place: Place) -> Entry | BadLine:
    try:
        return Entry(decoder.decode(line.encode(), json=True), place)
    except UnicodeEncodeError:
        return BadLine("the text is not UTF-8", place)
    except InvalidMessageError as error:
        if (strict := with_nulls(line)) != line:
            return _decoded(strict, decoder, place)
        return BadLine(str(error), place)


def with_nulls(text: str) -> str:
    """Return JSON with null for NaN and Infinity, which Python writes though JSON lacks them."""
    if "NaN" not in text and "Infinity" not in text:
        return text
    return _TEXT_OR_NO_NUMBER.sub(lambda found: found[1] or "null", text)
