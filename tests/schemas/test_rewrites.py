from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ulara import Aggregator, InvalidMessageError, Ranking, Rewrites
from ulara.schemas.lists import as_rankings

lists_of_ids = st.lists(st.lists(st.sampled_from("abcdefg"), unique=True), min_size=2, max_size=4)


@given(lists_of_ids)
def test_the_merged_list_has_every_item_in_the_order_of_rrf(lists):
    sums = Counter()
    for ids in lists:
        sums.update({item: 1 / rank for rank, item in enumerate(ids, 61)})
    [ranking] = as_rankings({"bm25": Rewrites(lists)})
    assert [sums[item] for item in ranking.items] == sorted(sums.values(), reverse=True)


def test_a_ranker_stays_one_ranker_with_its_hits_and_version():
    tea, ice = {"sku": "tea"}, {"sku": "ice"}
    aggregator = Aggregator()
    rankers = {
        "shop": lambda: Rewrites([[ice], iter([tea, ice]), OSError()]),
        "down": lambda: Rewrites([None, OSError()]),
    }
    fused = aggregator.gather(rankers, deadline=30, learn=True, fields={"id": "sku"})
    assert (fused.hits, fused.missing) == ([ice, tea], ["down"])
    assert aggregator.health()["rankers"].keys() == rankers.keys()


def test_padding_gets_no_votes():
    bm25 = [("a", 3.0), ("pad", 0.0)], [("b", 2.0), ("pad", 0.0)], [("pad", 0.0), ("c", 0.0)]
    faiss = [(1, 0.0), (2, 0.3), (-1, 3.4e38)], [(1, 0.1), (-1, 3.4e38)]
    rankings = as_rankings({"bm25": Rewrites(bm25), "faiss": Rewrites(faiss)})
    assert [each.items for each in rankings] == [["a", "b"], [1, 2]]


@pytest.mark.parametrize("answers", [["a", "b"], []])
def test_what_is_not_several_lists_is_refused(answers):
    with pytest.raises(InvalidMessageError, match="ranker 'bm25'"):
        Aggregator().fuse({"bm25": Rewrites(answers)})


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (Ranking("A", Rewrites([{"c": 0.5, "a": 0.1, "b": 0.2}]), lower_is_better=True), "abc"),
        (Ranking("A", Rewrites([[("a", 0.9), ("b", 0.1)], [("c", 0.2)]]), min_score=0.5), "a"),
        (Ranking("A", Rewrites([Ranking("", list("ab"), [9, 1], min_score=5), ["c"]])), "ac"),
        (Ranking("A", Rewrites([[{"id": each, "_distance": 0.0} for each in "ab"]])), "ab"),
        (Ranking("A", Rewrites([[("a", 1.0), ("b", 0.5), ("c", 0.0)]])), "abc"),
    ],
)
def test_each_list_is_read_as_it_would_be_alone(given, expected):
    assert Aggregator().fuse([given]).items == list(expected)


def test_dicts_that_keep_rising_are_refused_among_rewrites_too():
    with pytest.raises(InvalidMessageError, match="keep rising"):
        Aggregator().fuse({"A": Rewrites([dict(zip("abcde", range(5), strict=True))] * 3)})
