"""History and a rollback show the weights that were in force."""

import time

import pytest

from tests.monitor.traffic import Search
from tests.worker.deployment import Deployment, eventually
from ulara import Aggregator

HOUR, DAY = 3600, 86_400
START = 20_000 * DAY


class Service:
    """An embedded aggregator whose clock the test moves."""

    def __init__(self, monkeypatch):
        self.now, self.search, self.aggregator = START, Search(), Aggregator(on_alert=id)
        monkeypatch.setattr(time, "time", lambda: self.now)

    def serve(self, count, seconds_apart=1.0, **faults):
        for message in self.search.requests(count, **faults):
            self.now += seconds_apart
            self.aggregator.submit(message)
        return self.aggregator.weights()

    def favour(self, ranker):
        self.now += 2
        favour(self.aggregator, self.search, ranker)
        return self.aggregator.weights()

    def rolled_back(self, moment):
        self.aggregator.roll_back("default", moment)
        weights = self.aggregator.weights()
        self.aggregator.unfreeze()
        return pytest.approx(weights, abs=0.02)

    def history(self, ranker, figure="weight"):
        health = self.aggregator.health()
        return dict(
            zip(health["history_times"], health["rankers"][ranker]["history"][figure], strict=True)
        )


def favour(aggregator, search, ranker, count=40):
    """Judge exactly this ranker's first items relevant."""
    for message in search.requests(count):
        lists = {each.ranker: each.items for each in message.rankings}
        grades = {item: 0 for items in lists.values() for item in items}
        grades |= dict.fromkeys(lists[ranker][:5], 1)
        aggregator.feedback(message.request_id, judgments=grades, lists=lists)


@pytest.fixture
def service(monkeypatch):
    return Service(monkeypatch)


def test_a_rollback_restores_what_labels_and_controls_had_made(service):
    plain = service.serve(100)
    service.now += HOUR
    labelled = service.favour("a")
    service.now += HOUR
    service.aggregator.pin("b", 0.5)
    pinned = service.aggregator.weights()
    service.now += HOUR
    service.aggregator.release("b")
    service.favour("c")
    assert labelled["a"] > plain["a"] + 0.2
    assert list(service.history("a").values())[-1] == pytest.approx(
        service.aggregator.weights()["a"], abs=0.01
    )
    for hours, expected in ((0.5, plain), (1.5, labelled), (2.5, pinned)):
        assert expected == service.rolled_back(START + hours * HOUR)


@pytest.mark.parametrize("jump", [600, 30 * DAY, -DAY])
def test_a_clock_that_jumps_for_a_moment_spoils_no_rollback(service, jump):
    before = service.serve(100)
    service.now += jump
    service.serve(30)
    service.now -= jump
    service.serve(30)
    service.favour("a")
    after, moment = service.serve(30), service.now
    service.serve(10)
    service.favour("c")
    service.serve(30, 60)
    assert before == service.rolled_back(START + 100)
    assert after == service.rolled_back(moment)
    assert max(service.history("a")) <= service.now


def test_a_rollback_warns_if_it_favours_a_ranker_whose_quality_fell(service, caplog):
    service.serve(100)
    service.favour("a")
    service.serve(30)
    moment = service.now
    service.serve(10)
    service.favour("c")
    service.serve(30, 60)
    service.aggregator.roll_back("default", moment)
    assert "give more to 'a', whose quality has fallen" in caplog.messages[-1]


def test_an_old_fault_leaves_a_dip_and_idle_hours_a_gap(service):
    usual = service.serve(485, 30)["c"]
    service.serve(80, 30, c="stuck")
    service.serve(600, 30)
    service.now += 5 * HOUR
    service.serve(400, 30)
    during = [
        share for moment, share in service.history("c").items() if 4 < (moment - START) / HOUR < 6
    ]
    assert len(during) == 2
    assert min(during) < 0.6 * usual
    [[start, end]] = service.aggregator.health()["history_gaps"]
    assert 5 * HOUR < end - start < 6 * HOUR


def test_a_dead_ranker_has_no_agreement(service):
    service.serve(200)
    service.serve(300, c="failed")
    agreement = list(service.history("c", "agreement").values())
    assert agreement[0] > 0
    assert agreement[-20:] == [None] * 20


def test_a_quick_first_burst_is_drawn_and_ends_at_the_present(service):
    service.serve(200, 0.001)
    weights = service.serve(400, 0.001, c="stuck")
    shares = list(service.history("c").values())
    assert len(shares) > 5
    assert shares[0] > 0.2 > 0.05 > shares[-1] == pytest.approx(weights["c"], abs=0.001)


def test_on_kafka_a_rollback_restores_what_labels_had_added(services, prefix):
    with Deployment(services.kafka, services.redis, prefix, 2) as deployment:
        aggregator, search = (
            deployment.enter_context(Aggregator.from_config(deployment.config)),
            Search(),
        )
        deployment.learner()
        deployment.publish(search.requests(100))
        favour(aggregator, search, "a")
        fits = aggregator._backend.planner.fits
        eventually(lambda: "default" in fits and fits["default"].revision == 40)
        labelled = aggregator.weights()

        def latest():
            return aggregator.health()["rankers"]["a"]["history"]["weight"][-1]

        eventually(lambda: latest() == pytest.approx(labelled["a"], abs=0.01))
        time.sleep(1.5)
        moment = time.time()
        favour(aggregator, search, "c", 120)
        eventually(lambda: latest() < labelled["a"] - 0.1)
        aggregator.roll_back("default", moment)
        assert labelled["a"] > 0.45
        assert aggregator.weights() == pytest.approx(labelled, abs=0.02)
