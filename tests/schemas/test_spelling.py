import pytest

from tests.engine.drive import Pipeline
from tests.services import free_port
from ulara import Aggregator, Producer, UlaraError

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


def test_a_misspelt_name_in_kappas_is_refused():
    with pytest.raises(UlaraError, match="kappas names 'dens', but the request has 'dense'"):
        Aggregator(kappas={"dens": 1}).fuse(LISTS)


@pytest.mark.parametrize("verb", ["fuse", "learn"])
def test_a_misspelt_ranker_in_fields_is_refused(verb):
    lists, fields = {"dense": [{"id": 1, "sku": "a"}]}, {"desne": {"id": "sku"}}
    for settings, options in (({"fields": fields}, {}), ({}, {"fields": fields})):
        with pytest.raises(UlaraError, match="fields names 'desne', but the request has 'dense'"):
            getattr(Aggregator(**settings), verb)(lists, **options)


def test_a_ranker_in_fields_may_be_absent(caplog):
    hits, fields = [{"id": 1, "sku": "a"}], {"titles": {"id": "sku"}, "score": "id"}
    aggregator = Aggregator(fields=fields)
    assert aggregator.fuse({"dense": hits}, stream="absent").items == ["1"]
    assert caplog.text.count("fields names") == 1
    assert aggregator.fuse({"titles": hits}).items == ["a"]
    assert aggregator.fuse({"title": hits}).items == ["1"]
    assert Aggregator(fields=fields | {"title": {}}).fuse({"title": hits}).items == ["1"]


def test_one_bad_list_makes_no_gathered_ranker_seem_misspelt():
    rankers = {
        "title": lambda: ["b"],
        "broken": lambda: "no list",
        "titles": lambda: [{"sku": "a"}],
    }
    fused = Aggregator().gather(rankers, deadline=30, fields={"titles": {"id": "sku"}})
    assert (sorted(fused.items), fused.missing) == (["a", "b"], ["broken"])


def test_a_producer_refuses_a_misspelt_ranker_but_not_one_that_is_expected():
    fields, lists = {"titles": {"id": "sku"}}, {"title": ["a"]}
    with Producer(f"127.0.0.1:{free_port()}", delivery_timeout=0.1, fields=fields) as producer:
        with pytest.raises(UlaraError, match="fields names 'titles'"):
            producer.publish("r", lists)
        assert producer.publish("r", lists, expected=["title", "titles"])


@pytest.mark.parametrize(
    ("setting", "value"), [("fixed_weights", 2), ("kappas", 2), ("fields", {"id": "sku"})]
)
def test_a_worker_logs_an_unused_name_and_loses_no_request(caplog, setting, value):
    pipeline = Pipeline(method="rrf", **{setting: {"bm_25": value}})
    rankings = [{"ranker": "bm25", "items": ["a"]}]
    for number in range(70):
        assert pipeline.send({"request_id": number, "stream": "worker", "rankings": rankings})
    assert f"{setting} names 'bm_25'" in caplog.text
