from itertools import pairwise

from ulara.replay.weight_history import WeightHistory, WeightRecorder


def test_a_long_history_stays_short_and_even_and_ends_on_the_last_weights():
    recorder = WeightRecorder()
    for requests in range(10_000):
        recorder.offer(requests, lambda requests=requests: {"a": requests})
    history = recorder.history(10_000, {"a": 10_000})
    assert 100 <= len(history.requests) <= 200
    assert len({b - a for a, b in pairwise(history.requests[:-1])}) == 1
    assert history.weights["a"] == history.requests
    assert history.requests[-1] == 10_000


def test_a_ranker_has_a_gap_before_it_appears():
    recorder = WeightRecorder()
    recorder.offer(1, lambda: {"a": 1.0})
    assert recorder.history(2, {"a": 0.6, "b": 0.4}) == WeightHistory(
        [1, 2], {"a": [1, 0.6], "b": [None, 0.4]}
    )
