"""What one request may ask for: weights, collapsing, a floor on scores, and explanations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.engine.drive import Pipeline
from tests.fusion.strategies import METHODS, RIVALS
from ulara import Aggregator, InvalidMessageError, Ranking
from ulara.producer.packing import Packer
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.settings import Settings

CHUNKS = [{"id": each, "meta": {"doc": each[0]}} for each in ("a1", "a2", "b1", "a3", "c1")]
LISTS = {"A": ["a", "b", "x"], "B": ["c", "d", "x"], "C": ["e", "f", "x"]}


def shares(fused):
    parts = {r: part.contribution for r, part in fused.explanations[fused.items.index("x")].items()}
    return {ranker: round(part / sum(parts.values()), 6) for ranker, part in parts.items()}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_follows_a_requests_weights(method):
    aggregator = Aggregator(method=method)
    lists = {"A": ["a", "b", "x"], "B": ["b", "a", "x"]}
    for favoured, items in lists.items():
        assert aggregator.fuse(lists, weights={favoured: np.float32(9)}).items == items
    fused = aggregator.fuse(RIVALS, weights={"B": 0})
    assert (sorted(fused.items), fused.left_out) == (["a", "x"], ["B"])


def test_a_requests_weights_stand_in_for_fixed_ones_and_for_that_request_alone(send_anywhere):
    lists = {"ranker": "A", "items": ["a"]}, {"ranker": "B", "items": ["b"]}
    settings = {"method": "rrf", "fixed_weights": {"A": 0, "B": 7}}
    fused = send_anywhere(*lists, weights={"A": 2}, settings=settings)
    assert (fused["items"], fused["scores"]) == (["a", "b"], pytest.approx([2 / 61, 1 / 61]))
    assert send_anywhere(*lists, settings=settings)["items"] == ["b"]


def test_overrides_outrank_a_requests_weights():
    aggregator = Aggregator(explain=True)
    aggregator.learn(LISTS | {"D": ["x"]})
    aggregator.pin("A", 0.5)
    aggregator.pin("D", 0.3)
    assert shares(aggregator.fuse(LISTS, weights={"A": 0.1, "B": 4})) == {
        "A": 0.5,
        "B": 0.4,
        "C": 0.1,
    }
    aggregator.mute("B")
    assert aggregator.fuse(LISTS, weights={"B": 4}).left_out == ["B"]


def test_a_request_with_weights_teaches_as_any_other_and_is_in_no_experiment():
    one, other = Aggregator(), Aggregator()
    for number in range(20):
        lists = {"A": [number, "x"], "B": [number, "y"], "C": ["z", f"w{number}"]}
        one.fuse(lists, learn=True, weights={"A": 0, "C": 5})
        other.fuse(lists, learn=True)
    assert one.weights() == other.weights()
    one.start_experiment(against="rrf", share=1)
    assert " vs " in one.fuse(LISTS, request_id="r").method
    assert " vs " not in one.fuse(LISTS, request_id="r", weights={"A": 2}).method


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": {"a": 2}}, "'a', which is not among the request's rankers: 'A', 'B'"),
        *(({"weights": {"A": bad}}, "from 0 to") for bad in (-1, float("nan"), "2", True, None)),
        ({"weights": {"A": 0, "B": 0}}, "all 0"),
        ({"collapse": "doc"}, "no item has the field 'doc'"),
    ],
)
def test_what_cannot_be_done_is_refused_through_every_interface(options, cause):
    lists = {"A": CHUNKS, "B": ["a1"]}
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().fuse(lists, **options)
    with pytest.raises(InvalidMessageError, match=cause):
        Packer(Settings()).pack(Message("r", as_rankings(lists), **options))
    pipeline = Pipeline()
    good = {"request_id": "r", "rankings": [{"ranker": r, "items": i} for r, i in lists.items()]}
    assert len(pipeline.send(good | options, good)) == 1
    assert cause in pipeline.causes[0]


@pytest.mark.parametrize("name", ["weights", "collapse"])
def test_an_option_of_another_type_is_a_callers_error_but_may_be_a_senders_own_field(name):
    with pytest.raises(InvalidMessageError, match=name):
        Aggregator().fuse({"A": CHUNKS}, **{name: [1]})
    ranking = {"ranker": "A", "items": ["a"], "min_score": "high"}
    [fused] = Pipeline().send(
        {"request_id": "r", "rankings": [ranking], name: [1], "deadline_ms": 0}
    )
    assert fused["items"] == ["a"]


def test_a_split_request_may_weigh_a_ranker_that_comes_later_and_other_weights_are_no_repeat():
    pipeline, head = Pipeline(), {"request_id": "r", "expected": ["A", "B"]}
    first, second = ({"rankings": [{"ranker": name, "items": [name]}]} for name in "AB")
    [fused] = pipeline.send(head | first | {"weights": {"B": 0.5}}, head | second)
    assert fused["items"] == ["A", "B"]
    again = [first | {"request_id": "s", "weights": {"A": weight}} for weight in (1, 2, 2)]
    assert len(pipeline.send(*again)) == 2


def test_pages_count_the_items_that_collapsing_keeps(send_anywhere):
    ranking = {"ranker": "A", "items": CHUNKS}
    page = send_anywhere(ranking, collapse="meta.doc", top=2, offset=1, explain=True)
    assert (page["items"], page["hits"]) == (["b1", "c1"], [CHUNKS[2], CHUNKS[4]])
    assert [each["A"]["rank"] for each in page["explanations"]] == [3, 5]


@given(
    st.lists(st.lists(st.integers(0, 11), min_size=1, max_size=8), min_size=1, max_size=3),
    st.sampled_from(["rrf", "ulara-robust", "markov", "an experiment"]),
    st.sampled_from([None, 1, 3]),
)
def test_collapsing_keeps_the_first_item_of_each_value(lists, method, top):
    def doc(item):
        return int(item) % 4 or None

    aggregator = Aggregator(method="borda" if method == "an experiment" else method)
    if method == "an experiment":
        aggregator.start_experiment(against="rrf:k=0", share=1)
    given = {f"r{r}": [{"id": n, "doc": doc(n)} for n in ids] for r, ids in enumerate(lists)}
    whole, seen, expected = aggregator.fuse(given, request_id="r", explain=True), set(), []
    for each in zip(whole.items, whole.scores, whole.hits, whole.explanations, strict=True):
        if doc(each[0]) is None or doc(each[0]) not in seen:
            expected.append(each)
        seen.add(doc(each[0]))
    page = aggregator.fuse(given, request_id="r", explain=True, collapse="doc", top=top, learn=True)
    assert [*zip(page.items, page.scores, page.hits, page.explanations, strict=True)] == expected[
        :top
    ]
    assert aggregator.counts()["requests"] == 1


def test_any_rankers_copy_may_give_the_value_and_no_results_are_no_error():
    lists = {"A": [{"id": "a1"}, {"id": "a2"}], "B": CHUNKS[:2]}
    assert Aggregator().fuse(lists, collapse="meta.doc").items == ["a1"]
    assert Aggregator().fuse({"A": [], "B": None}, collapse="doc").items == []


@pytest.mark.parametrize("method", METHODS)
def test_a_floor_is_as_if_the_ranker_had_returned_less(method):
    aggregator, other = Aggregator(method=method), Ranking("B", ["c", "e"], [2, 1])
    for scores, lower in (([0.9, 0.5, 0.4, 0.1], False), ([0.1, 0.5, 0.6, 0.9], True)):
        floored = Ranking("A", list("abcd"), scores, lower, min_score=0.5)
        shorter = Ranking("A", list("ab"), scores[:2], lower)
        assert aggregator.fuse([floored, other]) == aggregator.fuse([shorter, other])


def test_a_floor_holds_in_every_interface_and_needs_scores(send_anywhere):
    hits = [{"id": "a", "score": 0.2}, {"id": "b", "score": 0.7}]
    assert send_anywhere({"ranker": "A", "items": hits, "min_score": 0.5})["hits"] == hits[1:]
    with pytest.raises(InvalidMessageError, match="'A': it has a `min_score`, but no usable"):
        Aggregator().fuse([Ranking("A", ["a"], min_score=0.5), Ranking("B", ["b"])])


@pytest.mark.parametrize("method", ["ulara-robust", "condorcet"])
def test_an_explanation_has_each_rankers_score_as_it_was_given(send_anywhere, method):
    lists = (
        {
            "ranker": "far",
            "items": ["a", "a", "b"],
            "scores": [0.1, 0.2, 3],
            "lower_is_better": True,
        },
        {"ranker": "maps", "items": [{"id": "b", "score": 1}, {"id": "c", "score": 5}]},
        {"ranker": "plain", "items": ["a"]},
    )
    fused = send_anywhere(*lists, explain=True, settings={"method": method})
    found = {
        item: {ranker: part["score"] for ranker, part in parts.items() if "score" in part}
        for item, parts in zip(fused["items"], fused["explanations"], strict=True)
    }
    assert found == {"a": {"far": 0.1}, "b": {"far": 3, "maps": 1}, "c": {"maps": 5}}
