import math
import random
from itertools import chain

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from ulara import InvalidMessageError, Ranking
from ulara.fusion.batch import Batch, Requests
from ulara.schemas.codec import packed
from ulara.schemas.limits import Limits

LIMITS = Limits(max_rankers=3, max_items=5, max_id_bytes=30)
SIZES = st.sampled_from([0, 1, 2, 3, 4, 8, 15, 16, 31, 32, 255, 256, 2**16])


def read(*rankings):
    request = Batch(Limits()).one(rankings)
    return request, request.ids(request.buffers.item[request.entries])


def raw(value):
    return Raw(msgpack.packb(value))


@given(
    lists=st.lists(
        st.lists(
            st.text(min_size=1, max_size=20) | st.integers(-(2**63), 2**64 - 1) | st.integers(-3, 3)
        ),
        max_size=4,
    ),
    pack=st.booleans(),
)
def test_ids_are_numbered_exactly_as_python_would(lists, pack):
    rankings = [Ranking(f"r{index}", items) for index, items in enumerate(lists)]
    request, ids = read(*(map(packed, rankings) if pack else rankings))
    expected = [item for items in lists for item in dict.fromkeys(map(str, items))]
    assert ids == expected
    assert len(set(request.buffers.item[request.entries])) == len(set(expected))


@pytest.mark.parametrize("size", [1, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49])
def test_every_byte_of_an_id_counts(size):
    for place in range(size):
        items = ["x" * place + chr(code) + "x" * (size - place - 1) for code in range(128)]
        random.Random(place).shuffle(items)
        # So many in so small a table meet in its slots, where only their bytes tell them apart.
        request, ids = read(Ranking("A", items), Ranking("B", items[::-1]))
        assert (ids, request.pool_sizes[0]) == (items + items[::-1], 128)
        spoilt = bytearray(msgpack.packb([items[0]]))
        spoilt[place - size] = 0xFF
        assert "UTF-8" in Batch(Limits()).load([[Ranking("A", Raw(spoilt))]])[0]


@given(
    st.lists(
        st.sampled_from(b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"), max_size=5
    )
)
def test_utf8_is_judged_as_python_judges_it(values):
    text = bytes(values)
    items = Raw(bytes([0x91, 0xA0 + len(text)]) + text)
    causes = Batch(LIMITS).load([[Ranking("A", items)]])
    assert bool(causes) == (text.decode(errors="ignore").encode() != text or not text)


@given(
    st.lists(st.integers(-(2**53), 2**53) | st.floats(-(2.0**99), 2.0**99, width=32)), st.booleans()
)
def test_numbers_of_every_width_are_read(numbers, single):
    numbers.sort(reverse=True)
    scores = Raw(msgpack.packb(numbers, use_single_float=single))
    request, _ = read(Ranking("A", list(range(len(numbers))), scores))
    assert request.scores.tolist() == numbers


ANY_VALUE = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.builds(lambda kind, size: kind * size, st.sampled_from(["x", b"x"]), SIZES)
    | st.builds(lambda size: msgpack.ExtType(1, bytes(size)), SIZES)
    | st.builds(lambda size: dict.fromkeys(range(size), [0] * (size < 300)), SIZES)
    | st.builds(lambda size: [None] * size, SIZES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
UNKNOWN_KEYS = st.sampled_from(["", "item", "items\0", "latency_mz", "lower_is_better_", "é" * 40])


@given(st.dictionaries(UNKNOWN_KEYS, ANY_VALUE, max_size=3), st.randoms(), st.booleans())
def test_the_order_of_fields_and_unknown_ones_change_nothing(unknown, rng, single):
    rankings = [
        {"ranker": "b", "items": ["x", 7], "scores": [1, 2], "lower_is_better": True},
        {"ranker": "é", "items": ["y", "x", "z"], "ranks": [1, 3, 9], "depth": 4, "latency_ms": 2},
        {"ranker": "ba", "failed": True, "items": None},
    ]
    shuffled = [
        dict(rng.sample([*(each | unknown).items()], len(each) + len(unknown)))
        for each in rng.sample(rankings, 3)
    ]
    batch = Batch(Limits())
    written = Raw(msgpack.packb(shuffled, use_single_float=single and not unknown))
    assert not batch.load([[Ranking(**each) for each in rankings], written])
    assert len(set(batch.buffers.requests["digest"][:2])) == 1
    request = Requests(batch, 1, 2)
    assert (request.rankers, request.failed()) == (["b", "ba", "é"], {0: ["ba"]})
    assert request.ids(request.buffers.item[request.entries]) == ["x", "7", "y", "x"]
    assert (request.scores[:2].tolist(), request.ranks.tolist()) == ([-1, -2], [1, 2, 1, 3])


@given(st.lists(st.text(min_size=1, max_size=20) | st.just("é" * 256), unique=True, max_size=9))
def test_rankers_are_sorted_as_python_sorts_them(names):
    assert read(*(Ranking(name, []) for name in names))[0].rankers == sorted(names)


@given(st.lists(st.lists(st.lists(st.sampled_from("ABCD"), max_size=4), max_size=6), max_size=4))
def test_each_list_keeps_its_ranker_whatever_came_before(batches):
    batch, values = Batch(Limits()), {"A": 1, "B": 2, "C": 3}
    for requests in batches:
        refused = batch.load([[Ranking(name, []) for name in names] for names in requests])
        kept = [[] if at in refused else sorted(names) for at, names in enumerate(requests)]
        for first in range(len(requests)):
            part, names = Requests(batch, first, len(requests)), list(chain(*kept[first:]))
            assert part.rankers == names
            assert part.looked_up(values, 9, int).tolist() == [values.get(n, 9) for n in names]


@pytest.mark.parametrize(
    ("rankings", "cause"),
    [
        ({"ranker": "A"}, "`rankings` must be a list"),
        ([{"ranker": "A", "items": []}, "B"], r"rankings\[1\] must be a whole map"),
        ([{"ranker": "A", "items": [], 1: 2}], r"rankings\[0\] must be a whole map"),
        ([{"items": []}], r"rankings\[0\]: a ranker's name"),
        ([{"ranker": b"A", "items": []}], "a ranker's name"),
        ([{"ranker": "é" * 257, "items": []}], "a ranker's name"),
        ([{"ranker": "A", "items": [], "failed": 0}], "unusable value"),
        ([{"ranker": "A", "items": [], "latency_ms": "1"}], "unusable value"),
    ],
)
def test_rankings_from_the_wire_are_checked(rankings, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Batch(LIMITS).one(raw(rankings))


def test_a_repeated_id_counts_once_at_its_best_place():
    request, ids = read(Ranking("A", ["a", 1, "a", "1", "b"], [5, 4, 3, 2, 1]))
    assert (ids, request.ranks.tolist()) == (["a", "1", "b"], [1, 2, 3])
    assert request.scores.tolist() == [5, 4, 1]


def test_items_past_the_depth_are_left_out():
    request, ids = read(
        Ranking("A", ["a", "b", "c"], ranks=[1, 2.5, 4], depth=3), Ranking("B", ["b"], ranks=[7])
    )
    assert (ids, request.depths.tolist()) == (["a", "b", "b"], [3, 7])
    assert request.pool_sizes.tolist() == [2, 2]


def test_ids_past_the_depth_have_room_though_they_have_no_entry():
    request, ids = read(
        *(Ranking(f"r{r}", [f"{r}-{n}" for n in range(1000)], depth=2) for r in range(10))
    )
    assert ids == [f"{r}-{n}" for r in range(10) for n in range(2)]
    assert request.buffers.requests[0]["end_item"] <= len(request.buffers.items)


@pytest.mark.parametrize(
    ("ranking", "cause"),
    [
        (Ranking("", ["a"]), "name must be text"),
        (Ranking("ok", ["a"]), "'ok' has two lists"),
        (Ranking("B"), "'B' has no `items`"),
        (Ranking("B", ["a"], failed=True), "failed, and yet has items"),
        (Ranking("B", "abc"), "`items` is neither a list"),
        (Ranking("B", raw(b"\x92\xa1a")), r"items\[1\] .* cut short"),
        (Ranking("B", raw(b"\x91\xa1a!")), "nor a whole packed list"),
        (Ranking("B", raw(b"\xdd\xff\xff\xff\xff")), "nor a whole packed list"),
        (Ranking("B", list("abcdef")), "longer than max_items, 5"),
        (Ranking("B", ["a", None]), r"items\[1\] is neither text nor an integer"),
        (Ranking("B", [1.5]), r"items\[0\] is neither"),
        (Ranking("B", [True]), r"items\[0\] is neither"),
        (Ranking("B", ["a", "é" * 16]), r"items\[1\] is longer than max_id_bytes, 30"),
        (Ranking("B", ["a", "b"], [1, math.nan]), r"scores\[1\] is unusable"),
        (Ranking("B", ["a"], [math.inf]), r"scores\[0\] is unusable"),
        (Ranking("B", ["a"], ["1"]), r"scores\[0\] is unusable"),
        (Ranking("B", ["a"], [1, 2]), "as long as `items`"),
        (Ranking("B", ["a"], ranks=[0]), r"ranks\[0\] is unusable"),
        (Ranking("B", ["a", "b"], ranks=[2, 1]), r"ranks\[1\] is unusable"),
        (Ranking("B", ["a"], depth=0), "unusable value"),
        (Ranking("B", ["a"], latency_ms=math.nan), "unusable value"),
        (Ranking("B", ["a"], lower_is_better="yes"), "unusable value"),
    ],
)
def test_a_fault_names_its_place_and_spares_its_neighbours(ranking, cause):
    batch, good = Batch(LIMITS), Ranking("ok", ["x", 7])
    with pytest.raises(InvalidMessageError, match=cause):
        batch.one([good, ranking])

    assert list(batch.load([[good], [good, ranking], [ranking, good], [good]])) == [1, 2]
    for position in (0, 3):
        request = Requests(batch, position, position + 1)
        assert request.ids(request.buffers.item[request.entries]) == ["x", "7"]


def test_too_many_lists_are_refused():
    with pytest.raises(InvalidMessageError, match="more lists than max_rankers, 3"):
        Batch(LIMITS).one([Ranking(name, []) for name in "ABCD"])


def test_the_space_grows_and_then_gives_back_a_giant_room():
    batch = Batch(Limits())
    giant = [Ranking(f"r{i}", list(range(i * 5000, i * 5000 + 10_000))) for i in range(60)]
    assert batch.one(giant).pool_sizes[0] == 305_000
    grown = len(batch.buffers.item)
    assert batch.one([Ranking("A", ["a"])]).ranks.tolist() == [1]
    assert len(batch.buffers.item) < grown
