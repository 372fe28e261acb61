import csv
import json
import subprocess
from collections import Counter

import pytest

from tests.feedback.world import World
from tests.services.process import free_port
from tests.worker.deployment import eventually
from tests.worker.test_metrics import scrape
from ulara import Aggregator, Producer
from ulara.engine.local import LocalEngine
from ulara.engine.output import fuse_one
from ulara.feedback import training_set
from ulara.schemas.errors import InputError
from ulara.schemas.messages import Message
from ulara.stores.live import LiveState
from ulara.stores.weights import latest_weights
from ulara.worker import refill
from ulara.worker.fitter import home_of
from ulara.worker.state_commands import export_streams, import_streams, reset_stream


def fitted(deployment):
    """How many labelled requests the fit in force has seen."""
    fit = latest_weights(deployment.config).planner.fits.get("default")
    return fit.requests if fit else 0


def odd_weight(deployment):
    return deployment.weights(None)["default"]["weights"]["odd"]


def with_a_wrong_label(request, grades):
    """The item that the rankers like least is called relevant, so review lists every request."""
    votes = Counter()
    for ranking in request.rankings:
        votes.update({item: len(ranking.items) - place for place, item in enumerate(ranking.items)})
    missed_by_the_best = sorted(votes.keys() - request.rankings[0].items)
    return request, grades | {str(min(missed_by_the_best, key=votes.get)): 1}


def judgments(asked):
    return [Message(request.request_id, judgments=grades) for request, grades in asked]


def test_feedback_changes_the_weights_across_a_killed_learner_and_a_wipe(deploy):
    deployment, world = deploy(4, session_timeout_ms=6000), World()
    config = deployment.config
    servers = {"kafka": config.kafka, "prefix": config.prefix}
    port = free_port()
    doomed = deployment.spawn("learn", settings={"metrics_port": port}, stderr=subprocess.PIPE)
    asked = [with_a_wrong_label(*world.request()) for _ in range(40)]
    deployment.publish(request for request, _ in asked)
    producer = deployment.enter_context(Producer(**servers))

    def judge(some):
        for request, grades in some:
            producer.feedback(request.request_id, judgments=grades)
        assert producer.flush(30).pending == 0

    eventually(lambda: deployment.queries() == 40, 150)
    unlabelled = odd_weight(deployment)
    judge(asked[:10])
    eventually(lambda: fitted(deployment) == 10)
    assert odd_weight(deployment) > unlabelled + 0.15
    assert scrape(port)["ulara_fits_total", "fitted"] >= 1

    doomed.kill()
    assert "ulara.worker.loop" in {json.loads(line)["logger"] for line in doomed.stderr}
    learners = [deployment.learner(), deployment.learner()]
    judge(asked[10:30])
    eventually(lambda: fitted(deployment) == 30)
    eventually(lambda: all(len(each.worker.tasks) == 2 for each in learners))
    deployment.wipe_keys()
    before = [each.worker.role.fitter.counts["fitted"] for each in learners]
    judge(asked[30:])
    eventually(lambda: fitted(deployment) == 40)
    home = home_of("default", 4)
    for learner, earlier in zip(learners, before, strict=True):
        has_fitted = learner.worker.role.fitter.counts["fitted"] > earlier
        assert has_fitted == (home in learner.worker.owned)

    world.send(*(request for request, _ in asked), *judgments(asked))
    assert odd_weight(deployment) == pytest.approx(world.weights()["odd"], abs=0.05)
    with Aggregator(redis=config.redis_url.get_secret_value(), prefix=config.prefix) as connected:
        eventually(lambda: connected.weights().get("odd") == odd_weight(deployment))
        reviewed = {each.request_id for each in connected.review(limit=10**4)}
        assert reviewed == {request.request_id for request, _ in asked}


def test_a_fuser_fuses_with_the_fit_as_one_process_does(deployment):
    world = World()
    asked = [world.request() for _ in range(20)]
    messages = [request for request, _ in asked] + judgments(asked)
    deployment.publish(messages)
    deployment.learn()
    deployment.fuse()
    world.send(*messages)
    world.engine.refit()
    plan, fused = world.engine.planner.plan_for("default"), deployment.read("fused")
    assert world.weights()["odd"] > 0.4
    for found, (request, _) in zip(fused, asked, strict=True):
        expected = fuse_one(world.engine.batch.one(request.rankings), request, plan)
        assert (found.items, found.weights_version) == (expected.items, 40)
        assert found.scores == pytest.approx(expected.scores)


def test_a_takeover_that_has_no_time_still_finds_the_latest_requests(deployment, monkeypatch):
    monkeypatch.setattr(refill, "SECONDS", 0)
    world = World()
    earlier, later = world.request(), world.request()
    deployment.publish([earlier[0]])
    deployment.learn()
    deployment.publish([later[0], *judgments([earlier, later])])
    deployment.learn()
    assert fitted(deployment) == 2


def test_export_review_reset_and_import_reach_every_label_and_the_fit(deploy, monkeypatch):
    monkeypatch.setattr(training_set, "MOST_EXAMPLES", 12)
    deployment, world = deploy(2), World()
    config, live = deployment.config, LiveState(deployment.store, deployment.config)

    def labels():
        return [Counter(each.request_id for each in own) for own in live.samples("default")]

    asked = [with_a_wrong_label(*world.request()) for _ in range(16)]
    deployment.publish([request for request, _ in asked] + judgments(asked))
    deployment.learn()
    held, weight, saved = labels(), odd_weight(deployment), export_streams(config)
    assert fitted(deployment) == 16
    resumed = LocalEngine(config, saved)
    assert resumed.partition.labels.training_set.count("default") == 16
    assert resumed.weights()["default"]["weights"]["odd"] == pytest.approx(weight)

    status, table, _ = deployment.command("review", "--top", 10**4, "--csv", "-")
    assert status == 0
    assert len({row["request_id"] for row in csv.DictReader(table.splitlines())}) == 16

    reset_stream(config, "default")
    assert (labels(), deployment.weights()) == ([{}, {}], {})
    with pytest.raises(InputError, match="max_feedback_bytes"):
        import_streams(config.model_copy(update={"max_feedback_bytes": 10}), saved, "a file")
    import_streams(config, saved, "a file")
    assert (labels(), odd_weight(deployment)) == (held, pytest.approx(weight))

    deployment.publish(judgments((r, {x: 1 - g for x, g in own.items()}) for r, own in asked))
    deployment.learn()
    assert labels() == held
    assert odd_weight(deployment) < weight
