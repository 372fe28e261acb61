import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fusion import transcription
from ulara import Aggregator, Ranking

EXAMPLE = {"A": ["a", "b", "c"], "B": ["b", "a", "d"], "C": ["e", "d", "b"]}


@st.composite
def ranks_by_item(draw):
    """Ranks that may tie, skip or be fractional."""
    items = draw(st.lists(st.sampled_from("abcdefghij"), unique=True))
    steps = [draw(st.sampled_from([0, 0.5, 1, 1, 1, 3])) for _ in items]
    return {item: 1 + sum(steps[: place + 1]) for place, item in enumerate(items)}


@st.composite
def streams(draw):
    kappas = {f"r{i}": draw(st.integers(1, 12)) for i in range(draw(st.integers(1, 5)))}
    query = st.fixed_dictionaries({ranker: ranks_by_item() for ranker in kappas})
    return kappas, draw(st.lists(query, min_size=1, max_size=4))


@pytest.mark.parametrize("method", ["ulara-add", "ulara-exp"])
@given(stream=streams(), theta=st.none() | st.integers(1, 4), rate=st.sampled_from([0.01, 2]))
def test_kernels_agree_with_the_transcription(method, stream, theta, rate):
    kappas, queries = stream
    aggregator = Aggregator(method=method, theta=theta, learning_rate=rate, kappas=kappas)
    requests = [
        [Ranking(ranker, list(ranks), ranks=list(ranks.values())) for ranker, ranks in q.items()]
        for q in queries
    ]
    for request in requests:
        aggregator.learn(request)

    theta = theta or max(2, math.ceil(len(kappas) / 2))
    weights = transcription.train(queries, kappas, theta, rate, method == "ulara-exp")
    assert aggregator.weights() == pytest.approx(weights, abs=1e-9)
    fused = aggregator.fuse(requests[0])
    values = {item: -score for item, score in zip(fused.items, fused.scores, strict=True)}
    assert values == pytest.approx(transcription.evaluate(queries[0], weights, kappas), abs=1e-8)
    assert fused.scores == sorted(fused.scores, reverse=True)


@pytest.mark.parametrize(
    ("method", "weights", "order"),
    [
        ("ulara-add", [5 / 11, 6 / 11, 0], "badce"),
        ("ulara-exp", [0.3688, 0.4076, 0.2237], "badec"),
    ],
)
def test_worked_example(method, weights, order):
    aggregator = Aggregator(method=method, learning_rate=0.1 * 3**2)
    aggregator.learn(EXAMPLE)
    query = {name: {x: rank for rank, x in enumerate(xs, 1)} for name, xs in EXAMPLE.items()}
    literal = transcription.train([query], dict.fromkeys("ABC", 3), 2, 0.9, method == "ulara-exp")

    assert list(aggregator.weights().values()) == pytest.approx(weights, abs=5e-5)
    assert list(literal.values()) == pytest.approx(weights, abs=5e-5)
    assert aggregator.fuse(EXAMPLE).items == list(order)


def test_a_ranker_gains_nothing_by_being_down():
    always, sometimes = Aggregator(method="ulara-add"), Aggregator(method="ulara-add")
    twins = {"A": ["a", "b"], "B": ["a", "b"], "C": ["a", "b"]}
    for number in range(10):
        always.learn({**twins, "D": ["y", "z"]})
        sometimes.learn({**twins, "D": None if number else ["y", "z"]})
    assert sometimes.weights() == pytest.approx(always.weights())
    assert sometimes.weights()["D"] == 0


def test_a_ranker_that_never_answered_has_the_mean_loss():
    aggregator = Aggregator(method="ulara-add")
    aggregator.learn({**EXAMPLE, "D": None})
    weights = aggregator.weights()
    assert weights["D"] == pytest.approx((weights["A"] + weights["B"] + weights["C"]) / 3)


def test_exponentiated_weights_come_back_from_underflow():
    aggregator = Aggregator(method="ulara-exp", learning_rate=1e4)
    good, bad = ["a", "b", "c"], ["c", "b", "a"]
    aggregator.learn({"A": good, "B": good, "C": bad})
    assert aggregator.weights()["C"] == 0
    aggregator.learn({"A": bad, "B": good, "C": good})
    aggregator.learn({"A": good, "B": bad, "C": good})
    assert aggregator.weights() == pytest.approx(dict.fromkeys("ABC", 1 / 3))


def test_only_a_weightless_ranker_answering_still_gives_its_order():
    aggregator = Aggregator(method="ulara-add")
    aggregator.learn(EXAMPLE)
    assert aggregator.fuse({"A": None, "C": ["a", "z", "m"]}).items == ["a", "z", "m"]
