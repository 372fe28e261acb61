import random

import numpy as np
import pytest

from tests.fusion.strategies import METHODS, RIVALS, scores_of
from tests.monitor.traffic import Search
from ulara import Aggregator, Ranking, UlaraError
from ulara.fusion.method import MNZ, REGISTRY, Combine, Method, build, register

UNWEIGHTED = [spec for spec in METHODS if not build(spec).is_learned]


@pytest.mark.parametrize("method", UNWEIGHTED)
def test_no_method_ignores_fixed_weights(method):
    lists = {"A": ["a", "b", "x"], "B": ["b", "a", "x"]}
    for favourite in "AB":
        fused = Aggregator(method=method, fixed_weights={favourite: 3}).fuse(lists)
        assert fused.items[0] == favourite.lower()


def test_a_fixed_weight_of_zero_leaves_the_ranker_out():
    assert scores_of("rrf", RIVALS, fixed_weights={"B": 0}) == {"a": 1 / 61, "x": 1 / 62}


def test_learned_weights_reach_other_methods():
    aggregator = Aggregator(method="rrf:weights=learned")
    for message in Search("ABCD").requests(60, D="C"):
        aggregator.submit(message)
    fused = aggregator.fuse({"A": ["a"], "D": ["z"]})
    assert fused.items == ["a", "z"]
    assert fused.scores[1] < 0.75 * fused.scores[0]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "rff"}, "unknown method 'rff'; choose from borda"),
        ({"method": "rrf:kk=1"}, "no option 'kk', only k, weights"),
        ({"method": "rrf:k=-1"}, "k must not be negative"),
        ({"method": "rrf:k=nan"}, "not a finite number"),
        ({"method": "rbc:phi=1"}, "between 0 and 1"),
        ({"method": "markov:jump=0"}, "jump must be at least"),
        ({"method": "condorcet:candidates=2.5"}, "whole number from 2 to 2048"),
        ({"method": "combsum:norm=odd"}, "norm must be one of"),
        ({"method": "rrf:weights=fixed"}, "fixed_weights is not set"),
        ({"method": "rrf:weights=equal", "fixed_weights": {"A": 2}}, "would be ignored"),
        ({"fixed_weights": {"A": 2}}, "it learns its weights"),
        ({"method": "rrf", "fixed_weights": {"A": -1}}, "fixed_weights.A: .* greater than or"),
        ({"streams": {"web": {"method": "nope"}}}, "unknown method"),
    ],
)
def test_unusable_choices_are_refused_at_once(settings, cause):
    with pytest.raises(UlaraError, match=cause):
        Aggregator(**settings)


@pytest.mark.parametrize("method", ["ulara-robust", "combsum", "combsum:norm=max"])
@pytest.mark.parametrize("declared", [True, False])
def test_distances_never_turn_a_list_over(method, declared):
    ranking = Ranking("A", ["a", "b", "c"], [0.1, 0.2, 0.9], lower_is_better=declared)
    assert Aggregator(method=method).fuse([ranking]).items == ["a", "b", "c"]


@pytest.fixture
def registered():
    @register("root")
    def root(power: float = 0.5):
        return Method(lambda lists: lists.ranks**-power, MNZ)

    yield
    del REGISTRY["root"]


@pytest.mark.usefixtures("registered")
def test_a_users_method_takes_options_and_weights():
    assert scores_of("root:power=1", RIVALS, fixed_weights={"A": 3}) == {"x": 4, "a": 3, "b": 1}


@pytest.mark.usefixtures("registered")
@pytest.mark.filterwarnings("ignore:overflow")
def test_a_worth_that_is_not_finite_is_refused():
    with pytest.raises(UlaraError, match="not finite"):
        scores_of("root:power=-5000", RIVALS)


@pytest.mark.parametrize("method", ["rrf", "rbc", "log-isr", "ulara-add"])
def test_long_lists_with_many_ties_are_sorted(method):
    rng = random.Random(1)
    lists = {f"r{i}": [str(x) for x in rng.sample(range(60_000), 3000)] for i in range(6)}
    aggregator = Aggregator(method=method)
    fused = aggregator.fuse(lists)
    keys = list(zip(fused.scores, fused.items, strict=True))
    assert keys == sorted(keys, reverse=True)
    assert set(fused.items) == set().union(*lists.values())
    assert aggregator.fuse(lists, top=2500).items == fused.items[:2500]


def test_a_users_options_keep_the_types_of_their_defaults(monkeypatch):
    def stepped(steps=2, flip=False):
        table = np.arange(steps, 0, -1.0) * (-1 if flip else 1)
        return Method(lambda lists: table[:steps][lists.ranks.astype(int) - 1])

    monkeypatch.setitem(REGISTRY, "stepped", stepped)
    assert scores_of("stepped:steps=3,flip=false", RIVALS) == {"x": 4, "a": 3, "b": 3}


def test_a_name_that_could_never_be_chosen_is_refused():
    with pytest.raises(UlaraError, match="a-z"):
        register("MyMethod")(lambda: None)


def test_a_weight_that_could_overflow_a_score_is_refused():
    with pytest.raises(UlaraError, match="fixed_weights"):
        scores_of("borda", RIVALS, fixed_weights={"A": 1e308})


def ranks(lists):
    return lists.ranks


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Method(lambda _: None), r"`worth` must .* each entry, in shape \(4,\), .* None"),
        (lambda: Method(lambda _: 1.0), "`worth` must .* but gave one number"),
        (lambda: Method(lambda _: [1.0]), r"but gave shape \(1,\)"),
        (lambda: Method(lambda lists: lists.lengths), r"but gave shape \(2,\)"),
        (lambda: Method(lambda lists: lists.ranks[:, None]), r"but gave shape \(4, 1\)"),
        (lambda: Method(lambda _: list("abcd")), r"but gave \['a'"),
        (lambda: Method(lambda _: [1, [2, 3], 4, 5]), r"but gave \[1, \["),
        (lambda: Method(ranks, gap=lambda _: None), "`gap` must .* each list"),
        (lambda: Method(ranks, gap=ranks), "`gap` must .* each list"),
        (lambda: Method(ranks, Combine(lambda _: 2.0)), "`by_hits` must .* gave one number"),
        (lambda: Method(ranks, Combine(lambda hits: hits[:2])), "`by_hits` must"),
        (lambda: Method(ranks, Combine(lambda hits: hits * np.inf)), "not finite"),
        (lambda: Method(ranks, sum), "must be a Combine"),
        (lambda: Method(score=lambda pool: pool.ranks), "`score` must .* each item"),
        (lambda: Method(score=lambda _: [1, 2, 3], explain=lambda *_: 1), "`explain` must"),
        (lambda: Method(combine=MNZ, score=ranks), "takes no `combine`"),
        (lambda: Method(score=ranks, cautious_worth=ranks), "takes no `score`"),
        (lambda: Method(ranks, score=ranks), "either `worth` or `score`"),
        (lambda: ranks, "must return a Method"),
    ],
)
def test_a_users_mistake_gets_an_error_that_names_it(monkeypatch, request, make, cause):
    monkeypatch.setitem(REGISTRY, name := f"mine{request.node.callspec.indices['make']}", make)
    with pytest.raises(UlaraError, match=f"method {name}: .*{cause}"):
        Aggregator(method=name).fuse(RIVALS, explain=True)


def test_a_users_whole_request_method_is_explained_by_the_weights(monkeypatch):
    def votes():
        return Method(score=lambda pool: np.bincount(pool.items, pool.weights[pool.voters]))

    monkeypatch.setitem(REGISTRY, "count", votes)
    fused = Aggregator(method="count", fixed_weights={"A": 3}).fuse(RIVALS, explain=True)
    assert (fused.items, fused.scores) == (["x", "a", "b"], [4, 3, 1])
    parts = [[part.contribution for part in each.values()] for each in fused.explanations]
    assert parts == [[3, 1], [3, 0], [0, 1]]


def test_a_users_method_may_adjust_the_weights_list_by_list(monkeypatch):
    def by_length(lists, weights):
        weights *= lists.lengths

    method = Method(lambda lists: 1 / lists.ranks, adjuster=lambda *_: by_length)
    monkeypatch.setitem(REGISTRY, "lengthy", lambda: method)
    aggregator = Aggregator(method="lengthy")
    for _ in range(2):
        assert aggregator.fuse({"A": ["a", "x"], "B": ["b"]}).scores == [2, 1, 1]
