"""`{query: {item: number}}`, as ranx and BEIR save runs and judgments, and `{query: [item]}`."""

from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter

import msgspec

from ulara.replay.inputs.direction import runs_backwards
from ulara.replay.inputs.entries import Place
from ulara.replay.inputs.header import UnknownFormatError, listed
from ulara.replay.inputs.input_file import InputFile
from ulara.replay.inputs.requests import RankedList, check_length
from ulara.replay.inputs.table_options import Order
from ulara.schemas.codec import packed
from ulara.schemas.limits import Limits
from ulara.schemas.messages import Ranking

Items = dict[str, float] | list[str]

_Id = str | int
_Written = dict[str, float] | list[_Id | tuple[_Id, float]]
_BY_CHANCE = 1e-3
"""The order of a JSON object's keys means little, so only strong evidence overrules its numbers."""


def read_items(source: InputFile) -> Iterator[tuple[str, Items]]:
    """Yield each query with its items, which have numbers unless they are a list of ids."""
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
    if queries.pop("mteb_model_meta", None) is not None:
        queries = _only(source, _only(source, queries, "subset"), "split")
    for topic, raw in queries.items():
        try:
            items = msgspec.json.decode(raw, type=_Written)
        except msgspec.DecodeError as error:
            cause = f"query {topic[:60]!r} must hold a number for each item, or a list of ids"
            if str(error).startswith("Expected `float`, got `object`"):
                cause = f"{topic[:60]!r} is nested too deep for a query; take the part that is "
                raise source.error(0, cause + '{"query": {"item": number}}, as with `jq`') from None
            # In a folder, JSON that has lists is more often something else than a broken run.
            if bytes(raw).startswith(b"["):
                raise UnknownFormatError(f"{cause}: {error}") from None
            raise source.error(0, f"{cause}: {error}") from None
        yield topic, items if isinstance(items, dict) else _from_list(items)


def _only(source: InputFile, parts: dict[str, msgspec.Raw], kind: str) -> dict[str, msgspec.Raw]:
    """MTEB saves its predictions by subset, and then by split."""
    if len(parts) == 1 and bytes(only := next(iter(parts.values()))).startswith(b"{"):
        return msgspec.json.decode(only, type=dict[str, msgspec.Raw])
    raise source.error(0, f"expected one {kind}, but it has {listed([*parts])}; take one with `jq`")


def _from_list(items: list[_Id | tuple[_Id, float]]) -> Items:
    scores: dict[str, float] = {}
    for each in items:
        if not isinstance(each, tuple):
            return [str(one[0] if isinstance(one, tuple) else one) for one in items]
        scores.setdefault(str(each[0]), each[1])
    return scores


def read_json_run(
    source: InputFile, limits: Limits, order_by: Order | None
) -> Iterator[RankedList]:
    """Each query's list: as written if it has no scores, else by score and then id, descending."""
    place, rises, falls = Place(source.name), [], 0
    for topic, items in read_items(source):
        check_length(len(items), topic, place, limits)
        sizes = list(map(len, map(str.encode, (topic, *items))))
        if min(sizes) == 0 or max(sizes) > limits.max_id_bytes:
            cause = f"is empty or over max_id_bytes, which is {limits.max_id_bytes}"
            raise source.error(0, f"an id under query {topic[:60]!r} {cause}")
        ranking = Ranking("", list(items))
        if isinstance(items, dict):
            steps = list(pairwise(items.values()))
            rises.append(sum(earlier < later for earlier, later in steps))
            falls += (own_falls := sum(earlier > later for earlier, later in steps))
            if order_by == "rows":
                is_distance = bool(rises[-1] and not own_falls)
                ranking = Ranking("", list(items), list(items.values()), is_distance)
            else:
                pairs = sorted(items.items(), key=itemgetter(1, 0), reverse=True)
                ranking = Ranking("", [item for item, _ in pairs], [score for _, score in pairs])
        yield RankedList(topic, packed(ranking), place)
    if order_by is None and runs_backwards(rises, falls, _BY_CHANCE):
        raise source.error(
            0,
            "the numbers rise down every list, as ranks or distances do; give --order rows if the "
            "lists are best first, or --order values if higher is better",
        )
