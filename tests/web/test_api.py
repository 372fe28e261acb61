import csv
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import msgpack
import pytest

from tests.web.traffic import ODD_STREAM, OPERATOR, REQUEST, SCRIPT, break_a_ranker, lists, mislabel
from ulara import Aggregator

JSON, MSGPACK = {"Content-Type": "application/json"}, {"Content-Type": "application/msgpack"}


def as_request(by_ranker):
    return {"rankings": [{"ranker": name, "items": items} for name, items in by_ranker.items()]}


def test_fusing_learns_unless_told_not_to(client):
    for path in ("/v1/fuse?learn=false", "/v1/fuse?learn=0"):
        assert client.post(path, json=REQUEST).json()["items"] == ["b", "a", "d", "c"]
    assert client.get("/v1/weights").json() == {}
    ids = {client.post(p, json=REQUEST).json()["request_id"] for p in ["/v1/fuse"] * 2}
    client.post("/v1/fuse?learn=true", json=REQUEST)
    assert len(ids) == 2
    assert client.get("/v1/weights").json()["default"]["queries"] == 3


def test_learning_in_batches_needs_no_reader_and_equals_learning_singly(client):
    alone = Aggregator()
    for number in range(30):
        client.post("/v1/fuse", json=as_request(lists(number, ["dense"])))
        alone.learn(lists(number, ["dense"]))
    while client.aggregator.counts().get("requests") != 30:
        time.sleep(0.01)
    assert client.aggregator.weights() == pytest.approx(alone.weights())


def test_a_part_is_fused_as_it_is_and_learned_from_when_whole(serve):
    client = serve(Aggregator(join_deadline_ms=60_000))
    named = {"request_id": "r", "expected": ["bm25", "dense", "title"]}
    first, *rest = REQUEST["rankings"]
    fused = client.post("/v1/fuse", json=named | {"rankings": [first]}).json()
    assert (fused["items"], fused["missing"]) == (["a", "b", "c"], ["dense", "title"])
    client.post("/v1/fuse", json=named | {"rankings": rest})
    assert client.get("/v1/weights").json()["default"]["queries"] == 1


def test_the_encodings_agree(client):
    request, path = REQUEST | {"request_id": "r", "top": 2}, "/v1/fuse?learn=false"
    expected, packed = client.post(path, json=request).json(), msgpack.packb(request)
    assert msgpack.unpackb(client.post(path, content=packed, headers=MSGPACK).content) == expected
    wants_json = MSGPACK | {"Accept": "application/json"}
    assert client.post(path, content=packed, headers=wants_json).json() == expected
    assert expected["items"] == ["b", "a"]


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/fuse", '{"rankings": [{"ranker": "a", "items": [1.5]}]}', "holds scores"),
        ("/v1/fuse", '{"rankings": [{"ranker": "a"}]}', "ranker 'a': it has no `items`"),
        ("/v1/fuse", '{"rankings": ', "truncated"),
        ("/v1/fuse", "{}", "no rankings"),
        ("/v1/fuse", '{"judgments": {"a": 1}}', "is feedback"),
        ("/v1/fuse?learn=maybe", "{}", "parameter `learn`"),
        ("/v1/fuse?top=3", "{}", "'top' is no parameter"),
        ("/v1/feedback", '{"judgments": {"a": 1}}', "request_id"),
        ("/v1/feedback", '{"request_id": "r", "rankings": [{"ranker": "a"}]}', "needs `judgments`"),
        ("/v1/controls/pin", '{"ranker": "a", "share": 2}', "$.share"),
        ("/v1/controls/mute", '{"ranker": "a", "steam": "web"}', "unknown field `steam`"),
        ("/v1/controls/method", '{"method": "magic"}', "magic"),
        ("/v1/controls/roll-back", '{"to_time": 5}', "does not reach back"),
        ("/explain", '{"stream": "s", "text": "a: 1\\nb"}', "Line 2"),
    ],
)
def test_a_refusal_names_the_cause(client, path, body, cause):
    response = client.post(path, content=body, headers=JSON | OPERATOR)
    assert (response.status_code, client.get("/v1/weights").json()) == (422, {})
    assert cause in response.json()["error"]


def test_the_answer_to_feedback_says_what_became_of_it(client):
    def answer(request_id, **fields):
        return client.post("/v1/feedback", json={"request_id": request_id, **fields}).json()

    client.post(
        "/v1/fuse", json={"request_id": "r", "rankings": [{"ranker": "A", "items": [1, 2]}]}
    )
    assert answer("r", scores={"1": 0.5, "2": -3, "3": 0}, user="u") == {
        "request_id": "r",
        "stream": "default",
        "outcome": "learned",
        "matched": 2,
        "unmatched": 1,
        "ignored_fields": ["user"],
    }
    assert answer("r", judgments={"9": 1})["outcome"] == "no_item"
    assert answer("other", judgments={"1": 1})["outcome"] == "no_request"
    assert "did you mean `clicks`" in answer("r", shown=[1], clicked=[1])["error"]


def test_feedback_finds_the_request_that_was_just_fused(client):
    name = client.post("/v1/fuse", json=REQUEST).json()["request_id"]
    sent = client.post("/v1/feedback", json={"request_id": name, "judgments": {"d": 1, "a": 0}})
    assert sent.json().items() >= {"request_id": name, "outcome": "learned"}.items()
    assert 'ulara_messages_total{outcome="feedback"} 1.0' in client.get("/metrics").text
    assert "unmatched_feedback" not in client.aggregator.counts()


def test_reports_fit_the_openapi_document(client):
    break_a_ranker(client.aggregator, ODD_STREAM)
    mislabel(client.aggregator, ODD_STREAM)
    document, answers = client.get("/openapi.json").json(), {}

    def check(value, described):
        schema = described["content"]["application/json"]["schema"]
        jsonschema.validate(value, schema | {"components": document["components"]})
        return value

    for name in ("weights", "health", "alerts", "review", "controls"):
        value = client.get(f"/v1/{name}", params={"stream": ODD_STREAM}).json()
        answers[name] = check(value, document["paths"][f"/v1/{name}"]["get"]["responses"]["200"])
    fuse = document["paths"]["/v1/fuse"]["post"]
    request = check(REQUEST | {"explain": True}, fuse["requestBody"])
    check(client.post("/v1/fuse", json=request).json(), fuse["responses"]["200"])

    assert answers["health"]["rankers"][SCRIPT]["status"] == "degraded"
    assert [(each["ranker"], each["kind"]) for each in answers["alerts"]] == [(SCRIPT, "degraded")]
    assert (answers["review"][0]["request_id"], answers["review"][0]["looks"]) == ("q/9", "too low")
    assert client.get("/v1/alerts?stream=default").json() == []
    assert client.get("/v1/health?stream=other").status_code == 404
    table = client.get("/v1/review", params={"stream": ODD_STREAM, "format": "csv", "limit": 1})
    assert [row["item"] for row in csv.DictReader(io.StringIO(table.text))] == [f"'={SCRIPT}/0"]


def test_controls_take_effect_at_once(client):
    def act(action, **body):
        response = client.post(f"/v1/controls/{action}", json=body, headers=OPERATOR)
        return response.raise_for_status().json()

    def weights():
        return client.get("/v1/weights").json()["default"]["weights"]

    client.post("/v1/fuse", json=REQUEST)
    act("mute", ranker="dense", segment={"shop": 7})
    in_shop = client.post("/v1/fuse", json=REQUEST | {"context": {"shop": 7}}).json()
    assert ("d" in in_shop["items"], in_shop["left_out"]) == (False, ["dense"])
    assert "left_out" not in client.post("/v1/fuse", json=REQUEST).json()
    assert "muted_in" not in act("release", ranker="dense", segment="shop=7")
    act("mute", ranker="dense")
    assert "d" not in client.post("/v1/fuse", json=REQUEST).json()["items"]
    act("pin", ranker="dense", share=0.5)
    act("cap", ranker="bm25", share=0.1)
    assert weights() == pytest.approx({"dense": 0.5, "bm25": 0.1, "title": 0.4})
    assert "pinned" not in act("release", ranker="dense")
    assert "frozen" in act("freeze")
    assert "frozen" not in act("unfreeze")
    act("method", method="rrf")
    assert client.post("/v1/fuse", json=REQUEST).json()["method"] == "rrf"
    assert client.get("/v1/controls").json()["method"] == "rrf"
    break_a_ranker(client.aggregator, "web")
    assert "frozen" in act("roll-back", stream="web", to_time="2100-01-01T00:00:00Z")


def test_fusing_goes_on_while_a_read_holds_the_state(client, monkeypatch):
    has_begun, may_end = threading.Event(), threading.Event()

    def slow_report(*_):
        has_begun.set()
        may_end.wait(30)
        return {"was_let_go": may_end.is_set()}

    monkeypatch.setattr("ulara.aggregator.reports.health_report", slow_report)
    client.post("/v1/fuse", json=REQUEST)
    with ThreadPoolExecutor() as pool:
        health = pool.submit(client.get, "/v1/health")
        has_begun.wait(30)
        for _ in range(3):
            assert client.post("/v1/fuse", json=REQUEST).json()["items"][0] == "b"
            time.sleep(0.04)
        may_end.set()
    assert health.result().json()["was_let_go"]
    assert client.get("/v1/weights").json()["default"]["queries"] == 4


@pytest.mark.parametrize(
    ("path", "title", "cause"),
    [
        ("/no/such", "There is nothing at this address", "there is no path `/no/such`;"),
        ("/v1/fuse", "This address is not a page", "`/v1/fuse` does not take GET;"),
        ("/ranker", "This request cannot be used", "parameter `name` is missing"),
        ("/labels?page=x", "This request cannot be used", "`page` must be a valid integer"),
    ],
)
def test_a_wrong_address_is_explained_in_our_own_words(client, path, title, cause):
    assert cause in client.get(path).json()["error"]
    assert f"<h1>{title}</h1>" in client.get(path, headers={"Accept": "text/html"}).text
