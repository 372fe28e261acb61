"""`{query: {item: number}}`, the JSON in which ranx and BEIR save runs and judgments."""

from collections.abc import Iterator

import msgspec

from ulara.replay.inputs.entries import Place
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.requests import RankedList, check_length
from ulara.schemas.codec import packed
from ulara.schemas.limits import Limits
from ulara.schemas.lists import as_rankings


def read_numbers(source: InputFile) -> Iterator[tuple[str, dict[str, float]]]:
    """Each query with its items' numbers."""
    text = b"".join(block for _, block in source.blocks(whole_lines=False))
    try:
        queries = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    except (msgspec.DecodeError, RecursionError) as error:
        byte = str(error).rpartition("(byte ")[2].rstrip(")")
        if not byte.isdigit():
            raise source.error(0, str(error)) from None
        at = int(byte)
        near = text[max(0, at - 20) : at + 20].decode(errors="replace")
        raise source.error(text.count(b"\n", 0, at) + 1, f"{error}, near {near!r}") from None
    for topic, items in queries.items():
        try:
            yield topic, msgspec.json.decode(items, type=dict[str, float])
        except msgspec.DecodeError as error:
            cause = f"query {topic[:60]!r} must hold a number for each item: {error}"
            raise source.error(0, cause) from None


def read_json_run(source: InputFile, limits: Limits) -> Iterator[RankedList]:
    """Each query's list, by score and then by id, both descending."""
    place = Place(source.name)
    for topic, scores in read_numbers(source):
        check_length(len(scores), topic, place, limits)
        sizes = list(map(len, map(str.encode, (topic, *scores))))
        if min(sizes) == 0 or max(sizes) > limits.max_id_bytes:
            cause = f"is empty or over max_id_bytes, which is {limits.max_id_bytes}"
            raise source.error(0, f"an id under query {topic[:60]!r} {cause}")
        yield RankedList(topic, packed(as_rankings({"": scores})[0]), place)
