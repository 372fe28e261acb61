"""Visits that fall on many partitions add up, and reach the fusers."""

import json

from confluent_kafka.admin import NewTopic
from msgspec.structs import replace

from tests.preferences.shop import ITEMS
from ulara import Aggregator
from ulara.schemas.messages import Message, Ranking
from ulara.worker.ubi import UbiWorker


def search(name, query):
    return Message(name, [Ranking("bm25", ITEMS), Ranking("dense", ITEMS)], query=query)


def test_ubi_clicks_on_all_partitions_reorder_a_query_and_one_visitor_s_do_not(deploy):
    deployment = deploy(8)
    topic, events = f"{deployment.config.prefix}.site-events", [b"not JSON"]
    deployment.admin.create_topics([NewTopic(topic, 1, 1)])[topic].result()
    for number in range(40):
        for query, visitor in (("tea", f"v{number}"), ("coffee", "bot")):
            deployment.publish([search(f"{query}{number}", query)])
            event = {"query_id": f"{query}{number}", "client_id": visitor, "action_name": "click"}
            events.append(json.dumps(event | {"event_attributes": {"object": {"object_id": "f"}}}))
    for event in events:
        deployment.producer.produce(topic, event)
    assert deployment.producer.flush(60) == 0
    UbiWorker(deployment.config, [topic], "default").run(lambda: False, until_end=True)
    deployment.learn()

    deployment.publish([search("tea", "tea"), search("coffee", "coffee")])
    deployment.fuse()
    firsts = {each.request_id: each.items[0] for each in deployment.read("fused")}
    assert (firsts["tea"], firsts["coffee"]) == ("f", "a")


def test_a_holdout_s_arms_are_the_same_for_fusers_and_learners_on_all_partitions(deploy):
    deployment = deploy(4)
    config = deployment.config
    with Aggregator(kafka=config.kafka, redis=config.redis, prefix=config.prefix) as operator:
        operator.start_experiment(holdout=0.4)
        searches = [replace(search(str(n), "tea"), visitor=f"v{n % 30}") for n in range(90)]
        deployment.publish(searches)
        deployment.fuse()
        held_out = {each.request_id for each in deployment.read("fused") if each.method == "rrf"}
        deployment.publish(
            Message(x.request_id, actions={"a": "click" if x.request_id in held_out else "cart"})
            for x in searches * 2
        )
        deployment.learn()
        found = operator.experiment()
    assert held_out == {str(n) for n in range(90) if str(n % 30) in held_out}
    assert found["searches"] == {"method": 90 - len(held_out), "against": len(held_out)}
    assert [found["lift"][each]["lift"] for each in ("clicks", "value")] == [0, 2]
