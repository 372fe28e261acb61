"""Preferences, holdouts and UBI, through a real server and its clients."""

import json

from tests.preferences.shop import ITEMS, LISTS, page, visit
from tests.web.traffic import TOKEN
from tests.worker.deployment import eventually
from ulara import Aggregator


def test_a_client_follows_the_preferences_and_the_holdout_of_its_server(client):
    with Aggregator(server=client.url, token=TOKEN) as remote:
        visit(remote, "f", 40)
        eventually(lambda: page(remote)[0] == "f")
        visit(remote, "c", 20, query="coffee")
        eventually(lambda: page(remote, "coffee")[0] == "c")
        assert page(remote) == page(client.aggregator)

        remote.start_experiment(holdout=0.5)
        for name in range(20):
            ours, theirs = (
                each.fuse(LISTS, query="tea", visitor=name, learn=True)
                for each in (remote, client.aggregator)
            )
            assert ours.items == theirs.items
            assert (ours.items == ITEMS) == (ours.method == "rrf")
        assert sum(remote.experiment()["searches"].values()) == 40
    assert 'ulara_holdout_searches{arm="against",stream="default"}' in client.get("/metrics").text


def test_ubi_over_http(client):
    records = []
    for number in range(30):
        name = {"query_id": f"s{number}", "client_id": f"c{number}"}
        attributes = {"object": {"object_id": "f"}, "position": {"ordinal": 6}}
        records += [
            name | {"user_query": "tea", "query_response_hit_ids": ITEMS},
            name | {"action_name": "click", "event_attributes": attributes},
        ]
    body = "\n".join(map(json.dumps, [*records, {"action_name": "page_exit"}, {"what": 1}]))
    found = client.post("/v1/ubi", content=body, headers={"content-type": "application/x-ndjson"})
    assert found.json().items() >= {"queries": 30, "events": 30, "skipped": 1}.items()
    assert list(found.json()["refused"]) == ["61"]
    with Aggregator(server=client.url, token=TOKEN) as remote:
        eventually(lambda: page(remote)[0] == "f")
    assert client.get("/").status_code == 200
    request = {"query": "tea", "rankings": [{"ranker": "bm25", "items": ITEMS}]}
    assert client.post("/v1/fuse", json=request).json()["items"][0] == "f"
    assert client.post("/v1/ubi", json={"what": 1}).status_code == 422
