"""Faults of one version or one segment, and what a degraded ranker keeps."""

import pytest

from tests.monitor.library import hits, latin, search
from ulara import Aggregator


class Service:
    def __init__(self, **settings):
        self.alerts, self.subject = [], 0
        self.aggregator = Aggregator(on_alert=self.alerts.append, **settings)

    def fuse(self, *, is_broken=False, **options):
        self.subject += 1
        return self.aggregator.fuse(
            **search(self.subject, is_broken=is_broken), learn=True, **options
        )

    def run(self, count, **options):
        return [self.fuse(**options) for _ in range(count)][-1]

    def heard(self):
        self.aggregator.health()
        return [
            (each.kind, each.ranker, each.evidence["version"], each.evidence["segment"])
            for each in self.alerts
        ]


def test_a_broken_canary_is_named_and_loses_only_its_own_lists():
    service = Service()
    service.run(200, versions={"dense": "v1"})
    for _ in range(40):
        old = service.run(9, versions={"dense": "v1"})
        new = service.fuse(is_broken=True, versions={"dense": "v2"})
    assert service.heard() == [("degraded", "dense", "v2", None)]
    assert (old.left_out, new.left_out) == (None, ["dense"])
    versions = service.aggregator.health()["rankers"]["dense"]["versions"]
    assert {name: each["status"] for name, each in versions.items()} == {
        "v1": "healthy",
        "v2": "degraded",
    }


def test_a_healthy_rollout_raises_nothing():
    service = Service()
    service.run(200, versions={"dense": "v1"})
    service.run(400, versions={"dense": "v2"})
    assert service.heard() == []


@pytest.mark.parametrize("store_queries", [True, False])
def test_a_broken_locale_is_named_unless_texts_may_not_be_stored(store_queries, tmp_path):
    service = Service(store_queries=store_queries, state=tmp_path / "state")
    for turn in range(90):
        service.run(5, context={"locale": "english"})
        german = service.fuse(is_broken=turn >= 50, context={"locale": "deutsch"})
    [(kind, ranker, _, segment)] = [each for each in service.heard() if each[0] == "degraded"]
    assert (kind, ranker, german.left_out) == ("degraded", "dense", ["dense"])
    assert segment.startswith("locale")
    assert (segment == "locale=deutsch") == store_queries
    assert service.fuse(is_broken=True, context={"locale": "english"}).left_out is None
    service.aggregator.close()
    assert any(b"deutsch" in path.read_bytes() for path in tmp_path.iterdir()) == store_queries


def with_a_past(**settings):
    service = Service(**settings)
    service.run(200)
    return service


@pytest.mark.parametrize("settings", [{"on_degraded": "alert"}, {"method": "rrf"}])
def test_it_can_alert_and_change_no_ranking(settings):
    service = with_a_past(**settings)
    fused = service.run(60, is_broken=True)
    assert service.heard() == [("degraded", "dense", None, None)]
    assert (fused.left_out, len(fused.items)) == (None, 20)
    assert service.aggregator.weights() == pytest.approx({"bm25": 0.5, "dense": 0.5}, abs=0.02)


@pytest.mark.parametrize("control", ["pin", "floor"])
def test_a_promised_share_is_all_that_a_broken_ranker_keeps(control):
    service = with_a_past()
    getattr(service.aggregator, control)("dense", 0.2)
    fused = service.run(60, is_broken=True, explain=True)
    assert service.heard() == [("degraded", "dense", None, None)]
    assert fused.left_out is None
    parts = [sum(each[r].contribution for each in fused.explanations) for r in ("bm25", "dense")]
    assert parts[1] / sum(parts) == pytest.approx(0.2, abs=0.02)


def label(service, count, winner):
    """Grade the first items of one ranker as relevant, and the other's as not."""
    for _ in range(count):
        service.subject += 1
        lists = search(service.subject, is_broken=True)["lists"]
        yield lists, {hit["id"]: int(r == winner) for r, own in lists.items() for hit in own[:5]}


def test_labels_clear_a_ranker_whose_texts_only_look_off_topic():
    service = with_a_past()
    service.run(40, is_broken=True)
    for _, grades in label(service, 40, "dense"):
        fused = service.aggregator.fuse(**search(service.subject, is_broken=True), learn=True)
        service.aggregator.feedback(fused.request_id, judgments=grades)
    ends = [each.evidence.get("ended") for each in service.alerts if each.ranker == "dense"]
    assert ends[:2] == [None, "overruled"]
    # The same labels show that the other ranker's results are the irrelevant ones.
    assert service.run(100, is_broken=True).left_out == ["bm25"]


@pytest.mark.parametrize(("winner", "loser"), [("bm25", "dense"), ("dense", "bm25")])
def test_labels_show_which_side_of_a_disagreement_is_wrong(winner, loser):
    service = Service()

    def fuse(lists):
        ids = {ranker: [hit["id"] for hit in own] for ranker, own in lists.items()}
        return service.aggregator.fuse(ids, query=latin(service.subject), learn=True)

    for service.subject in range(1, 200):
        fuse(search(service.subject)["lists"])
    for lists, grades in label(service, 120, winner):
        service.aggregator.feedback((fused := fuse(lists)).request_id, judgments=grades)
    assert [ranker for kind, ranker, *_ in service.heard() if kind == "degraded"] == [loser]
    assert fused.left_out == [loser]


def test_probes_find_a_half_missing_index_within_two_rounds():
    aggregator, subjects = Aggregator(on_alert=repr), {latin(each): each for each in range(20)}

    def ids(query, first, step=1):
        found = hits(subjects[query], first) + hits(subjects[query], first + 10)
        return [hit["id"] for hit in found[::step][:10]]

    rankers = {"bm25": lambda query: ids(query, 0), "dense": lambda query: ids(query, 2)}
    assert aggregator.probe(rankers, subjects) + aggregator.probe(rankers, subjects) == []
    rankers["dense"] = lambda query: ids(query, 3, 2)
    alerts = aggregator.probe(rankers, subjects) + aggregator.probe(rankers, subjects)
    assert {(each.ranker, each.evidence["symptom"]) for each in alerts} == {
        ("dense", "another-answer")
    }
    assert aggregator.health()["probes"]["changed"] == {"bm25": 0, "dense": 20}


@pytest.mark.parametrize(("on_degraded", "is_even"), [("protect", True), ("alert", False)])
def test_in_a_drift_no_list_gains_by_its_scores(on_degraded, is_even):
    aggregator = Aggregator(on_alert=(alerts := []).append, on_degraded=on_degraded)

    def fuse(subject, *, is_broken=False, gap=1):
        lists = search(subject, is_broken=is_broken)["lists"]
        for own, step in ((lists["bm25"], 1), (lists["dense"], gap)):
            own[:] = [(hit["id"], 100.5 - step * place) for place, hit in enumerate(own)]
        return aggregator.fuse(lists, query=latin(subject), learn=True)

    for subject in range(1, 300):
        fuse(subject, is_broken=subject > 200)
    aggregator.health()
    assert {each.kind for each in alerts} == {"drifted-apart"}
    first, second = fuse(300, is_broken=True, gap=5).scores[:2]
    assert (first == pytest.approx(second)) == is_even
