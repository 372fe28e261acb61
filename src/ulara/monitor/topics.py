"""Whether a list's texts are about its query, which is worked out wherever the texts are.

A list is off topic if its first texts match several other recent queries as well as its own.
Only the answer leaves the process, and only hashes of the recent queries' words stay in it.
"""

from typing import Any

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.hits import first_texts
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Flags, Indexes, Kernel, inlined, signed, unsigned
from ulara.kernels.overlap import overlap
from ulara.monitor.events import APART_WITHOUT_PAST
from ulara.monitor.symptom import record, records_of
from ulara.schemas.messages import Message

_ITEMS, _CHARACTERS = 5, 300
"""So many of a list's first texts are read, each up to this length."""
_FEWEST_QUERIES, _QUERIES, _MOST_WORDS = 8, 16, 32
_RIVALS = 1 / 6
"""A list is off topic if over this share of the other queries match it as well as its own."""
_LETTERS = 5
"""Words are cut to this length, so that their endings matter little in any language."""
_PRIOR_WORDS = 3
"""Each query counts as having so many more words, so that a short one's luck does not win."""
_SAMPLED_EVERY = 16
"""Where no lists are apart, texts are read in one request of so many, for faults that all share."""
_SLOTS = 1024
_MARK, _LETTER, _UNSPACED = range(3)
_NEXT_TEXT, _NEXT_LIST = "\0", "\1"

_RECENT = record(count="i8", sizes=("i8", _QUERIES), words=("u4", (_QUERIES, _MOST_WORDS)))
_WORD = record(word="u4", queries="u4", last_text="i8")
"""`queries` has a bit for each recent query that has the word."""


@inlined
def _kind_of(code: int) -> int:
    """Classify a lower-case character, which is given as its bytes of UTF-8 in one number."""
    if code < 0x80:
        return _LETTER if 0x61 <= code <= 0x7A or 0x30 <= code <= 0x39 else _MARK
    # These are Thai and Lao, and then the Japanese, Chinese and Korean scripts.
    if 0xE0B880 <= code < 0xE0BC80 or 0xE38180 <= code < 0xEE8080:
        return _UNSPACED
    return _MARK if code < 0xC380 or code >= 0xE28080 else _LETTER


@inlined
def _next_word(text: bytearray, at: int) -> tuple[int, int]:
    """Return the hash of the next word in lower-case UTF-8, and where to go on.

    The hash is 0 at the end of a text. Scripts without spaces give overlapping pairs of characters.
    """
    word, letters, last = 0, 0, _MARK
    while at < len(text):
        code = signed(text[unsigned(at)])
        if code <= 1:
            break
        size = 1 if code < 0x80 else 2 if code < 0xE0 else 3 if code < 0xF0 else 4
        for byte in range(at + 1, min(at + size, len(text))):
            code = code << 8 | signed(text[unsigned(byte)])
        kind = _kind_of(code)
        if word and (kind != last or kind == _UNSPACED):
            return _hashed(word, code) if kind == last else word, at
        if kind != _MARK and letters < _LETTERS:
            word, letters, last = _hashed(word, code), letters + 1, kind
        at += size
    return word, at


@inlined
def _hashed(word: int, code: int) -> int:
    return ((word + code) * 0x9E3779B1 >> 7) & 0xFFFFFFFF | 1 << 31


@inlined
def _entry(table: Any, word: int) -> Any:
    """Return the word's entry in a hash table, or else the free one that it would get."""
    slot = word % _SLOTS
    while table[slot].word and table[slot].word != word:
        slot = (slot + 1) % _SLOTS
    return table[slot]


@Kernel
def _add_query(text: bytearray, memory: records_of(_RECENT)) -> int:  # type: ignore[valid-type]
    """Make this one of the recent queries, unless it is already, and return its place."""
    recent, at, size = memory[0], 0, 0
    own = recent.count % _QUERIES
    while size < _MOST_WORDS:
        word, at = _next_word(text, at)
        if not word:
            break
        recent.words[own, size], size = word, size + 1
    recent.sizes[own] = size
    for other in range(_QUERIES):
        is_same = other != own and recent.sizes[other] == size
        for place in range(size if is_same else 0):
            is_same &= recent.words[other, place] == recent.words[own, place]
        if is_same:
            recent.sizes[own] = 0
            return other
    recent.count += 1
    return int(own)


@Kernel
def _judge(
    text: bytearray,
    own: int,
    memory: records_of(_RECENT),  # type: ignore[valid-type]
    table: records_of(_WORD),  # type: ignore[valid-type]
    scratch: Indexes,
    off_topic: Flags,
) -> bool:
    """Judge each list in the text. Return False if the query has no word that sets it apart."""
    recent, words, matches = memory[0], scratch[:_QUERIES], scratch[_QUERIES:]
    for query in range(_QUERIES):
        for word in recent.words[query, : recent.sizes[query]]:
            entry = _entry(table, word)
            entry.word, entry.queries = word, entry.queries | 1 << query
    # A word that three of the queries have, such as "the", tells nothing.
    others = -1
    for query in range(_QUERIES):
        others += recent.sizes[query] > 0
        for word in recent.words[query, : recent.sizes[query]]:
            entry = _entry(table, word)
            but_first = entry.queries & (entry.queries - 1)
            if but_first & (but_first - 1):
                entry.queries = 0
            words[query] += entry.queries > 0
    at, texts = 0, 1
    for place in range(len(off_topic)):
        while at < len(text):
            word, at = _next_word(text, at)
            entry = _entry(table, word)
            for query in range(_QUERIES if entry.queries and entry.last_text != texts else 0):
                matches[query] += entry.queries >> query & 1
            entry.last_text = texts
            if not word:
                at, texts = at + 1, texts + 1
                if at > len(text) or text[at - 1] == 1:
                    break
        rivals, own_match = -1, matches[own] / (words[own] + _PRIOR_WORDS)
        for query in range(_QUERIES):
            match = matches[query] / (words[query] + _PRIOR_WORDS)
            rivals += recent.sizes[query] > 0 and match >= own_match
        off_topic[place] = rivals > _RIVALS * others
        for query in range(_QUERIES):
            matches[query] = 0
    return bool(words[own] > 0 and recent.count >= _FEWEST_QUERIES)


@Kernel
def _has_lists_apart(buffers: Buffers, position: int) -> bool:
    request = buffers.requests[position]
    for one in range(request.first_list, request.end_list):
        for other in range(request.first_list, one):
            first, second = buffers.lists[one], buffers.lists[other]
            is_pair = first.end > first.start and second.end > second.start
            if is_pair and overlap(buffers, first, second) < APART_WITHOUT_PAST:
                return True
    return False


class TopicReader:
    """Reads the texts of one stream's requests, in their order."""

    def __init__(self) -> None:
        self._recent, self._requests = np.zeros(1, _RECENT), 0

    def read(self, request: Requests, message: Message) -> dict[str, bool]:
        """By ranker, whether its list is off topic, for those whose texts are read now.

        The batch that holds the request is told too. A list that came with an answer keeps it.
        """
        if not message.query:
            return {}
        own = _add_query.run(_encoded(message.query[: 2 * _CHARACTERS]), self._recent)
        self._requests += 1
        # Probes are few, and a part of a request does not show whether its lists are apart.
        is_due = message.probe or message.expected or not self._requests % _SAMPLED_EVERY
        if not (is_due or _has_lists_apart.run(request.buffers, request.first)):
            return {}
        lists = {
            ranker: _NEXT_TEXT.join([text[:_CHARACTERS] for text in texts if text])
            for ranker, texts in first_texts(request, message, _ITEMS).items()
            if any(texts)
        }
        if (text := _NEXT_LIST.join(lists.values())).count(_NEXT_LIST) >= len(lists):
            return {}
        scratch = np.zeros(_SLOTS, _WORD), np.zeros(2 * _QUERIES, np.int32)
        off_topic = np.zeros(len(lists), bool)
        if not _judge.run(_encoded(text), own, self._recent, *scratch, off_topic):
            return {}
        found, known = dict(zip(lists, off_topic.tolist(), strict=True)), request.lists["off_topic"]
        for place, ranker in enumerate(request.rankers):
            if ranker in found and known[place] < 0:
                known[place] = found[ranker]
        return found


def _encoded(text: str) -> bytearray:
    return bytearray(text.lower(), "utf-8", "replace")
