"""From the rows of a run or a table to rankings."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ulara.replay.inputs.entries import Place
from ulara.replay.inputs.requests import Answer, check_length
from ulara.replay.inputs.rows import Numbers, Rows, to_arrow, to_numpy
from ulara.replay.inputs.times import seconds
from ulara.schemas.codec import packed
from ulara.schemas.limits import Limits
from ulara.schemas.messages import DEFAULT_STREAM, LARGEST_RANK, LONGEST_NAME, Ranking


def read_ranked(rows: Rows, limits: Limits, *, is_run: bool) -> Iterator[Answer]:
    """One answer for each stream, request and ranker, in the order in which they first appear."""
    if not len(rows.lines):
        return
    for role in ("topic", "item"):
        rows.require(role, limits.max_id_bytes, f"max_id_bytes, which is {limits.max_id_bytes}")
    if "tag" in rows.columns and _holds_several_runs(rows):
        rows.columns["ranker"] = rows.columns["tag"]
    if "ranker" in rows.columns:
        rows.require("ranker", LONGEST_NAME, f"{LONGEST_NAME} bytes")
    numbers: dict[str, Numbers] = {
        role: rows.numbers(role) for role in ("rank", "score", "distance") if role in rows.columns
    }
    if is_run:
        _settle_run(rows, numbers)
    if "time" in rows.columns:
        numbers["time"] = seconds(rows)
    lists = _grouped(rows, "topic", "stream", "ranker")
    order = _best_first(rows, lists, numbers, is_run=is_run)
    items = rows.columns["item"].take(to_arrow(order))
    for start, end in pairwise([0, *np.cumsum(np.bincount(lists)).tolist()]):
        members = order[start:end]
        first = int(members.min())
        topic, stream, ranker, query = (
            rows.columns[role][first].as_py() if role in rows.columns else ""
            for role in ("topic", "stream", "ranker", "query")
        )
        place = Place(rows.source.name, int(rows.lines[first]))
        check_length(end - start, topic, place, limits)
        if len(stream) > LONGEST_NAME:
            raise rows.error(first, f"the stream's name is over {LONGEST_NAME} characters")
        own = _own_numbers(rows, members, numbers)
        ids = items[start:end].to_pylist()
        time = float(own["time"].min()) if "time" in own else None
        if not is_run and (cause := _mixed_up(rows, ids, own)):
            raise rows.error(first, f"{topic[:60]!r} {cause}")
        if is_run and "score" in own:
            # Scores tied in single precision may rise, and a list in which they do would lose them.
            own["score"] = np.minimum.accumulate(own["score"])
        ranking = packed(_ranking(ranker, ids, own))
        yield Answer(topic, ranking, place, stream or DEFAULT_STREAM, time, query, not is_run)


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
    if rows.has_other_columns and "ranker" not in rows.columns:
        return "repeats items; call the column that tells its lists apart `ranker`, or drop repeats"
    return None


def _settle_run(rows: Rows, numbers: dict[str, Numbers]) -> None:
    """Leave the one column that orders a run. A rank beside a score is only checked."""
    if "score" in numbers:
        numbers.pop("rank", None)
    elif numbers["rank"].min() > 1:
        cause = "no rank is 1, so the third column may be scores; add a header that names it"
        raise rows.error(0, cause)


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


def _own_numbers(rows: Rows, members: Numbers, numbers: dict[str, Numbers]) -> dict[str, Numbers]:
    """One list's columns, less those that it leaves empty."""
    own = {}
    for role, column in numbers.items():
        values = column[members]
        empty = np.isnan(values)
        if empty.all():
            continue
        if role != "time" and empty.any():
            cause = f"the {role} is empty, but other rows of the same list have one"
            raise rows.error(int(members[empty].min()), cause)
        own[role] = values[~empty]
    return own


def _ranking(ranker: str, items: list[str], own: dict[str, Numbers]) -> Ranking:
    scores, ranks = own.get("score", own.get("distance")), own.get("rank")
    if scores is not None:
        rising = ranks is not None and scores[0] < scores[-1] and (np.diff(scores) >= 0).all()
        return Ranking(ranker, items, scores.tolist(), bool(rising) or "score" not in own)
    if ranks is not None and not np.diff(ranks).all():
        ranks = np.minimum(ranks + max(0, 1 - ranks[0]), LARGEST_RANK)
        return Ranking(ranker, items, ranks=ranks.tolist())
    return Ranking(ranker, items)
