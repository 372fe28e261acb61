import json
from collections import namedtuple
from decimal import Decimal
from math import inf, nan
from pathlib import PurePosixPath
from uuid import UUID

import msgpack
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import settings as with_settings
from hypothesis import strategies as st

from tests.engine.drive import Pipeline
from ulara import Aggregator, InvalidMessageError, Ranking

GOOD = {"ranker": "good", "items": ["a", "b"]}
LARGEST = float(np.finfo(np.float32).max)


def other(**fields):
    return {"ranker": "other", **fields}


def fused_with(results, **settings):
    return Aggregator(**{"method": "rrf"} | settings).fuse({"A": results})


def test_bad_items_scores_and_lists_in_one_request_cost_only_themselves(send_anywhere, caplog):
    fused = send_anywhere(
        other(items=[None, "b", "https://example.org/" + "x" * 3000, 2.0**40]),
        {"ranker": "unscored", "items": ["b", "a"], "scores": [nan, 5]},
        {"ranker": "uneven", "items": ["x"], "scores": [2, 1]},
        GOOD,
    )
    assert (fused["items"], fused["missing"]) == (["b", "a", str(2**40)], ["uneven"])
    assert send_anywhere.dropped == {"dropped_items": 2, "dropped_scores": 1, "dropped_lists": 1}
    assert "ranker 'uneven': it has 1 items and 2 scores" in caplog.text


@pytest.mark.parametrize("bad", [None, True, 1.5, "x" * 2049, {"id": None}, {"title": "?"}])
@pytest.mark.parametrize("form", [str, lambda item: {"id": item}], ids=["ids", "maps"])
def test_a_bad_item_goes_with_its_score(send, bad, form):
    ranking = other(items=[form("c"), bad, form("b"), form("d")], scores=[9, 8, 3, 1])
    fused = send(ranking, settings={"method": "combsum"})
    assert (fused["items"], fused["scores"]) == (list("cbd"), [1, 0.25, 0])
    assert fused.get("hits", fused["items"]) == list(map(form, "cbd"))
    assert send.dropped == {"dropped_items": 1}


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"items": [None]},
        {"items": ["x"] * 4},
        {"items": ["x"], "failed": True},
        {"items": ["x", "y"], "ranks": [2, 1]},
        {"items": ["x"], "depth": -1},
        {"items": ["x"], "lower_is_better": "yes"},
    ],
    ids=str,
)
def test_an_unusable_list_is_missing_unless_it_is_the_only_one(send, fields):
    fused = send(GOOD, other(**fields), settings={"max_items": 3})
    assert (fused["items"], fused["missing"]) == (["a", "b"], ["other"])
    assert send.dropped == {"dropped_lists": 1}
    with pytest.raises(InvalidMessageError, match="ranker 'other'"):
        send(other(**fields), settings={"max_items": 3})


@pytest.mark.parametrize("settings", [{}, {"kappa": 5, "identity": "url"}], ids=str)
def test_a_null_among_the_rankings_costs_only_itself(send_anywhere, settings, caplog):
    fused = send_anywhere(None, GOOD, None, settings=settings)
    assert (fused["items"], fused["missing"]) == (["a", "b"], [])
    assert send_anywhere.dropped == {"dropped_lists": 2}
    assert "rankings[0] is null" in caplog.text


@pytest.mark.parametrize("count", [1, 9])
def test_nothing_but_nulls_is_refused(send, count):
    with pytest.raises(InvalidMessageError, match=r"rankings\[0\] is null"):
        send(*[None] * count)


def test_a_null_in_a_part_or_in_feedback_costs_only_itself():
    pipeline, part = Pipeline(), {"request_id": "r", "expected": ["good", "other"]}
    assert not pipeline.send(part | {"rankings": [None]}, part | {"rankings": [None, GOOD]})
    [fused] = pipeline.send(part | {"rankings": [other(items=["b"]), None]})
    assert (fused["items"], fused["missing"]) == (["b", "a"], [])
    pipeline.send({"request_id": "s", "rankings": [None, GOOD], "judgments": {"a": 1}})
    assert (pipeline.counts["feedback"], pipeline.causes) == (1, [])


def test_null_items_are_an_empty_list_on_the_wire_and_a_failure_in_python(send_anywhere):
    fused = send_anywhere(GOOD, other(items=None, scores=None))
    assert (fused["items"], fused["missing"]) == (["a", "b"], ["other"] * send_anywhere.is_python)


def test_unset_fields_as_go_writes_them_and_a_bad_latency_change_nothing(send):
    fused = send(other(items=["a"], scores=[], ranks=[], depth=0, latency_ms=-0.1))
    assert (fused["items"], send.dropped) == (["a"], {})


@pytest.mark.parametrize("bad", [None, nan, "high"])
def test_a_bad_score_leaves_the_list_to_its_order(send, bad):
    settings = {"method": "combsum"}
    by_order = send(other(items=list("abc")), settings=settings)["scores"]
    maps = [{"id": item, "score": score} for item, score in zip("abc", [9, bad, 8], strict=True)]
    for ranking in (other(items=list("abc"), scores=[9, bad, 8]), other(items=maps)):
        assert send(ranking, settings=settings)["scores"] == by_order
        assert send.dropped == {"dropped_scores": 1}


def test_an_integer_too_large_to_encode_is_a_score():
    assert fused_with([("a", 4 * 10**30), ("b", 0)], method="combsum").scores == [1, 0]


def test_a_decimal_is_a_number():
    pairs = [
        (Decimal(2**60 + 1), Decimal("4.5")),
        (Decimal(7), Decimal("1.5")),
        (8, Decimal("0.5")),
    ]
    for results in (pairs, dict(pairs)):
        fused = fused_with(results, method="combsum")
        assert (fused.items, fused.scores) == ([str(2**60 + 1), "7", "8"], [1, 0.25, 0])


def test_a_whole_float_is_an_id_in_requests_and_in_feedback():
    pipeline, large = Pipeline(), 2.0**40
    request = {
        "request_id": large,
        "rankings": [other(items=[large, 7]), GOOD | {"items": [2**40]}],
    }
    [fused] = pipeline.send(request)
    assert (fused["request_id"], fused["items"]) == (str(2**40), [str(2**40), "7"])
    for labels in ({"judgments": {large: 1, 7: 0}}, {"shown": [7, large], "clicks": [large]}):
        pipeline.send(msgpack.packb({"request_id": large, **labels}))
    assert (pipeline.counts["feedback"], pipeline.causes) == (2, [])


@pytest.mark.parametrize(
    "ranking",
    [
        other(items=[5, 3, 4, -1], scores=[0, 1, 4, LARGEST], lower_is_better=True),
        other(items=[5, 3, 4, -1, -1], scores=[4, 3, 0, -LARGEST, -LARGEST]),
        other(items=["-1", 5, 3, 4], scores=[LARGEST, 4, 3, 0]),
        other(items=[{"id": i, "score": s} for i, s in [(5, 4), (3, 3), (4, 0), (-1, -LARGEST)]]),
    ],
)
def test_padding_is_no_document_and_does_not_flatten_the_scores(send, ranking):
    fused = send(ranking, settings={"method": "combsum"})
    assert (fused["items"], fused["scores"]) == (["5", "3", "4"], [1, 0.75, 0])


def test_minus_one_is_an_id_where_nothing_marks_it_as_padding(send):
    assert send(other(items=[5, -1], scores=[2, 1]))["items"] == ["5", "-1"]
    assert send(other(items=[5, -1]))["items"] == ["5", "-1"]
    assert send(other(items=[5, -1, -1]))["items"] == ["5"]


IDS, DISTANCES = np.array([[5, 3, 4, -1]]), np.array([[0, 1, 4, LARGEST]], np.float32)


class Results(namedtuple("Results", "documents scores")):
    """As that of bm25s, its length is its number of queries."""

    def __len__(self):
        return len(self.documents)


TABLE = {"id": [5, 3, 4], "score": [4.0, 3, 0], "title": list("xyz")}


@pytest.mark.parametrize(
    "results",
    [
        (DISTANCES, IDS),
        (IDS[0], DISTANCES[0]),
        (IDS, -DISTANCES),
        Results(IDS, -DISTANCES),
        Ranking("any", IDS, DISTANCES, lower_is_better=True),
        Ranking("any", [5, 3, 4, -1], [0, 1, 4, inf], lower_is_better=True),
        Ranking("any", {4: 4, 5: 0, 3: 1}, lower_is_better=True),
        {-1: LARGEST, 5: 4, 3: 3, 4: 0},
        pd.DataFrame(TABLE),
        pa.table(TABLE),
    ],
    ids=lambda each: type(each).__name__,
)
def test_arrays_and_data_frames(results):
    fused = fused_with(results, method="combsum")
    assert (fused.items, fused.scores) == (["5", "3", "4"], [1, 0.75, 0])


@pytest.mark.parametrize("ids", [IDS, IDS[0], pd.Series([5, 3, 4])], ids=["row", "flat", "Series"])
def test_an_array_of_ids_alone(ids):
    assert fused_with(ids).items == ["5", "3", "4"]


def test_a_series_loses_only_its_missing_values():
    assert fused_with(pd.Series([None, "a", None], dtype="string")).items == ["a"]


def test_a_filtered_response_of_elasticsearch_with_no_hits_is_an_empty_list():
    fused = Aggregator().fuse({"A": {"hits": {"total": {"value": 0}}}, "B": ["a"]})
    assert (fused.items, fused.missing) == (["a"], [])


def test_a_data_frame_s_hits_are_its_rows():
    assert fused_with(pd.DataFrame(TABLE)).hits[0] == {"id": 5, "score": 4, "title": "x"}


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        (pd.DataFrame({"doc": ["a"], "sim": [1]}), "have no 'id'.*'doc', 'sim'"),
        (pd.DataFrame({"id": list("abc"), "score": [1, 3, 2]}), "sort them"),
        ({"a": 1, "b": 3, "c": 2}.items(), "sort them"),
        ([{"id": ""}, {"id": ""}], "no 'id' that is not empty"),
        ([(7, "Assam"), (3, "Bancha")], "pass rows as dicts"),
        (pd.Series({"a": 2.0, "b": 1.0}), "to_dict"),
        (pd.Series({"a": 2, "b": 1}), "to_dict"),
        ({"ids": ["a", "b"], "documents": ["Assam", "Bancha"]}, "pass the list of them"),
        (np.array([[1, 2, 3], [4, 5, 6]]), "the row of one query"),
        ((IDS, IDS), "cannot tell the ids from the scores"),
        ({"a": {"title": "x"}}, "must be {id: score}"),
        ({f"d{n}": n // 2 for n in range(20)}, "lower_is_better"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_is_ambiguous_is_refused_with_the_way_out(results, cause):
    with pytest.raises(InvalidMessageError, match=cause):
        Aggregator().fuse({"A": results, "B": ["a"]})


def test_a_dict_that_is_short_or_does_not_rise_is_ordered_by_its_scores():
    assert fused_with({"a": 1, "b": 2, "c": 3}).items == ["c", "b", "a"]
    assert fused_with(dict.fromkeys("abcdefghijkl", 1)).items == list("lkjihgfedcba")
    assert fused_with({"a": 1, "b": None, "c": 3}).items == ["c", "a", "b"]


def test_ids_of_other_types_are_read_as_their_text_and_none_is_dropped():
    keys = [b"doc:1", None, np.int64(2), 3.0, UUID(int=4), np.str_("five"), 2**70]
    items = ["doc:1", "2", "3", str(UUID(int=4)), "five", str(2**70)]
    assert fused_with(keys).items == items
    assert fused_with({key: -place for place, key in enumerate(keys)}).items == items
    assert fused_with({PurePosixPath("a/b"): 1}).items == ["a/b"]


ZEROS = {"ranker": "bm25", "items": ["junk", "b", "trash"], "scores": [0, 0.0, -0.0]}


def test_a_list_whose_scores_are_all_zero_has_no_vote_with_the_default(send):
    settings = {"method": "ulara-robust"}
    dense = {"ranker": "dense", "items": ["a", "b", "c"], "scores": [0.9, 0.8, 0.1]}
    fused, alone = send(ZEROS, dense, settings=settings), send(dense, settings=settings)
    assert fused["items"] == ["a", "b", "c", "junk", "trash"]
    assert fused["scores"][:3] == pytest.approx(alone["scores"])
    assert send(ZEROS, settings=settings)["items"] == ZEROS["items"]


@pytest.mark.parametrize("padding", [1, 5])
@pytest.mark.parametrize("scores", [[7.5], [7.5, 3.1, 0.2]])
def test_padding_with_score_zero_has_no_vote_with_the_default(send, scores, padding):
    settings, matches = {"method": "ulara-robust"}, ["x", "y", "z"][: len(scores)]
    dense = {"ranker": "dense", "items": ["a", "b", "c"]}
    filler = ["b", "junk", "c", "trash", "a"][:padding]
    padded = other(items=matches + filler, scores=scores + [0] * padding)
    fused = send(padded, dense, settings=settings)
    plain = send(other(items=matches, scores=scores), dense, settings=settings)
    by_item = dict(zip(fused["items"], fused["scores"], strict=True))
    assert [by_item[item] for item in plain["items"]] == pytest.approx(plain["scores"])
    assert fused["items"][len(plain["items"]) :] == [each for each in filler if len(each) > 1]


def test_the_last_of_scores_that_are_scaled_from_one_to_zero_keeps_its_vote():
    fused = fused_with({"a": 1, "b": 0.6, "c": 0}, method="ulara-robust")
    assert fused.scores[-1] > 0.5


@pytest.mark.parametrize(
    ("method", "change"),
    [
        ("rrf", {}),
        ("ulara-robust", {"lower_is_better": True}),
        ("ulara-robust", {"scores": [1, 1, 1]}),
        ("ulara-robust", {"scores": [0, 1, 0]}),
    ],
)
def test_other_methods_and_other_flat_lists_keep_their_vote(method, change):
    fuse = Aggregator(method=method).fuse
    assert fuse([ZEROS | change, GOOD]) == fuse([ZEROS | {"scores": None}, GOOD])


ANYTHING = st.recursive(
    st.sampled_from([None, True, 0, -1, 2, 1.5, 1e300, "", "id", "a.b", "https://a.org/"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["id", "score", "text", "distance", "a"]), inner)
    ),
    max_leaves=8,
)
FIELDS = ["scores", "ranks", "depth", "latency_ms", "failed", "lower_is_better", "fields"]


@with_settings(max_examples=300)
@given(
    st.lists(ANYTHING, max_size=3) | ANYTHING,
    st.dictionaries(st.sampled_from(FIELDS), ANYTHING, max_size=2),
    st.sampled_from([{}, {"identity": "url", "kappa": 9}]),
    st.sampled_from([None, ["good", "other"]]),
)
def test_nothing_that_a_list_holds_loses_the_search_and_both_encodings_agree(
    items, fields, options, expected
):
    message = {"request_id": "r", "expected": expected}
    message["rankings"] = [GOOD, other(items=items, **fields)]
    [fused] = Pipeline(**options).send(message)
    assert {"a", "b"} <= set(fused["items"])
    pipeline = Pipeline(**options)
    pipeline.decode = lambda record, decode=pipeline.decode: decode(record, json=True)
    assert pipeline.send(json.dumps(message).encode()) == [fused]


def test_an_exception_in_place_of_a_list_is_a_failed_ranker():
    fused = Aggregator().fuse({"bm25": ["a", "b"], "dense": TimeoutError()})
    assert (fused.items, fused.missing) == (["a", "b"], ["dense"])
