"""Whether a list's texts are about its query, which is worked out wherever the texts are.

A list is off topic if its first texts match several other recent queries as well as its own.
Only the answer leaves the process, and only hashes of the recent queries' words stay in it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ulara.fusion.batch import Requests
from ulara.fusion.hits import first_texts
from ulara.kernels.buffers import Buffers
from ulara.kernels.compiled import Indexes, Kernel, inlined, signed, unsigned
from ulara.kernels.overlap import overlap
from ulara.monitor.events import APART_WITHOUT_PAST
from ulara.monitor.symptom import record, records_of
from ulara.schemas.messages import NO_TOPIC, ON_TOPIC, OTHER_TOPICS, Message

_ITEMS, _CHARACTERS = 5, 300
"""So many of a list's first texts are read, each up to this length."""
_FEWEST_QUERIES, _QUERIES, _MOST_WORDS = 8, 16, 32
_RIVALS = 1 / 6
"""A list is off topic if over this share of the other queries match it as well as its own."""
_LETTERS = 5
"""Words are cut to this length, so that their endings matter little in any language."""
_PRIOR_WORDS = 3
"""Each query counts as having so many more words, so that a short one's luck does not win."""
_PLAIN_MATCH = 3
"""Texts plainly match a query if they hold half of the words that set it apart, or so many."""
_FOLLOWED = 8
"""All texts are read while over half of about so many requests that were read had a bad list."""
_SAMPLED_EVERY = 16
"""Where no lists are apart, texts are read in one request of so many, for faults that all share."""
_READ_AT_FIRST = 64
"""All texts of a stream's first requests are read, so that each ranker soon has a past."""
_SLOTS = 1024
_MARK, _LETTER, _UNSPACED = range(3)
_ASCII_KINDS = np.array([_LETTER if chr(code).isalnum() else _MARK for code in range(0x80)])
_END_OF_TEXT, _END_OF_LIST = "\0", "\1"

_RECENT = record(count="i8", sizes=("i8", _QUERIES), words=("u4", (_QUERIES, _MOST_WORDS)))
_SCRATCH = record(
    table=("u4", _SLOTS),  # a hash table of the recent queries' words
    queries=("u2", _SLOTS),  # by slot, a bit for each query that has the word
    last_text=("u2", _SLOTS),  # by slot, the last text that had the word
    words=("u4", _CHARACTERS + 1),  # the words of one text
    telling=("i4", _QUERIES),  # by query, how many of its words set it apart
    matches=("i4", _QUERIES),  # by query, how often the list's texts have those words
)


@inlined
def _read_character(text: bytearray, at: int) -> tuple[int, int, int]:
    """Return a character's bytes of UTF-8 as one number, its kind, and where the next begins."""
    code = signed(text[unsigned(at)])
    if code < 0x80:
        return code, _ASCII_KINDS[unsigned(code)], at + 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    for byte in range(at + 1, at + size):
        code = code << 8 | signed(text[unsigned(byte)])
    # These are Thai and Lao, and then the Japanese, Chinese and Korean scripts.
    if 0xE0B880 <= code < 0xE0BC80 or 0xE38180 <= code < 0xEE8080:
        return code, _UNSPACED, at + size
    return code, _MARK if code < 0xC380 or code >= 0xE28080 else _LETTER, at + size


@inlined
def _split(text: bytearray, at: int, words: Any) -> tuple[int, int]:
    """Hash the words of the text that begins here. Return their number, and where it stopped.

    Scripts without spaces give overlapping pairs of characters. The loop selects by arithmetic,
    since a branch at the end of each word would be mispredicted, and would double its time.
    """
    count, word, letters, last, code = 0, 0, 0, _MARK, 2
    while code > 1 and count < len(words):
        code, kind, at = _read_character(text, at)
        longer, goes_on = word * 8191 + code, (kind == last) & (kind == _LETTER)
        words[unsigned(count)] = (longer if kind == last else word) | 1 << 31
        count += (last != _MARK) & ~goes_on
        letters = letters * goes_on + 1
        word += (longer - word) & -signed(letters <= _LETTERS)
        word, last = code + ((word - code) & -signed(goes_on)), kind
    return count, at


@inlined
def _slot_of(table: Any, word: int) -> int:
    """Return the word's slot in a hash table, or else the free one that it would get."""
    slot = unsigned(signed(word) * 0x9E3779B1 >> 22 & _SLOTS - 1)
    while table[slot] and table[slot] != word:
        slot = unsigned(signed(slot) + 1 & _SLOTS - 1)
    return slot


@Kernel
def _add_query(text: bytearray, memory: records_of(_RECENT)) -> int:  # type: ignore[valid-type]
    """Make this one of the recent queries, unless it is already, and return its place."""
    recent = memory[0]
    own = recent.count % _QUERIES
    recent.sizes[own] = size = _split(text, 0, recent.words[own])[0]
    for other in range(_QUERIES):
        is_same = other != own and recent.sizes[other] == size
        for place in range(size if is_same else 0):
            is_same &= recent.words[other, place] == recent.words[own, place]
        if is_same:
            recent.sizes[own] = 0
            return other
    recent.count += 1
    return int(own)


@inlined
def _topic_of(recent: Any, work: Any, own: int) -> int:
    """Say which queries the list that was just read matches, and clear its matches."""
    others, rivals, matched = 0, 0, 0
    own_match = work.matches[own] / (work.telling[own] + _PRIOR_WORDS)
    for query in range(_QUERIES):
        match = work.matches[query] / (work.telling[query] + _PRIOR_WORDS)
        is_other, work.matches[query] = query != own and recent.sizes[query] > 0, 0
        others += is_other
        rivals += is_other and match >= own_match
        matched += is_other and match > 0
    if rivals <= _RIVALS * others:
        return ON_TOPIC
    return OTHER_TOPICS if matched > _RIVALS * others else NO_TOPIC


@inlined
def _is_plain_match(recent: Any, work: Any, own: int, first_text: int) -> bool:
    """Whether the texts from this one on hold enough of the query's words to rule out luck."""
    held = 0
    for place in range(recent.sizes[own]):
        held += work.last_text[_slot_of(work.table, recent.words[own, place])] >= first_text
    return bool(held >= min(work.telling[own] / 2, _PLAIN_MATCH))


@Kernel
def _judge(
    text: bytearray,
    own: int,
    memory: records_of(_RECENT),  # type: ignore[valid-type]
    scratch: records_of(_SCRATCH),  # type: ignore[valid-type]
    topics: Indexes,
) -> bool:
    """Judge each list in the text. Return False if the query has no word that sets it apart."""
    recent, work = memory[0], scratch[0]
    telling, matches = work.telling, work.matches
    for query in range(_QUERIES):
        for place in range(recent.sizes[query]):
            word = recent.words[query, place]
            slot = _slot_of(work.table, word)
            work.table[slot], work.queries[slot] = word, work.queries[slot] | 1 << query
    # A word that three of the queries have, such as "the", tells nothing.
    for query in range(_QUERIES):
        for place in range(recent.sizes[query]):
            slot = _slot_of(work.table, recent.words[query, place])
            but_first = work.queries[slot] & (work.queries[slot] - 1)
            if but_first & (but_first - 1):
                work.queries[slot] = 0
            telling[query] += work.queries[slot] > 0
    at, texts, lists, first_text, has_answer = 0, 0, 0, 1, False
    while lists < len(topics):
        (count, at), texts = _split(text, at, work.words), texts + 1
        for place in range(count):
            slot = _slot_of(work.table, work.words[place])
            if work.queries[slot] and work.last_text[slot] != texts:
                work.last_text[slot] = texts
                for query in range(_QUERIES):
                    matches[query] += work.queries[slot] >> query & 1
        if text[at - 1] == 1:
            topics[lists] = _topic_of(recent, work, own)
            if topics[lists] == ON_TOPIC:
                has_answer |= _is_plain_match(recent, work, own, first_text)
            lists, first_text = lists + 1, texts + 1
    # Keyword search matches a word or two of any query, even of one in another language. So such
    # a list is no better than the worst.
    worst = ON_TOPIC
    for topic in topics:
        worst = max(worst, topic)
    for each in range(0 if has_answer else lists):
        topics[each] = worst
    return bool(telling[own] > 0 and recent.count >= _FEWEST_QUERIES)


@Kernel
def _has_lists_apart(buffers: Buffers, position: int) -> bool:
    """Whether a list is apart from half its peers, as one is whenever the lists form two sides.

    Among many healthy lists, some one pair is nearly always apart.
    """
    request = buffers.requests[position]
    for one in range(request.first_list, request.end_list):
        first, peers, apart = buffers.lists[one], 0, 0
        for other in range(request.first_list, request.end_list):
            second = buffers.lists[other]
            if one != other and first.end > first.start and second.end > second.start:
                peers += 1
                apart += overlap(buffers, first, second) < APART_WITHOUT_PAST
        if apart and 2 * apart >= peers:
            return True
    return False


class TopicReader:
    """Reads the texts of one stream's requests, in their order."""

    def __init__(self) -> None:
        self._recent, self._requests, self._bad_share = np.zeros(1, _RECENT), 0, 0.0

    def read(self, requests: Requests, messages: Sequence[Message]) -> bool:
        """Set `off_topic` in the batch for the lists whose texts are read, and say if any were.

        A list that came with an answer keeps it.
        """
        has_read = False
        for position, message in enumerate(messages):
            if not message.query:
                continue
            query = _encoded(message.query[: 2 * _CHARACTERS] + _END_OF_TEXT)
            own = _add_query.run(query, self._recent)
            self._requests += 1
            # Probes are few, and a part of a request does not show whether its lists are apart.
            is_due = message.probe or message.expected or not self._requests % _SAMPLED_EVERY
            is_due = is_due or self._bad_share > 0.5 or self._requests <= _READ_AT_FIRST
            if is_due or _has_lists_apart.run(requests.buffers, requests.first + position):
                has_read |= self._read_lists(requests[position], message, own)
        return has_read

    def _read_lists(self, request: Requests, message: Message, own: int) -> bool:
        lists = {
            ranker: _END_OF_TEXT.join([text[:_CHARACTERS] for text in texts if text])
            for ranker, texts in first_texts(request, message, _ITEMS).items()
            if any(texts)
        }
        text = _encoded(_END_OF_LIST.join([*lists.values(), ""]))
        if not lists or text.count(ord(_END_OF_LIST)) > len(lists):
            return False
        topics = np.empty(len(lists), np.int32)
        if not _judge.run(text, own, self._recent, np.zeros(1, _SCRATCH), topics):
            return False
        found, known = dict(zip(lists, topics.tolist(), strict=True)), request.batch.off_topic
        self._bad_share += (any(found.values()) - self._bad_share) / _FOLLOWED
        for index, ranker in enumerate(request.rankers, request.batch.first_lists[request.first]):
            if ranker in found and known[index] < 0:
                known[index] = found[ranker]
        return True


def _encoded(text: str) -> bytearray:
    return bytearray(text.lower(), "utf-8", "replace")
