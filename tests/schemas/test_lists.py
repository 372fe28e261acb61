from decimal import Decimal

import numpy as np
import pytest

from ulara import Aggregator, InvalidMessageError, Ranking


@pytest.mark.parametrize(
    "lists",
    [
        {"A": [(3, 9.0), (1, 2.0), (2, 1.0)]},
        {"A": {"2": 1.0, "3": 9.0, "1": 2.0}},
        {"A": zip(np.array([3, 1, 2]), np.array([9, 2, 1], np.float32), strict=True)},
        [{"ranker": "A", "items": np.array([3, 1, 2]), "scores": np.array([9.0, 2, 1])}],
        [Ranking("A", ("3", "1", "2"), (9, 2, 1))],
    ],
)
def test_the_usual_shapes_mean_the_same(lists):
    fused = Aggregator(method="combsum").fuse(lists)
    assert (fused.items, fused.scores) == (["3", "1", "2"], [1, 1 / 8, 0])


@pytest.mark.parametrize(
    ("lists", "cause"),
    [
        ({"A": "abc"}, "'A'.*a str is not a ranking"),
        ({"A": {"a", "b"}}, "a set is not a ranking"),
        ({"A": 5}, "'A': expected ids"),
        ({"A": [object()]}, "its items have no 'id'"),
        ({"A": ["\ud800"]}, r"items\[0\] has no id"),
        ({1: ["a"], "B": ["a"]}, "name must be text"),
        ({1: ["a"]}, "name must be text"),
        ([["a", "b"]], "expected {ranker: ids}"),
    ],
)
def test_anything_else_is_refused(lists, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().fuse(lists)


@pytest.mark.parametrize(
    "pairs",
    [
        [(9, "a"), (3, "b")],
        [[9, "17"], [3, "4"]],
        [(1.0, "a"), (0.5, "b")],
        [(9.0, 17), (3.0, 4)],
        [(np.float32(9), np.int64(17))],
        [(Decimal(9), "a")],
        [(9, {"id": "a"})],
        [(2, 17), (2, 4), (1, 8)],
        [(7, 2), (5, 9), (3, 1)],
        list(zip(range(8, 0, -1), [5, 3, 9, 1, 7, 2, 8, 4], strict=True)),
    ],
    ids=str,
)
def test_pairs_with_the_score_first_are_refused_though_it_is_whole(pairs):
    with pytest.raises(InvalidMessageError, match=r"'A': its pairs seem to be \(score, id\)"):
        Aggregator().fuse({"A": pairs})


@pytest.mark.parametrize(
    "pairs",
    [
        [(7, 9), (3, 2), (5, 1)],
        [(7, "0.9"), (3, "0.5")],
        [(7, b"0.9"), (3, b"0.5")],
        [("7", "1"), ("3", "0.5")],
        [(Decimal(7), 9), (Decimal(3), 1)],
        [(7, None), (3, 1)],
        [(7.0, 0.9), (3.0, 0.5)],
        [(2.0**40, 9), (3, 1)],
        [(number, number) for number in range(20, 0, -1)],
    ],
    ids=str,
)
def test_pairs_with_a_number_for_their_id_are_read(pairs):
    fused = Aggregator(method="rrf").fuse({"A": pairs})
    assert fused.items == [str(int(item)) for item, _ in pairs]
