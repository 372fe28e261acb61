"""What release 0.2.0 stored opens whole, and its open incidents stay open and in force."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

from tests.state.release_0_1_0.scenario import SETTINGS, request, submit
from tests.state.release_0_2_0 import scenario
from tests.state.upgraded import Upgraded, unzipped
from tests.telemetry.hooks import listening
from tests.worker.deployment import eventually
from ulara import Aggregator, Ranking
from ulara.schemas.codec import encode_json

REPORTED = json.loads(Path(scenario.__file__).with_name("reported.json").read_text())
FILE, SERVERS = REPORTED["file"], REPORTED["servers"]
# A learner reads recent requests again from their topic, which the fixtures leave out. So of the
# later feedback, only that which waited for a later request becomes a label.
SERVERS["later"]["labels"] = SERVERS["stored"]["labels"] | {"judged judgments": 9}
EXACT_WEIGHTS = ("controlled", "frozen", "rolled-back")
"""The other streams have the default method's weights, whose formula may change."""


def assert_as_reported(aggregator, then):
    now = scenario.observe(aggregator)
    for topic in ("queries", "controls", "labels", "experiments", "incidents", "alerts"):
        assert now[topic] == then[topic], topic
    for name, weights in then["paper_weights"].items():
        assert now["paper_weights"][name] == pytest.approx(weights, abs=1e-12), name
    for stream in then["weights"].keys() - {"broken"}:
        margin = 1e-12 if stream in EXACT_WEIGHTS else 0.1
        assert now["weights"][stream] == pytest.approx(then["weights"][stream], abs=margin), stream
    if "counts" in then:
        counted = {outcome: count for outcome, count in then["counts"].items() if count}
        assert aggregator.counts().items() >= counted.items()
    assert_the_degraded_ranker_stays_out(aggregator)


def assert_the_degraded_ranker_stays_out(aggregator):
    search = scenario.search("broken", 1000, is_faulty=True)
    lists = [Ranking(**each) for each in search["rankings"]]
    items = aggregator.fuse(lists, stream="broken", query=search["query"]).items
    healthy = {item for each in lists if each.ranker != "dense" for item in each.items}
    assert set(items[: len(healthy)]) == healthy


def test_the_fixtures_hold_open_incidents_of_several_kinds():
    kinds = {name.split()[2] for each in (FILE, SERVERS) for name in each["stored"]["incidents"]}
    assert kinds == {"degraded", "silent", "changed", "near-copy", "no-overlap"}


def test_a_state_file_opens_goes_on_and_is_saved_again(tmp_path):
    (path := tmp_path / "state").write_bytes(unzipped(scenario, "state.gz"))
    with Aggregator(state=path, **SETTINGS) as aggregator:
        assert_as_reported(aggregator, FILE["stored"])
        submit(aggregator, scenario.after_upgrade())
        assert_as_reported(aggregator, FILE["later"])
    with Aggregator(state=path, **SETTINGS) as aggregator:
        assert_as_reported(aggregator, FILE["later"])


def test_the_incidents_that_it_opened_in_pagerduty_are_resolved_there(tmp_path):
    (path := tmp_path / "state").write_bytes(unzipped(scenario, "state.gz"))
    incidents = [name.split() for name in FILE["stored"]["incidents"]]
    keys = {sha256(encode_json(["ulara", *each])).hexdigest() for each in incidents}
    with listening() as hook:
        pager = {"webhook": hook.url, "webhook_format": "pagerduty", "webhook_key": "key"}
        with Aggregator(state=path, **SETTINGS, **pager) as aggregator:
            for stream, ranker, _ in incidents:
                aggregator.retire(ranker, stream=stream)
            eventually(lambda: {post["dedup_key"] for post in hook.posts} >= keys)
    assert {post["event_action"] for post in hook.posts} == {"resolve"}


def test_a_file_that_ctrl_c_damaged_opens_with_every_other_stream_whole(tmp_path):
    (path := tmp_path / "state").write_bytes(unzipped(scenario, "damaged.gz"))
    stored = {topic: each for topic, each in FILE["stored"].items() if topic != "counts"}
    stored["queries"] = stored["queries"] | {"interrupted": 1}
    with Aggregator(state=path, **SETTINGS) as aggregator:
        assert_as_reported(aggregator, stored)
        submit(aggregator, [request("interrupted", 2)])
    with Aggregator(state=path, **SETTINGS) as aggregator:
        assert aggregator.report()["interrupted"]["queries"] == 2


@pytest.fixture
def upgraded(services, prefix):
    with Upgraded(services, prefix, scenario) as deployment:
        yield deployment


def test_redis_is_read_as_it_is_and_both_workers_go_on_from_their_offsets(upgraded):
    upgraded.restore_redis()
    with upgraded.reader() as aggregator:
        assert_as_reported(aggregator, SERVERS["stored"])
    upgraded.restore_checkpoints_topic()
    upgraded.restore_fusers_offsets()
    upgraded.publish_the_later_traffic()
    upgraded.learn()
    with upgraded.reader() as aggregator:
        assert_as_reported(aggregator, SERVERS["later"])
    upgraded.fuse(method="rrf")
    upgraded.assert_fused_as(SERVERS["fused"])


def test_the_checkpoints_topic_alone_restores_an_empty_redis(upgraded):
    upgraded.restore_checkpoints_topic()
    upgraded.publish_the_later_traffic()
    assert upgraded.spawn("learn", "--until-end").wait(120) == 0
    with upgraded.reader() as aggregator:
        # Only Redis holds the list of the latest alerts.
        assert_as_reported(aggregator, SERVERS["later"] | {"alerts": []})
