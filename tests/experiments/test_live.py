"""An experiment through each interface."""

import json
import random

import pytest
from typer.testing import CliRunner

from tests.experiments.visits import clicks_on, search
from tests.worker.deployment import Deployment
from ulara import Aggregator, UlaraError
from ulara.cli.commands.experiment import experiment
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message

NOISE = {"good": 2, "poor": 15}


def trusting(ranker, **settings):
    """Its own method trusts one ranker, and `rrf` trusts both alike."""
    return {"method": "rrf:k=3", "fixed_weights": {ranker: 9}, "top": 10} | settings


def visit(aggregator, number, rng):
    lists, relevant = search(number, **NOISE)
    fused = aggregator.fuse(lists, learn=True)
    clicks = clicks_on(fused.items, relevant, rng)
    aggregator.feedback(fused.request_id, shown=fused.items, clicks=clicks)


@pytest.mark.parametrize(
    ("settings", "expected"), [({"top": 10}, "better"), (trusting("poor"), "worse")]
)
def test_a_clear_difference_is_found_within_3000_visits(settings, expected):
    aggregator, rng = Aggregator(**settings), random.Random(1)
    aggregator.start_experiment(against="rrf")
    for number in range(3000):
        visit(aggregator, number, rng)
        if aggregator.experiment()["verdict"] != "undecided":
            break
    assert aggregator.experiment()["verdict"] == expected


def test_it_survives_a_restart_with_the_same_pages_and_keeps_its_result(tmp_path):
    lists, rng = search(0, **NOISE)[0], random.Random(1)

    def pages(aggregator):
        return [tuple(aggregator.fuse(lists, request_id=name).items) for name in range(20)]

    with Aggregator(state=tmp_path / "state", **trusting("good")) as aggregator:
        assert aggregator.experiment()["verdict"] == "undecided"
        [plain] = set(pages(aggregator))
        aggregator.start_experiment()
        for number in range(40):
            visit(aggregator, number, rng)
        before, shown = aggregator.experiment(), pages(aggregator)
    assert before["wins"] > 0
    assert len(set(shown)) > 1
    with Aggregator(state=tmp_path / "state", **trusting("good")) as aggregator:
        assert aggregator.start_experiment() == before
        assert pages(aggregator) == shown
        stopped = aggregator.stop_experiment()
        for number in range(40, 60):
            visit(aggregator, number, rng)
        assert aggregator.experiment() == stopped
        assert (stopped["running"], stopped["wins"]) == (False, before["wins"])
        assert set(pages(aggregator)) == {plain}
        assert aggregator.start_experiment()["wins"] == 0


@pytest.mark.parametrize(("size", "options"), [(3, {"request_id": "r"}), (5, {"learn": True})])
def test_pages_do_not_overlap(size, options):
    aggregator = Aggregator(**trusting("good"))
    aggregator.start_experiment()
    for number in range(30):
        lists = search(number, **NOISE)[0]
        pages = [
            aggregator.fuse(lists, top=size, offset=at, **options) for at in range(0, 30, size)
        ]
        shown = [item for page in pages for item in page.items]
        assert sorted(shown) == sorted({*lists["good"], *lists["poor"]})


def test_hits_and_explanations_follow_the_interleaved_items():
    aggregator = Aggregator(**trusting("good"))
    aggregator.start_experiment()
    ids = search(2, **NOISE)[0]
    lists = {ranker: [{"id": item} for item in items] for ranker, items in ids.items()}
    fused = aggregator.fuse(lists, request_id="r", explain=True, offset=2)
    assert fused.items == aggregator.fuse(ids, request_id="r", top=12).items[2:]
    assert [hit["id"] for hit in fused.hits] == fused.items
    for item, parts in zip(fused.items, fused.explanations, strict=True):
        assert parts["good"].rank == (ids["good"].index(item) + 1 if item in ids["good"] else None)


def test_mistakes_are_refused_and_another_method_ends_it():
    aggregator = Aggregator()
    for action, cause in (
        (aggregator.stop_experiment, "has had no experiment"),
        (lambda: aggregator.start_experiment("best"), "unknown method"),
        (lambda: aggregator.start_experiment(share=0), "share"),
        (lambda: aggregator.start_experiment("ulara-robust"), "already fuses with"),
        (lambda: Aggregator(method="rrf").start_experiment("RRF:k=60.0"), "already fuses with"),
        (lambda: [aggregator.start_experiment(m) for m in ("rrf", "borda")], "stop it first"),
    ):
        with pytest.raises(UlaraError, match=cause):
            action()
    aggregator.set_method("borda")
    assert not aggregator.experiment()["running"]
    assert aggregator.fuse({"a": ["x"]}, request_id="r").method == "borda"


def test_on_kafka_the_learners_judge_the_fusers_pages(services, prefix):
    def run(line):
        arguments = [*line.split(), "--redis", services.redis, "--prefix", prefix]
        return CliRunner().invoke(experiment, arguments, catch_exceptions=False).stdout

    searches, rng = [search(number, **NOISE) for number in range(900)], random.Random(1)
    with Deployment(services.kafka, services.redis, prefix, 2, top=10) as deployment:
        assert "undecided" in run("start --against borda")
        deployment.publish([Message(str(n), as_rankings(s[0])) for n, s in enumerate(searches)])
        deployment.fuse()
        # The pages were made with equal weights, and the learners go on to other ones.
        pages = deployment.read("fused")
        clicks = [
            Message(
                p.request_id,
                shown=p.items,
                clicks=clicks_on(p.items, searches[int(p.request_id)][1], rng),
            )
            for p in pages
        ]
        deployment.publish(clicks[:500])
        deployment.learn()
        deployment.publish(clicks[400:])
        deployment.learn()
        found = json.loads(run("stop --json"))
        assert {page.method for page in pages} == {"ulara-robust vs borda"}
        assert found["wins"] + found["losses"] + found["ties"] == sum(
            bool(m.clicks) for m in clicks
        )
        assert min(found["wins"], found["losses"]) > 0
        assert "has ended" in run("show")
