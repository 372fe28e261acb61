from tests.fusion.strategies import scores_of


def test_combmnz_rank_counts_down_from_the_deepest_list():
    lists = {"A": ["a", "b", "c"], "B": ["b"]}
    assert scores_of("combmnz-rank", lists) == {"b": 2 * (2 + 3), "a": 3, "c": 1}
