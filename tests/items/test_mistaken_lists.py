"""Lists that could be read in a wrong way without a word, through every interface."""

from collections import deque
from types import SimpleNamespace

import pytest

from tests.engine.drive import Pipeline
from ulara import Aggregator, InvalidMessageError, Producer, Ranking

GOOD = {"ranker": "good", "items": ["g"]}
COMBSUM = {"method": "combsum"}


def hit(index, item):
    return {"_index": index, "_id": item, "_score": 1.0}


def is_refused(send, *rankings):
    """Python raises. A message loses only the list, which is named in `missing`."""
    if send.is_python:
        with pytest.raises(InvalidMessageError, match="ranker 'A'"):
            send(GOOD, *rankings)
        return True
    return send(GOOD, *rankings)["missing"] == ["A"] and send.dropped == {"dropped_lists": 1}


@pytest.mark.parametrize(
    "items",
    [
        [["a", "b"]],
        [["17", "4"]],
        [[17, 4]],
        [[{"id": 1}, {"id": 2}]],
        [["a", "b"], ["c", "d"]],
        [["a", "b"], [0.9, 0.8]],
        [[5, 3], [0.0, 1.0]],
        [["a", "b", "c"]],
        [0.0, 1.0, 0.7],
        [{"id": ""}, {"id": ""}],
        [hit("teas", "1"), hit("pots", "1")],
    ],
    ids=str,
)
def test_what_would_be_misread_is_refused(send, items):
    assert is_refused(send, {"ranker": "A", "items": items})


def test_a_message_may_pair_integer_ids_with_whole_scores():
    rankings = [{"ranker": "A", "items": [[7, 9], [5, 3], [3, 1]]}]
    [fused] = Pipeline(method="combsum").send({"request_id": "r", "rankings": rankings})
    assert (fused["items"], fused["scores"]) == (["7", "5", "3"], [1, 0.25, 0])


def test_one_id_in_the_indexes_of_two_rankers_is_refused_until_the_id_is_named(send_anywhere):
    lists = [{"ranker": r, "items": [hit(index, "1")]} for r, index in ("0x", "Ay")]
    assert is_refused(send_anywhere, *lists)
    assert send_anywhere(*lists, settings={"fields": {"id": "_id"}})["items"] == ["1"]
    apart = send_anywhere(*lists, settings={"fields": {"id": ["_index", "_id"]}})
    assert sorted(apart["items"]) == ["x/1", "y/1"]


def test_several_indexes_that_share_no_id_need_no_names(send):
    assert send({"ranker": "A", "items": [hit("x", "1"), hit("y", "2")]})["items"] == ["1", "2"]


def test_an_id_of_several_fields_never_joins_two_items(send):
    parts = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), ("a", None), ("a", 7)]
    items = [{"doc": doc, "at": {"page": page}} for doc, page in parts]
    fused = send({"ranker": "A", "items": items, "fields": {"id": ["doc", "at.page"]}})
    assert fused["items"] == ["a%2Fb/c", "a/b/c", "a%252Fb/c", "a/7"]


def test_hits_with_an_id_of_several_fields_stand_for_it_in_feedback():
    aggregator = Aggregator(fields={"id": ["_index", "_id"]})
    fused = aggregator.fuse({"A": [hit("x", "1"), hit("y", "1")]}, learn=True)
    assert aggregator.feedback(fused.request_id, shown=fused.hits, clicks=["y/1"]).matched == 2


@pytest.mark.parametrize("form", [str, lambda item: {"id": item}], ids=["ids", "maps"])
def test_an_empty_id_is_no_id(send, form):
    fused = send({"ranker": "A", "items": list(map(form, ["", "a", ""]))})
    assert (fused["items"], send.dropped) == (["a"], {"dropped_items": 2})


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("score", ["4", "3.0", "0"]),
        ("distance", [0.0, 1.0, 4.0]),
        ("distance", [4.0, 3.0, 0.0]),
        ("_distance", [0.0, 1.0, 4.0]),
        ("vector_distance", ["0", "1", "4"]),
        ("_relevance_score", [4.0, 3.0, 0.0]),
    ],
)
def test_scores_are_found_under_the_names_of_vector_indexes(send, name, values):
    items = [{"id": item, name: value} for item, value in zip("abc", values, strict=True)]
    assert send({"ranker": "A", "items": items}, settings=COMBSUM)["scores"] == [1, 0.75, 0]


def test_an_exact_match_at_distance_zero_keeps_its_vote():
    fused = Aggregator().fuse({"A": [{"id": "a", "distance": 0.0}], "B": ["b", "c"]})
    assert fused.items[-1] == "c"


def distances(count, start=0):
    return {f"d{start + place}": place / 10 for place in range(count)}


@pytest.mark.parametrize(("count", "reversed_at_most"), [(2, 15), (3, 5), (5, 2), (7, 1), (8, 0)])
def test_a_ranker_whose_dicts_keep_rising_is_refused(count, reversed_at_most):
    aggregator = Aggregator()
    for start in range(reversed_at_most):
        aggregator.fuse({"A": distances(count, start)})
        aggregator.fuse({"A": {"a": 2, "b": 1}}, stream="another")
    for call in (aggregator.fuse, aggregator.learn):
        with pytest.raises(InvalidMessageError, match="lower_is_better=True"):
            call({"A": distances(count)})
    assert aggregator.fuse([Ranking("A", distances(count), lower_is_better=True)]).items[0] == "d0"


def test_a_producer_refuses_such_a_ranker_too(services, prefix):
    with Producer(services.kafka, prefix=prefix, delivery_timeout=0.1) as producer:
        producer.publish(1, {"A": distances(7)})
        with pytest.raises(InvalidMessageError, match="keep rising"):
            producer.publish(2, {"A": distances(7)})


def test_a_ranker_whose_dicts_are_in_no_order_may_rise_many_times_in_a_row():
    aggregator = Aggregator()
    aggregator.fuse({"A": {"a": 1, "b": 3, "c": 2}})
    for _ in range(30):
        assert aggregator.fuse({"A": distances(2)}).items == ["d1", "d0"]


@pytest.mark.parametrize(
    "fault", [{"timed_out": True}, {"_shards": {"failed": 1}}, {"_clusters": {"skipped": 1}}]
)
def test_a_partial_response_is_a_failure(fault, caplog):
    ranker = str(fault)
    fused = Aggregator().fuse({ranker: {"hits": {"hits": [hit("x", "1")]}} | fault, "B": ["b"]})
    assert (fused.items, fused.missing) == (["b"], [ranker])
    assert "counts as failed" in caplog.text


class Lazy:
    """This is iterable and nothing else, as a query of Django's is."""

    def __init__(self, items):
        self._items = iter(items)

    def __iter__(self):
        return self._items


def test_an_unknown_iterable_is_read_only_if_its_items_have_fields():
    fuse, gather = Aggregator().fuse, Aggregator().gather
    assert fuse({"A": Lazy([SimpleNamespace(id="a")]), "B": deque("b")}).items == ["b", "a"]
    with pytest.raises(InvalidMessageError, match="not Lazy: pass a list"):
        fuse({"A": Lazy(["matches", "usage"])})
    fused = gather({"A": lambda: Lazy(["usage"]), "B": lambda: Lazy([{"id": "b"}])}, deadline=60)
    assert (fused.items, fused.missing) == (["b"], ["A"])
