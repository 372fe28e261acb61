"""Lists that are left out of single requests: muted versions and segments, and bad lists."""

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.fusion.strategies import METHODS, requests
from ulara import Fused, Ranking
from ulara.engine.output import fuse_encoded, fuse_one
from ulara.engine.planner import Plan
from ulara.experiments.interleaving import Sides
from ulara.fusion.batch import Batch, Requests
from ulara.fusion.fuser import Fuser
from ulara.fusion.method import build
from ulara.fusion.weights import Degraded, Weights
from ulara.ingest.intake import RequestGroup
from ulara.kernels.ranking import MUTED
from ulara.schemas.controls import Experiment
from ulara.schemas.limits import Limits
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message
from ulara.schemas.scope import Scope

batch = Batch(Limits())
HALF = Degraded("dense", apart_below={"bm25": 0.5})

rankers = st.sampled_from("ABCD")
versions = st.sampled_from([None, "v1", "v2"])
scoped = rankers, versions, st.sampled_from([None, "locale=de", "locale=fr", "shop=de", "shop=a=b"])
bounds = st.dictionaries(rankers, st.sampled_from([0, 0.3, 0.5, 1]))
some_weights = st.builds(
    lambda by_ranker, degraded, muted_in: Weights(by_ranker, degraded=degraded, muted_in=muted_in),
    st.sampled_from([{}, {"A": 0.5, "E": MUTED}]),
    degraded=st.lists(st.builds(Degraded, *scoped, bounds), max_size=3).map(tuple),
    muted_in=st.lists(st.builds(Scope, *scoped), max_size=2).map(tuple),
)


@st.composite
def messages(draw):
    lists = [replace(each, version=draw(versions)) for each in draw(requests)]
    contexts = [None, {"locale": "de"}, {"locale": "fr", "shop": "de"}, {"shop": "a=b"}]
    return Message("r", lists, context=draw(st.sampled_from(contexts)))


def plan(weights, method="rrf"):
    return Plan(Fuser(build(method), weights, 5), 0, None, False)


def fused(lists, weights, method="rrf", **fields):
    message = lists if isinstance(lists, Message) else Message("r", as_rankings(lists, None))
    message = replace(message, **fields)
    return fuse_one(batch.one(message.rankings), message, plan(weights, method))


def by_the_rule(message, weights):
    segments = [None, *(f"{name}={value}" for name, value in (message.context or {}).items())]

    def covering(scopes, own):
        return [
            each
            for each in scopes
            if each.ranker == own.ranker
            and each.version in (None, own.version)
            and each.segment in segments
        ]

    def is_muted(own):
        return weights.by_ranker.get(own.ranker) == MUTED or covering(weights.muted_in, own)

    def is_apart(own, peer, entry):
        one, other = set(own.items), set(peer.items)
        overlap = len(one & other) / max(1, min(len(one), len(other)))
        return overlap < entry.apart_below.get(peer.ranker, 2)

    answered = [each for each in message.rankings if not each.failed]
    batch.one(message.rankings)
    blank = {
        r
        for r, flag in zip(batch.rankers, batch.buffers.lists["matched_nothing"], strict=False)
        if flag
    }
    trusted = [
        each
        for each in answered
        if each.items
        and not (is_muted(each) or covering(weights.degraded, each) or each.ranker in blank)
    ]
    return sorted(
        own.ranker
        for own in answered
        if is_muted(own)
        or any(
            trusted and all(is_apart(own, peer, entry) for peer in trusted)
            for entry in covering(weights.degraded, own)
        )
    )


@settings(max_examples=250)
@given(messages(), some_weights, st.sampled_from(METHODS))
def test_the_rule_picks_the_lists_and_they_count_as_failed(message, weights, method):
    left_out = by_the_rule(message, weights)
    ours = fused(message, weights, method, explain=True)
    assert ours.left_out == (left_out or None)
    lists = [
        Ranking(r.ranker, failed=True) if r.ranker in left_out else r for r in message.rankings
    ]
    alone = fused(message, Weights(weights.by_ranker), method, rankings=lists, explain=True)
    assert (ours.items, ours.scores) == (alone.items, alone.scores)
    assert ours.explanations == alone.explanations


@settings(max_examples=60)
@given(st.lists(messages(), min_size=2, max_size=5), some_weights, st.sampled_from(METHODS))
def test_part_of_a_batch_is_fused_as_its_requests_are_alone(many, weights, method):
    alone = [fused(each, weights, method) for each in many[1:]]
    batch.load([each.rankings for each in many])
    group = RequestGroup("default", Requests(batch, 1, len(many)), many[1:], range(1, len(many)))
    encoded = fuse_encoded(group, plan(weights, method))
    assert [msgspec.msgpack.decode(each, type=Fused) for each in encoded] == alone


@pytest.mark.parametrize(
    ("bm25", "left_out"),
    [
        (["a", "b", "x", "y"], None),
        (["a", "x", "y", "z"], ["dense"]),
        (["d"], None),
        ([], None),
        (None, None),
        ({"x": 0.0, "y": 0.0}, None),
    ],
)
def test_a_degraded_list_stays_unless_a_trusted_one_speaks_against_it(bm25, left_out):
    lists = {"bm25": bm25, "dense": ["a", "b", "c", "d"]}
    assert fused(lists, Weights({}, degraded=(HALF,))).left_out == left_out


def test_rankers_that_broke_together_do_not_vouch_for_each_other():
    lists = {"bm25": ["x"], "dense": ["a", "b"], "title": ["a", "b"]}
    both = tuple(Degraded(r, apart_below=dict.fromkeys(lists, 0.5)) for r in ("dense", "title"))
    assert fused(lists, Weights({}, degraded=both)).items == ["x"]


@pytest.mark.parametrize(("usual", "lowered"), [(1.0, 0.25), (0.1, 0.1)])
def test_a_kept_weight_only_ever_lowers_a_list(usual, lowered):
    weights = Weights({"dense": usual}, degraded=(replace(HALF, kept_weight=0.25),))
    apart, near = {"bm25": ["x"], "dense": ["a"]}, {"bm25": ["a"], "dense": ["a"]}
    assert fused(apart, weights) == fused(apart, Weights({"dense": lowered}))
    assert fused(near, weights) == fused(near, Weights({"dense": usual}))


def test_an_unordered_list_s_matches_count_alike_but_not_its_padding():
    lists = {"bm25": [("a", 3), ("b", 2), ("c", 0), ("d", 0)], "dense": ["x"], "muted": ["y"]}
    weights = Weights({"muted": MUTED}, degraded=(Degraded("bm25", is_unordered=True),))
    usual = fused(lists, weights._replace(degraded=()), "ulara-robust")
    expected = dict(zip(usual.items, usual.scores, strict=True))
    assert expected["a"] > expected["b"]
    expected["a"] = expected["b"] = (expected["a"] + expected["b"]) / 2
    found = fused(lists, weights, "ulara-robust")
    assert dict(zip(found.items, found.scores, strict=True)) == pytest.approx(expected)


def test_no_hit_comes_from_a_list_that_is_left_out():
    lists = {
        "bm25": [{"id": each, "from": "bm25"} for each in "xyza"],
        "dense": [{"id": each, "from": "dense"} for each in "abcd"],
    }
    page = fused(lists, Weights({}, degraded=(HALF,)), offset=2)
    assert page.hits == lists["bm25"][2:]


def test_an_experiment_gives_the_hits_of_a_list_that_only_one_side_leaves_out():
    lists = {"bm25": [{"id": "x"}, {"id": "y"}], "dense": [{"id": "a"}], "old": [{"id": "o"}]}
    message = Message("r", as_rankings(lists, None), context={"locale": "de"})
    theirs = Weights({}, muted_in=(Scope("old", segment="locale=de"),))
    ours = plan(theirs._replace(degraded=(HALF,)))
    sides = Sides(Experiment("a", "b", 1, 0, 0), ours.fuser, plan(theirs).fuser, str)
    page = fuse_one(batch.one(message.rankings), message, ours._replace(sides=sides))
    assert (sorted(hit["id"] for hit in page.hits), page.left_out) == (["a", "x", "y"], ["old"])


@given(some_weights)
@settings(max_examples=10)
def test_weights_survive_being_stored(weights):
    assert msgspec.msgpack.decode(msgspec.msgpack.encode(weights), type=Weights) == weights
