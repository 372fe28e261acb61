"""From the rows of a run or a table to rankings."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.entries import Place
from ulara.replay.inputs.requests import RankedList, check_length
from ulara.replay.inputs.rows import Numbers, Rows, to_arrow, to_numpy
from ulara.replay.inputs.times import seconds
from ulara.schemas.codec import packed
from ulara.schemas.limits import Limits
from ulara.schemas.messages import DEFAULT_STREAM, LARGEST_RANK, LONGEST_NAME, Ranking


def read_ranked(rows: Rows, limits: Limits, *, is_run: bool) -> Iterator[RankedList]:
    """One answer for each stream, request and ranker, in the order in which they first appear.

    Each column is taken out of `rows` once it has been used, which frees its memory.
    """
    if not len(rows.lines):
        return
    for role in ("topic", "item"):
        rows.require(role, limits.max_id_bytes, f"max_id_bytes, which is {limits.max_id_bytes}")
    if "tag" in rows.columns and _holds_several_runs(rows):
        rows.columns["ranker"] = rows.columns["tag"]
    rows.columns.pop("tag", None)
    if "ranker" in rows.columns:
        rows.require("ranker", LONGEST_NAME, f"{LONGEST_NAME} bytes")
    numbers = _take_numbers(rows, is_run=is_run)
    lists = _grouped(rows, "topic", "stream", "ranker")
    rows.columns["item"] = rows.columns["item"].combine_chunks()
    order = _best_first(rows, lists, numbers, is_run=is_run)
    bounds = np.append(0, np.cumsum(np.bincount(lists)))
    firsts = np.minimum.reduceat(order, bounds[:-1])
    names = (
        rows.columns.pop(role).take(to_arrow(firsts)).to_pylist()
        if role in rows.columns
        else [""] * len(firsts)
        for role in ("topic", "stream", "ranker", "query")
    )
    heads = zip(rows.lines[firsts].tolist(), *names, strict=True)
    items = rows.columns.pop("item").take(to_arrow(order))
    with_gaps = [role for role, column in numbers.items() if np.isnan(column).any()]
    for (start, end), head in zip(pairwise(bounds.tolist()), heads, strict=True):
        line, topic, stream, ranker, query = head
        place, members = Place(rows.source.name, line), order[start:end]
        check_length(end - start, topic, place, limits)
        if len(stream) > LONGEST_NAME:
            raise rows.source.error(line, f"the stream's name is over {LONGEST_NAME} characters")
        own = {role: column[members] for role, column in numbers.items()}
        for role in with_gaps:
            _close_gaps(rows, members, own, role)
        ids = items[start:end].to_pylist()
        time = float(own["time"].min()) if "time" in own else None
        if not is_run and (cause := _mixed_up(rows, ids, own)):
            raise rows.source.error(line, f"{topic[:60]!r} {cause}")
        if is_run and "score" in own:
            # Scores tied in single precision may rise, and a list in which they do would lose them.
            own["score"] = np.minimum.accumulate(own["score"])
        ranking = packed(_ranking(ranker, ids, own))
        yield RankedList(topic, ranking, place, stream or DEFAULT_STREAM, time, query, not is_run)


def _grouped(rows: Rows, *roles: str) -> Numbers:
    """A number for each row, shared by rows that agree in `roles`, in order of appearance."""
    groups, _ = rows.distinct(roles[0])
    for role in filter(rows.columns.__contains__, roles[1:]):
        codes, texts = rows.distinct(role)
        pairs = groups.astype(np.int64) * len(texts) + codes
        groups = to_numpy(to_arrow(pairs).dictionary_encode().indices)
    return groups


def _holds_several_runs(rows: Rows) -> bool:
    """Runs joined by `cat` repeat an item or a rank under two tags. Other tags mean nothing."""
    return len(rows.columns["tag"].unique()) > 1 and any(
        _grouped(rows, "topic", role, "tag").max() > _grouped(rows, "topic", role).max()
        for role in ("item", "rank")
    )


def _mixed_up(rows: Rows, items: list[str], own: dict[str, Numbers]) -> str | None:
    """Why a table's list seems to be several lists in one, if it does."""
    if len(set(items)) == len(items) or ("rank" in own and np.diff(own["rank"]).all()):
        return None
    if "time" in own and np.ptp(own["time"]):
        return "is asked at several times; add a request_id column"
    if rows.unread and "ranker" not in rows.columns:
        return "repeats items; call the column that tells its lists apart `ranker`, or drop repeats"
    return None


def _take_numbers(rows: Rows, *, is_run: bool) -> dict[str, Numbers]:
    """The numeric columns, in place of their text. A run's rank beside a score is only checked."""
    numbers = {}
    for role in filter(rows.columns.__contains__, ("rank", "score", "distance", "time")):
        numbers[role] = seconds(rows) if role == "time" else rows.numbers(role)
        del rows.columns[role]
    if is_run and "score" in numbers:
        numbers.pop("rank", None)
    elif is_run and numbers["rank"].min() > 1:
        cause = "no rank is 1, so the third column may be scores; add a header that names it"
        raise rows.error(0, cause)
    return numbers


def _best_first(
    rows: Rows, lists: Numbers, numbers: dict[str, Numbers], *, is_run: bool
) -> Numbers:
    keys = {"list": lists}
    # Arrow sorts NaN last, so a column that a ranker leaves empty plays no part in its order.
    keys |= {role: numbers[role] for role in ("rank", "score", "distance") if role in numbers}
    if is_run and "score" in keys:
        # trec_eval holds scores in single precision, so those that differ by less are tied.
        with np.errstate(over="ignore"):
            keys["score"] = keys["score"].astype(np.float32)
    unordered = np.ones(len(lists), bool)
    for role in keys.keys() - {"list"}:
        unordered &= np.isnan(keys[role])
    if unordered.any():
        keys["row"] = np.where(unordered, rows.lines, 0)
    names = [*keys, "item"]
    batch = pa.RecordBatch.from_arrays([*map(to_arrow, keys.values()), rows.columns["item"]], names)
    ways = [(name, "descending" if name in {"score", "item"} else "ascending") for name in names]
    return to_numpy(pc.sort_indices(batch, sort_keys=ways)).view(np.int64)


def _close_gaps(rows: Rows, members: Numbers, own: dict[str, Numbers], role: str) -> None:
    """A list may leave a whole column empty, and give its time in only some rows."""
    empty = np.isnan(own[role])
    if empty.all():
        del own[role]
    elif role == "time":
        own[role] = own[role][~empty]
    elif empty.any():
        cause = f"the {role} is empty, but other rows of the same list have one"
        raise rows.error(int(members[empty].min()), cause)


def _ranking(ranker: str, items: list[str], own: dict[str, Numbers]) -> Ranking:
    scores, ranks = own.get("score", own.get("distance")), own.get("rank")
    if scores is not None:
        rising = ranks is not None and scores[0] < scores[-1] and (np.diff(scores) >= 0).all()
        return Ranking(ranker, items, scores.tolist(), bool(rising) or "score" not in own)
    if ranks is not None and not np.diff(ranks).all():
        ranks = np.minimum(ranks + max(0, 1 - ranks[0]), LARGEST_RANK)
        return Ranking(ranker, items, ranks=ranks.tolist())
    return Ranking(ranker, items)
