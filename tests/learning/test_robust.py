"""The default's learner by itself, so that the monitor takes no weight away."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fusion.strategies import requests
from tests.learning.searches import searches
from ulara import Aggregator, Ranking
from ulara.fusion.batch import Batch, Requests
from ulara.learning import agreement
from ulara.learning.learner import Learned, Step
from ulara.learning.learners import LEARNERS, robust
from ulara.learning.statistics import Statistics, merged
from ulara.learning.sums import Sums
from ulara.schemas.lists import as_rankings
from ulara.schemas.settings import Settings

SETTINGS = Settings()
BATCH = Batch(SETTINGS)


class Learning:
    """One partition's sums, with a slot for each of these rankers."""

    def __init__(self, rankers="ABCDEFGHIJKLMNOP"):
        self.rankers, self.sums = list(rankers), Sums.zeros(robust.SHAPE, len(rankers))

    def learn(self, history, *, is_distinct=True, doubted=""):
        history = list(map(as_rankings, history))
        assert not BATCH.load(history)
        loaded = Requests(BATCH, 0, len(history))
        step = Step(
            requests=loaded,
            slots=np.array(list(map(self.rankers.index, loaded.rankers)), np.int32),
            agreement=agreement.measure(loaded, sum(len(lists) ** 2 for lists in history)),
            is_distinct=np.full(len(history), is_distinct),
            is_trusted=np.array([ranker not in doubted for ranker in self.rankers]),
            settings=SETTINGS,
        )
        robust.learn(step, self.sums)
        return self

    def weights(self, left_out=""):
        return robust.weights(Learned(self.rankers, self.sums, SETTINGS, frozenset(left_out)))

    def ratio(self, one, other, left_out=""):
        by_ranker = self.weights(left_out).by_ranker
        return by_ranker[one] / by_ranker[other]


def learned(history):
    return Learning().learn(history)


def with_scores(history, scale=1.0):
    for lists in history:
        yield [Ranking(r, items, list(-scale * np.arange(20.0))) for r, items in lists.items()]


def test_copies_share_one_vote():
    weights = learned(searches(50, "ABCDE", D="A", E="A")).weights().by_ranker
    one_vote = (weights["B"] + weights["C"]) / 2
    assert weights["A"] + weights["D"] + weights["E"] == pytest.approx(one_vote, rel=0.3)


@pytest.mark.parametrize("fault", ["random", "shuffled"])
def test_among_a_few_rankers_a_poor_one_loses_only_part_of_its_weight(fault):
    assert 0.6 < learned(searches(100, "ABCD", D=fault)).ratio("D", "A") < 0.95


def test_among_a_few_rankers_one_with_its_own_corpus_keeps_an_equal_weight():
    ratio = learned(searches(100, "ABCD", D="off-topic")).ratio("D", "A")
    assert ratio == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("fault", "most"), [("random", 0.7), ("off-topic", 0.3)])
def test_among_many_rankers_a_poor_one_loses_more(fault, most):
    assert 0 < learned(searches(50, "ABCDEFGHIJKLMNOP", P=fault)).ratio("P", "A") < most


def test_an_engine_with_its_own_index_still_reaches_the_first_page():
    def half_its_own(items):
        return [item if at % 2 else f"own-{item}" for at, item in enumerate(items)]

    history = [x | {"C": half_its_own(x["C"])} for x in searches(100, "ABC", depth=10, pool=5000)]

    def own_results(aggregator):
        pages = [aggregator.fuse(lists, top=10).items for lists in history]
        return sum(item.startswith("own") for page in pages for item in page)

    aggregator = Aggregator()
    for lists in history:
        aggregator.learn(lists)
    assert own_results(aggregator) >= own_results(Aggregator(method="rrf")) / 2 > 20


def test_a_short_list_is_not_taken_for_a_poorly_ordered_one():
    history = ({**lists, "C": lists["C"][:10]} for lists in searches(100, "ABC", depth=100))
    assert learned(history).ratio("C", "A") > 0.95


def test_a_ranker_that_gives_no_order_is_not_taken_for_random():
    def unordered(lists):
        tied = Ranking("D", lists.pop("D"), ranks=[1] * 20)
        return [tied, *(Ranking(*pair) for pair in lists.items())]

    assert learned(map(unordered, searches(50))).ratio("D", "A") > 0.95


def test_off_topic_copies_cannot_vouch_for_each_other():
    history = searches(50, "ABC", C="off-topic")
    weights = learned({**x, "D": x["C"], "E": x["C"]} for x in history).weights().by_ranker
    assert weights["C"] + weights["D"] + weights["E"] < weights["A"]


def test_two_rankers_keep_equal_weights():
    assert learned(searches(100, "AB", B="random")).ratio("A", "B") == 1


@pytest.mark.parametrize(
    "lists",
    [
        {"A": ["a", "b"], "B": ["c", "d", "e"], "C": ["f"]},
        {"A": ["a", "b", "c"], "B": ["a", "b", "c"], "C": ["a", "b", "c"]},
        {"A": [], "B": [], "C": []},
    ],
    ids=["disjoint", "identical", "empty"],
)
def test_without_evidence_weights_are_equal(lists):
    assert set(learned([lists] * 40).weights().by_ranker.values()) == {1}


def test_one_item_in_common_does_not_set_two_rankers_above_a_third():
    apart = {ranker: [f"{ranker}{place}" for place in range(10)] for ranker in "ABC"}
    history = [apart] * 200 + [apart | {"B": [*apart["B"][:9], "A9"]}] + [apart] * 100
    assert learned(history).ratio("C", "A") > 0.99


def test_a_newcomer_gets_the_mean_weight():
    weights = learned(searches(100, "ABCD", D="A")).weights()
    assert weights.newcomer == pytest.approx(np.mean([weights.by_ranker[r] for r in "ABCD"]))
    assert weights.by_ranker["E"] == weights.newcomer


def test_a_ranker_that_answers_seldom_is_not_punished():
    history = (x if at % 5 == 0 else {**x, "D": []} for at, x in enumerate(searches(200)))
    assert learned(history).ratio("D", "A") == pytest.approx(1, abs=0.1)


def test_a_keyword_ranker_is_not_marked_down_for_queries_that_matched_nothing():
    def half_unmatched(at, lists):
        filler = Ranking("D", [f"filler-{place}" for place in range(20)], [0.0] * 20)
        rankings = as_rankings(lists)
        return [*rankings[:3], filler] if at % 2 else rankings

    history = [half_unmatched(*each) for each in enumerate(searches(100))]
    without = [lists[:3] if at % 2 else lists for at, lists in enumerate(history)]
    assert learned(history).weights() == learned(without).weights()


def test_a_keyword_ranker_is_not_marked_down_for_its_padding():
    def history(padding):
        filler = [f"filler-{place}" for place in range(padding)]
        for lists in searches(100):
            scores = [9.0, 7.0, 2.0] + [0.0] * padding
            yield [*as_rankings(lists)[:3], Ranking("D", [*lists["D"][:3], *filler], scores)]

    assert learned(history(17)).weights() == learned(history(0)).weights()


def test_a_ranker_that_is_left_out_has_no_bearing_on_the_others():
    learning = learned(searches(100, "ABCD", D="A"))
    assert learning.ratio("A", "B") < 0.7
    assert learning.ratio("A", "B", left_out="D") == pytest.approx(1, abs=0.05)
    assert learning.ratio("A", "B", left_out="CD") == 1


def test_nothing_is_learned_from_a_repeated_query():
    learning = learned(with_scores(searches(20)))
    before = learning.sums.to_bytes()
    learning.learn(with_scores(searches(100, D="A"), 9), is_distinct=False)
    assert learning.sums.to_bytes() == before


def test_nothing_is_learned_from_a_ranker_in_doubt():
    history = list(with_scores(searches(100, D="A")))
    in_doubt = Learning().learn(history, doubted="D")
    assert in_doubt.sums.to_bytes() == learned(lists[:3] for lists in history).sums.to_bytes()


def test_weights_stay_exactly_as_they_are_while_the_rankers_do():
    learning = learned(with_scores(searches(200, D="A")))
    history = list(with_scores(searches(1000, seed=1, D="A")))
    seen = [learning.learn(history[at : at + 10]).weights() for at in range(0, 1000, 10)]
    assert sum(one != other for one, other in pairwise(seen)) <= 1


def test_weights_and_usual_spreads_follow_a_lasting_change_slowly():
    learning = learned(with_scores(searches(400, D="A")))
    before, history = learning.weights(), list(with_scores(searches(200, seed=1), np.e))
    for _ in range(10):
        learning.learn(with_scores(searches(1, D="A")))
    assert learning.learn(history[:10]).weights() == before
    for _ in range(2 * robust.HALF_LIFE // len(history)):
        learning.learn(history)
    assert learning.ratio("A", "B") == pytest.approx(1, abs=0.1)
    assert learning.weights().spreads["A"] == pytest.approx(before.spreads["A"] + 1, abs=0.2)


def test_old_evidence_halves_in_a_half_life():
    one, other = (list(with_scores(searches(1, "A"), scale)) for scale in (1, np.exp(10)))
    learning = Learning("A").learn(one * 8 * robust.HALF_LIFE)
    before = learning.weights().spreads["A"]
    after = learning.learn(other * robust.HALF_LIFE).weights().spreads["A"]
    assert after - before == pytest.approx(5, abs=0.2)


def test_the_sums_do_not_depend_on_the_batching():
    history, singly = list(with_scores(searches(100, D="random"))), Learning()
    for lists in history:
        singly.learn([lists])
    assert singly.sums.to_bytes() == learned(history).sums.to_bytes()


def partition_of(history, queries, times):
    statistics = Statistics(queries=queries, times=np.array(times, float)).extended("ABCDE")
    statistics.sums["robust"] = Learning("ABCDE").learn(history).sums
    return statistics


def shares_of(*parts):
    whole = merged(parts)
    return robust.weights(Learned(whole.rankers, whole.sums["robust"], SETTINGS)).shares()


def test_partitions_add_up_to_nearly_the_weights_of_one():
    history = list(searches(400, "ABCDE", D="A", E="random"))
    parts = [partition_of(history[first::4], 100, [1]) for first in range(4)]
    assert shares_of(*parts) == pytest.approx(shares_of(partition_of(history, 400, [1])), abs=0.01)


def test_an_idle_partition_counts_in_full_until_it_is_far_behind():
    idle = partition_of(searches(100, "ABCDE", D="A", E="A"), 100, [1])

    def busy(requests):
        times = np.arange(128) + requests - 126
        return partition_of(searches(100, "ABCDE", seed=1), requests, times)

    assert shares_of(idle, busy(200)) == shares_of(idle, busy(50_000)) != shares_of(busy(200))
    assert shares_of(idle, busy(200_000)) == shares_of(busy(200))


def test_sums_of_version_1_still_say_who_is_a_copy_and_who_is_random():
    overlap = np.array([[1, 1, 0.5, 0.2], [1, 1, 0.5, 0.2], [0.5, 0.5, 1, 0.2], [0.2, 0.2, 0.2, 1]])
    order, met = 0.65 * overlap * [[1], [1], [1], [0]], np.ones((4, 4))
    own, pairs = np.tile([19.0, 2, 1], (4, 1)), np.stack((met, overlap, order, met, 0 * met))
    learning = Learning("ABCD")
    stored = Sums(np.zeros(0), 40 * own, 40 * pairs).to_bytes()
    learning.sums = LEARNERS["robust"].stored_sums(1, 4, stored)
    assert learning.ratio("A", "C") == pytest.approx(0.5, abs=0.05)
    assert learning.ratio("D", "C") < 0.9
    assert learning.weights().spreads == dict.fromkeys("ABCD", 2)


@settings(max_examples=100)
@given(history=st.lists(requests, min_size=1, max_size=5))
def test_weights_stay_above_0_and_at_most_1(history):
    rankers = sorted({ranking.ranker for lists in history for ranking in as_rankings(lists)})
    weights = Learning(rankers).learn(history).weights()
    assert all(0 < weight <= 1 for weight in (*weights.by_ranker.values(), weights.newcomer))


def test_copies_of_a_short_list_share_one_vote_too():
    history = searches(200, "ABCDE", D="A", E="A")
    short = learned({r: items[:5] for r, items in lists.items()} for lists in history)
    assert short.ratio("A", "B") < 0.5
    assert short.ratio("C", "B") == pytest.approx(1, abs=0.03)
