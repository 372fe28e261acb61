import pytest

from tests.engine.drive import Pipeline
from ulara import Aggregator, UlaraError

LISTS = {"bm25": ["a", "b"], "dense": ["b", "a"]}


@pytest.mark.parametrize("name", ["BM25", "bm52", "bm_25", "dens", "desne", "dense "])
def test_a_misspelt_name_is_refused(name):
    aggregator = Aggregator(method="rrf", streams={"web": {"fixed_weights": {name: 2}}})
    aggregator.fuse(LISTS)
    with pytest.raises(UlaraError, match=f"fixed_weights names '{name}', but the request has"):
        aggregator.fuse(LISTS, stream="web")


def test_a_ranker_that_is_only_absent_is_no_misspelling():
    aggregator = Aggregator(method="rrf", fixed_weights={"dense1": 2, "titles": 2})
    aggregator.fuse({"titles": None, "dense2": ["a"]})
    assert aggregator.fuse({"dense2": ["a"], "title": ["b"]}).items
    both = Aggregator(method="rrf", fixed_weights={"dense": 2, "denser": 1})
    assert both.fuse(LISTS).items == ["b", "a"]


def test_another_unused_name_is_logged_once(caplog):
    aggregator = Aggregator(method="rrf", fixed_weights={"keyword": 2})
    for _ in range(3):
        aggregator.fuse(LISTS, learn=True, stream="once")
    assert caplog.text.count("fixed_weights names 'keyword', which no request") == 1


def test_a_worker_logs_an_unused_name_and_loses_no_request(caplog):
    pipeline = Pipeline(method="rrf", fixed_weights={"bm_25": 2})
    rankings = [{"ranker": "bm25", "items": ["a"]}]
    for number in range(70):
        assert pipeline.send({"request_id": number, "stream": "worker", "rankings": rankings})
    assert "fixed_weights names 'bm_25'" in caplog.text
