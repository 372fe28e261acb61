import random

import pytest

from ulara import Aggregator
from ulara.experiments.holdout import GroupSums, lift_in
from ulara.experiments.verdict import ERROR, Result
from ulara.schemas.errors import SettingsError
from ulara.telemetry.metrics import Metrics

LISTS = {"bm25": list("abcdef"), "dense": list("abcdef")}


def test_a_visitor_stays_in_one_arm_and_gets_that_method_s_own_page():
    aggregator = Aggregator()
    aggregator.start_experiment(holdout=0.3)
    arms = [
        {aggregator.fuse(LISTS, visitor=name, learn=True).method for _ in range(3)}
        for name in range(200)
    ]
    assert 40 < arms.count({"rrf"}) == 200 - arms.count({"ulara-robust"}) < 80
    held_out = arms.index({"rrf"})
    rrf = Aggregator(method="rrf").fuse(LISTS)
    assert aggregator.fuse(LISTS, visitor=held_out).scores == rrf.scores
    assert aggregator.experiment()["searches"]["against"] == 3 * arms.count({"rrf"})
    aggregator.stop_experiment()
    assert aggregator.fuse(LISTS, visitor=held_out).method == "ulara-robust"


def test_it_finds_what_preferences_earn():
    aggregator, rng = Aggregator(), random.Random(0)
    aggregator.start_experiment(holdout=0.5)
    totals = {"rrf": [0, 0, 0], "ulara-robust": [0, 0, 0]}
    for _ in range(800):
        fused = aggregator.fuse(LISTS, query="tea", learn=True)
        totals[fused.method][0] += 1
        if rng.random() < 0.9 / (1 + fused.items.index("c")):
            actions = ["click", "click", "purchase"][: rng.choice([2, 2, 3])]
            for action in actions:
                aggregator.feedback(fused.request_id, actions={"c": action})
            totals[fused.method][1] += 1
            totals[fused.method][2] += 11 if "purchase" in actions else 1
    found, (theirs, ours) = aggregator.experiment(), totals.values()
    assert found["verdict"] == "better"
    for measure, at in (("clicks", 1), ("clicked_searches", 1), ("value", 2)):
        lift = ours[at] / ours[0] / (theirs[at] / theirs[0]) - 1
        assert found["lift"][measure]["lift"] == pytest.approx(lift)
    low, high = found["lift"]["clicks"]["interval"]
    assert 0 < low < 2 < high
    assert Result(**found).sentences()[1].startswith("Clicks: +")
    text = Metrics(experiments=lambda: [("default", found)]).text().decode()
    assert f'ulara_holdout_lift{{bound="low",measure="clicks",stream="default"}} {low}' in text


def test_equal_arms_seldom_get_a_verdict_though_some_groups_click_far_more():
    rng, wrong = random.Random(0), 0
    for _ in range(40):
        sums, keenness, intervals = GroupSums(), [rng.expovariate(1) for _ in range(128)], []
        for _ in range(20):
            for group in rng.choices(range(128), k=200):
                sums.searches[group] += 1
                sums.clicks[group] += rng.random() < 0.2 * keenness[group]
            intervals.append(lift_in([sums], "clicks", ERROR)["interval"])
        wrong += any(not each[0] < 0 < each[1] for each in intervals if each)
    assert intervals[-1]
    assert wrong <= 2


@pytest.mark.parametrize(
    "options", [{"holdout": 0}, {"holdout": 1}, {"holdout": 0.1, "share": 0.5}]
)
def test_a_holdout_needs_both_arms_and_no_share(options):
    with pytest.raises(SettingsError, match="holdout"):
        Aggregator().start_experiment(**options)
