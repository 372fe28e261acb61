from tests.fusion.strategies import RIVALS, scores_of


def test_rrf_is_the_usual_sum():
    assert scores_of("rrf", RIVALS) == {"x": 2 / 62, "b": 1 / 61, "a": 1 / 61}
    assert scores_of("RRF: k=1", RIVALS)["a"] == 1 / 2
