from ulara.replay.demo import BAD_INDEX, CANARY, demo_windows


def test_each_fault_is_named_with_its_scope_and_the_default_beats_rrf():
    windows = {window.requests.stop: window for window in demo_windows()}
    alerts = [alert for window in windows.values() for _, alert in window.alerts]
    assert [(a.ranker, a.kind, a.evidence["version"], a.evidence["segment"]) for a in alerts] == [
        ("dense", "degraded", "v2", None),
        ("dense", "recovered", "v2", None),
        ("bm25", "degraded", None, "locale=de"),
        ("bm25", "recovered", None, "locale=de"),
    ]
    for ranker, fault in (("dense", CANARY), ("bm25", BAD_INDEX)):
        assert windows[fault.stop].weights[ranker] < 0.8 * windows[fault.start].weights[ranker]
    assert all(each.quality["ulara-robust"] > each.quality["rrf"] for each in windows.values())
