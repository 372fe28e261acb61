"""From the rows of a run or a table to rankings."""

import logging
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.clicked import take_clicked
from ulara.replay.inputs.column_names import ORDERING_ROLES
from ulara.replay.inputs.doubts import check_order, check_rankers, check_rivals
from ulara.replay.inputs.entries import Place
from ulara.replay.inputs.header import listed
from ulara.replay.inputs.requests import RankedList, check_length
from ulara.replay.inputs.rows import Numbers, TableRows, grouped, to_arrow, to_numpy
from ulara.replay.inputs.table_options import Order
from ulara.replay.inputs.times import seconds
from ulara.schemas.codec import packed
from ulara.schemas.limits import Limits
from ulara.schemas.messages import DEFAULT_STREAM, LARGEST_RANK, LONGEST_NAME, Ranking

_log = logging.getLogger(__name__)


def read_ranked(rows: TableRows, limits: Limits, order_by: Order | None) -> Iterator[RankedList]:
    """Yield one list for each stream, request and ranker, in the order in which they first appear.

    Each column is taken out of `rows` once it has been used, which frees its memory.
    """
    if not len(rows.lines):
        return
    is_run = rows.header is None
    check_rivals(rows, judgments=False)
    for role in ("request", "item"):
        rows.require(role, limits.max_id_bytes, f"max_id_bytes, which is {limits.max_id_bytes}")
    _name_joined_runs(rows)
    check_rankers(rows)
    if "ranker" in rows.columns:
        rows.require("ranker", LONGEST_NAME, f"{LONGEST_NAME} bytes")
    is_clicked = take_clicked(rows)
    numbers = _take_numbers(rows, is_run=is_run and order_by != "rows")
    lists = grouped(rows.of("request", "stream", "ranker"))
    if order_by == "rows":
        numbers["rank"] = np.arange(len(lists), dtype=float)
    elif order_by is None:
        check_order(rows, lists, numbers)
    _set_aside_partial_scores(rows, lists, numbers)
    rows.columns["item"] = rows.columns["item"].combine_chunks()
    order = _best_first(rows, lists, numbers, is_run=is_run)
    bounds = np.append(0, np.cumsum(np.bincount(lists)))
    firsts = np.minimum.reduceat(order, bounds[:-1])
    names = (
        rows.columns.pop(role).take(to_arrow(firsts)).to_pylist()
        if role in rows.columns
        else [""] * len(firsts)
        for role in ("request", "stream", "ranker", "query")
    )
    heads = zip(rows.lines[firsts].tolist(), *names, strict=True)
    items = rows.columns.pop("item").take(to_arrow(order))
    texts = rows.columns.pop("text").take(to_arrow(order)) if "text" in rows.columns else None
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
        if is_run and "score" in own and order_by != "rows":
            # Scores tied in single precision may rise, and a list in which they do would lose them.
            own["score"] = np.minimum.accumulate(own["score"])
        clicked = None if is_clicked is None else dict(zip(ids, is_clicked[members], strict=True))
        if texts is not None:
            pairs = zip(ids, texts[start:end].to_pylist(), strict=True)
            ids = [{"id": item, "text": text} for item, text in pairs]
        ranking = packed(_ranking(ranker, ids, own))
        stream = stream or DEFAULT_STREAM
        yield RankedList(topic, ranking, place, stream, time, query, not is_run, clicked)


def _name_joined_runs(rows: TableRows) -> None:
    """Find the rankers of a file without a header that holds several runs.

    They repeat a rank or an item under two names. Names that only vary mean nothing.
    """
    voters, tags = (rows.columns.pop(role, None) for role in ("voter", "tag"))
    if voters is not None and rows.repeats_across(voters, "request", "rank"):
        # CLEF's runs have codes there, which tell no lists apart.
        pairs = grouped([*rows.of("request", "item"), voters])
        if pairs.max() + 1 == len(pairs):
            rows.columns["ranker"] = voters
            return
    if tags is not None and len(tags.unique()) > 1:
        signs = ("item", "rank")
        if any(rows.repeats_across(tags, "request", role) for role in signs):
            rows.columns["ranker"] = tags


def _mixed_up(rows: TableRows, items: list[str], own: dict[str, Numbers]) -> str | None:
    """Why a table's list seems to be several lists in one, if it does."""
    if len(set(items)) == len(items) or ("rank" in own and np.diff(own["rank"]).all()):
        return None
    if "time" in own and np.ptp(own["time"]):
        return "is asked at several times; add a request_id column, or name it with --column"
    header = rows.header
    if header and header.unread and "ranker" not in {*header.places, *header.chosen}:
        return (
            "repeats items; drop the repeats, or say with --column ranker=NAME which column tells "
            f"its lists apart: {listed(header.unread)}"
        )
    return None


def _take_numbers(rows: TableRows, *, is_run: bool) -> dict[str, Numbers]:
    """Return the numeric columns, in place of their text.

    A run's rank beside a score is only checked.
    """
    numbers = {}
    for role in filter(rows.columns.__contains__, (*ORDERING_ROLES, "time")):
        numbers[role] = seconds(rows) if role == "time" else rows.numbers(role)
        del rows.columns[role]
    if is_run and "score" in numbers:
        numbers.pop("rank", None)
    elif is_run and numbers["rank"].min() > 1:
        cause = "no rank is 1, so the third column may be scores; add a header that names it"
        raise rows.error(0, cause)
    return numbers


def _set_aside_partial_scores(rows: TableRows, lists: Numbers, numbers: dict[str, Numbers]) -> None:
    """A list that lacks some scores is fused by its order, if its ranks or its rows show that."""

    def by_list(flags: Numbers) -> Numbers:
        return np.bincount(lists, flags) > 0

    for role, sign in (("score", -1), ("distance", 1)):
        if role not in numbers or not (empty := np.isnan(numbers[role])).any():
            continue
        filled = np.flatnonzero(~empty)
        filled = filled[np.argsort(lists[filled], kind="stable")]
        is_unsorted = np.zeros(len(lists), bool)
        is_unsorted[filled[1:]] = (sign * np.diff(numbers[role][filled]) < 0) & (
            np.diff(lists[filled]) == 0
        )
        has_order = ~by_list(is_unsorted)
        if "rank" in numbers:
            has_order |= by_list(~np.isnan(numbers["rank"]))
        if (partial := by_list(empty) & by_list(~empty) & has_order).any():
            numbers[role] = np.where(partial[lists], np.nan, numbers[role])
            _log.warning(
                "%s: the %s is empty; lists that lack one are fused by their order: %d",
                Place(rows.source.name, int(rows.lines[(empty & partial[lists]).argmax()])),
                role,
                partial.sum(),
            )


def _best_first(
    rows: TableRows, lists: Numbers, numbers: dict[str, Numbers], *, is_run: bool
) -> Numbers:
    keys = {"list": lists}
    # Arrow sorts NaN last, so a column that a ranker leaves empty plays no part in its order.
    keys |= {role: numbers[role] for role in ORDERING_ROLES if role in numbers}
    if is_run and "score" in keys:
        # trec_eval holds scores in single precision, so those that differ by less are tied.
        with np.errstate(over="ignore"):
            keys["score"] = keys["score"].astype(np.float32)
    unordered = np.ones(len(lists), bool)
    for role in keys.keys() - {"list"}:
        unordered &= np.isnan(keys[role])
    if unordered.any():
        keys["row"] = np.where(unordered, np.arange(len(lists)), 0)
    names = [*keys, "item"]
    batch = pa.RecordBatch.from_arrays([*map(to_arrow, keys.values()), rows.columns["item"]], names)
    ways = [(name, "descending" if name in {"score", "item"} else "ascending") for name in names]
    return to_numpy(pc.sort_indices(batch, sort_keys=ways)).view(np.int64)


def _close_gaps(rows: TableRows, members: Numbers, own: dict[str, Numbers], role: str) -> None:
    """A list may leave a whole column empty, and give its time in only some rows."""
    empty = np.isnan(own[role])
    if empty.all():
        del own[role]
    elif role == "time":
        own[role] = own[role][~empty]
    elif empty.any():
        cause = f"the {role} is empty, but other rows of the same list have one"
        raise rows.error(int(members[empty].min()), cause)


def _ranking(ranker: str, items: list[Any], own: dict[str, Numbers]) -> Ranking:
    scores, ranks = own.get("score", own.get("distance")), own.get("rank")
    if scores is not None:
        is_distance = "score" not in own
        # Where ranks give the order, the values show which way is better, whatever their name.
        if ranks is not None and scores[0] != scores[-1]:
            steps = np.diff(scores)
            is_distance = bool((steps >= 0).all() or (is_distance and (steps > 0).any()))
        return Ranking(ranker, items, scores.tolist(), is_distance)
    if ranks is not None and not np.diff(ranks).all():
        ranks = np.minimum(ranks + max(0, 1 - ranks[0]), LARGEST_RANK)
        return Ranking(ranker, items, ranks=ranks.tolist())
    return Ranking(ranker, items)
