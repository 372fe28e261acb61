"""A ranker answers a query that it has had before, in the same context, with another list."""

from typing import Any

from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Kernel, inlined, signed, unsigned
from ulara.monitor import heads
from ulara.monitor.rows import Column
from ulara.monitor.seen import Seen
from ulara.monitor.symptom import Numbers, Records, Symptom, record, records_of, register

NAME = "another-answer"
MOST_QUERIES = 64
"""So many frequent queries' answers are remembered for each ranker."""
_SAME_FROM = 0.85
"""An answer whose cosine with the last reaches this is the same, give or take a swap or two."""
_MOST_CREDIT = 8
"""An answer gains a credit when it is asked for, and loses one when a query wants its room."""
_REPLACED_AFTER = 128
"""An odd list may be the start of a fault, so it replaces the old one only after so many lists."""
_WAIT_AFTER_ODD = 8
"""For the same reason, so many new queries are passed over after one, unless a usual list comes."""
_SHOWN_ITEMS, _SHOWN_BYTES = 5, 128
_CUT = 255
"""In place of the size of a shown id, this says that the rest of the bytes are its beginning."""

_ANSWERS = record(
    count="i8",
    hand="i8",
    wait="i8",
    keys=("u4", MOST_QUERIES),
    credit=("u1", MOST_QUERIES),
    differs_since=("i8", MOST_QUERIES),
    heads=("u2", (MOST_QUERIES, heads.TOP)),
    shown=("u1", (MOST_QUERIES, _SHOWN_BYTES)),
)


@inlined
def _entry_of(answers: Any, key: int, may_enter: bool) -> int:
    """Return the query's entry, or -1. A query that repeats may gain one, by the CLOCK policy."""
    for entry in range(MOST_QUERIES):
        if answers.keys[entry] == key:
            answers.credit[entry] = min(answers.credit[entry] + 1, _MOST_CREDIT)
            return entry
    answers.wait = max(answers.wait - 1, 0)
    if answers.wait or not may_enter:
        return -1
    entry, answers.hand = answers.hand, (answers.hand + 1) % MOST_QUERIES
    if answers.credit[entry]:
        answers.credit[entry] -= 1
        return -1
    answers.keys[entry], answers.credit[entry], answers.heads[entry, 0] = key, 1, 0
    return signed(entry)


@inlined
def _keep_ids(shown: Any, buffers: Buffers, own: Any) -> None:
    """Keep a list's first ids for examples, each after its size and 1, and end with a 0."""
    at = 0
    for entry in range(own.start, min(own.end, own.start + _SHOWN_ITEMS)):
        item = buffers.items[unsigned(buffers.item[unsigned(entry)])]
        size = min(signed(item.size), _SHOWN_BYTES - 1 - at)
        if size < item.size and at:
            break
        shown[at] = size + 1 if size == item.size else _CUT
        for byte in range(size):
            shown[at + 1 + byte] = buffers.text[unsigned(item.at + byte)]
        at += size + 1
    if at < _SHOWN_BYTES:
        shown[at] = 0


@Kernel
def _measure(seen: Seen, buffers: Buffers, memory: records_of(_ANSWERS), out: Column) -> None:  # type: ignore[valid-type]
    for row in range(len(out)):
        for slot in range(len(memory) if seen.is_repeat[row] else 0):
            head, answers, is_well = seen.heads[row, slot], memory[slot], not seen.is_doubted[slot]
            entry = _entry_of(answers, seen.keys[row], is_well) if head[0] else -1
            if entry < 0:
                continue
            answers.count += 1
            if answers.heads[entry, 0]:
                likeness = heads.cosine(head, answers.heads[entry])
                out[row, slot] = 1 - likeness
                answers.wait = _WAIT_AFTER_ODD * (likeness < _SAME_FROM)
                if likeness < _SAME_FROM:
                    since = answers.differs_since[entry] or answers.count
                    answers.differs_since[entry] = since
                    is_well &= answers.count >= since + _REPLACED_AFTER
            if is_well:
                heads.copy(answers.heads[entry], head)
                answers.differs_since[entry] = 0
                _keep_ids(answers.shown[entry], buffers, buffers.lists[seen.positions[row, slot]])


def earlier_ids(answers: Records, key: int) -> list[str] | None:
    """Return the first ids that one ranker used to give for a query, if they are remembered."""
    if not (found := answers["shown"][answers["keys"] == key]).size:
        return None
    text, ids = found[0].tobytes(), []
    while text and text[0]:
        ids.append(text[1 : text[0]].decode(errors="ignore") + "…" * (text[0] == _CUT))
        text = text[text[0] :]
    return ids


def _limit(mean: Numbers, deviation: Numbers) -> Numbers:
    """A ranker that never quite repeats itself is held to its own standard, if it has one yet."""
    limit: Numbers = 1 - _SAME_FROM * (1 - mean)
    limit[limit != limit] = 1 - _SAME_FROM
    return limit


register(
    Symptom(
        NAME,
        "It returns other results than before for the same queries.",
        _measure,
        _limit,
        memory=_ANSWERS,
        needs_repeats=True,
    )
)
