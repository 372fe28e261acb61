"""What release 0.1.0 stored opens whole, and goes on as it would have in that release."""

import json
from pathlib import Path

import pytest

from tests.state.release_0_1_0 import scenario
from tests.state.upgraded import Upgraded, unzipped
from ulara import Aggregator
from ulara.worker.state_commands import live_engine

REPORTED = json.loads(Path(scenario.__file__).with_name("reported.json").read_text())
NOT_THE_DEFAULTS_WEIGHTS = ("frozen", "rolled-back", "other-method")


def assert_default_weights(now, then, stream):
    """The default's formula has changed, so its weights are only near those of the release."""
    if stream == "broken":
        # Its open incident is stored too, and now takes the ranker's weight away.
        assert now == pytest.approx(dict.fromkeys(now, 1 / 3) | {"dense": 0}, abs=0.04)
    else:
        assert now == pytest.approx(then, abs=0.06), stream
    assert len(set(now.values())) > 2, stream


def judgments_in(engine):
    """0.1.0 listed every judgment in its review, which now lists only the doubtful ones."""
    return sorted(
        f"judged {example.request_id} {item} {label.grade:g}"
        for example in engine.partition.labels.training_set.examples("judged")
        for item, label in example.labels(str).items()
    )


def engine_of(aggregator):
    return (
        live_engine(aggregator.settings) if aggregator.is_connected else aggregator._backend._engine
    )


def assert_as_reported(aggregator, then):
    now = scenario.observe(aggregator)
    assert judgments_in(engine_of(aggregator)) == then["labels"]
    for topic in ("queries", "controls", "incidents", "alerts"):
        assert now[topic] == then[topic], topic
    for name, weights in then["paper_weights"].items():
        assert now["paper_weights"][name] == pytest.approx(weights, abs=1e-12), name
    for stream, weights in then["weights"].items():
        if stream in NOT_THE_DEFAULTS_WEIGHTS:
            assert now["weights"][stream] == pytest.approx(weights, abs=1e-12), stream
        else:
            assert_default_weights(now["weights"][stream], weights, stream)
    if "counts" in then:
        assert aggregator.counts().items() >= then["counts"].items()


@pytest.fixture
def state_file(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(unzipped(scenario, "state.gz"))
    return path


def test_a_state_file_opens_goes_on_and_is_saved_again(state_file):
    with Aggregator(state=state_file, **scenario.SETTINGS) as aggregator:
        assert_as_reported(aggregator, REPORTED["file"]["stored"])
        scenario.submit(aggregator, scenario.after_upgrade())
        assert_as_reported(aggregator, REPORTED["file"]["later"])
    with Aggregator(state=state_file, **scenario.SETTINGS) as aggregator:
        assert_as_reported(aggregator, REPORTED["file"]["later"])


def test_a_state_file_keeps_its_clicks_and_its_recent_requests(state_file):
    with Aggregator(state=state_file, **scenario.SETTINGS) as aggregator:
        scenario.submit(aggregator, [*map(scenario.clicks, range(8)), scenario.judgments(15)])
        assert aggregator.counts()["repeated_feedback"] == 8
        assert "judged r15 i0 2" in judgments_in(engine_of(aggregator))


def assert_servers_as_reported(upgraded, then):
    with upgraded.reader() as aggregator:
        assert_as_reported(aggregator, then)


@pytest.fixture
def upgraded(services, prefix):
    with Upgraded(services, prefix, scenario) as deployment:
        yield deployment


def test_redis_alone_is_read_as_it_is_and_learning_goes_on_from_its_offsets(upgraded):
    upgraded.restore_redis()
    stored = REPORTED["servers"]["stored"]
    # Readers find the open incident once a new learner has taken the partitions over.
    unaffected = {stream: each for stream, each in stored["weights"].items() if stream != "broken"}
    assert_servers_as_reported(upgraded, stored | {"weights": unaffected})
    upgraded.learn()
    assert_servers_as_reported(upgraded, stored)
    upgraded.publish_the_later_traffic()
    upgraded.learn()
    assert_servers_as_reported(upgraded, REPORTED["servers"]["later"])


def test_the_checkpoints_topic_alone_restores_an_empty_redis(upgraded):
    upgraded.restore_checkpoints_topic()
    upgraded.publish_the_later_traffic()
    learner = upgraded.spawn("learn", "--until-end")
    assert learner.wait(120) == 0
    # Only Redis holds the list of the latest alerts.
    assert_servers_as_reported(upgraded, REPORTED["servers"]["later"] | {"alerts": []})


def test_a_fuser_completes_the_open_joins_and_repeats_nothing(upgraded):
    upgraded.restore_redis()
    upgraded.restore_checkpoints_topic()
    upgraded.restore_fusers_offsets()
    upgraded.publish_the_later_traffic()
    upgraded.fuse(method="rrf")
    upgraded.assert_fused_as(REPORTED["servers"]["fused"])
