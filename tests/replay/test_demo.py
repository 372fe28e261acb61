from ulara.replay.demo import BREAKING_RANKER, BROKEN, CYCLE, demo_windows


def test_the_weights_follow_the_rankers_and_beat_rrf():
    windows = {window.requests.stop: window for window in demo_windows()}
    before, broken, mended = (windows[end].weights for end in (BROKEN.start, BROKEN.stop, CYCLE))
    assert min(before.values()) > 0.15
    assert broken[BREAKING_RANKER] < before[BREAKING_RANKER] / 3
    assert mended[BREAKING_RANKER] > before[BREAKING_RANKER] * 0.7
    assert windows[CYCLE].quality["ulara-robust"] > windows[CYCLE].quality["rrf"]
