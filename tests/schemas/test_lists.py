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
