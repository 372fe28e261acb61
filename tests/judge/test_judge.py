"""The judge teaches through every interface, within its budget, and failures cost only labels."""

import asyncio
import json
import re
import threading

import pytest

from tests.web.conftest import serve  # noqa: F401
from tests.worker.deployment import Deployment, eventually
from ulara import Aggregator, Producer, UlaraError
from ulara.judge.judge import Judge
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message


def lists(number):
    """An item's text says how good it is, and one ranker has the order right."""
    items = [{"id": f"{number}-{place}", "text": str(9 - place)} for place in range(8)]
    return {"good": items, "poor": [items[place] for place in (5, 2, 7, 0, 3, 6, 1, 4)]}


def message(number):
    rankings = [{"ranker": name, "items": items} for name, items in lists(number).items()]
    return {"request_id": number, "query": f"q{number}", "rankings": rankings}


def by_text(query, texts):
    return list(map(float, texts))


def ask(aggregator, numbers):
    for number in numbers:
        aggregator.fuse(lists(number), query=f"q{number}", learn=True)
    return settled(aggregator)


def settled(aggregator):
    eventually(lambda: not aggregator.judge_status()["waiting"])
    return aggregator.judge_status()


def test_a_function_teaches_once_for_each_query_and_within_the_budget():
    aggregator = Aggregator(judge=by_text, judge_budget=25)
    assert ask(aggregator, [0] * 5)["labelled"] == 1
    assert ask(aggregator, range(40))["labelled"] == 25
    assert aggregator.weights()["good"] > 0.65
    assert Aggregator().judge_status() is None


def test_the_budget_refills_and_a_query_is_new_again_after_an_hour():
    judge = Judge(JudgeSettings(judge=by_text, judge_budget=2))
    asked = [("a", 0), ("b", 0), ("c", 1799), ("a", 1801), ("c", 1802), ("a", 3700), ("d", 9)]
    taken = [judge.sample(Message("r", as_rankings(lists(0)), query=q), now) for q, now in asked]
    assert list(map(bool, taken)) == [True, True, False, False, True, True, False]


def test_no_request_waits_for_the_judge_which_sees_the_lists_as_they_were():
    may_answer, seen = threading.Event(), []

    def slow(query, texts):
        may_answer.wait(60)
        seen.append(sorted(texts))
        return by_text(query, texts)

    aggregator = Aggregator(judge=slow)
    for number in range(3):
        aggregator.fuse(own := lists(number), query=f"q{number}", learn=True)
        own["good"][0]["text"] = "changed later"
        own["good"].clear()
    assert aggregator.judge_status()["waiting"] == 3
    may_answer.set()
    assert settled(aggregator)["labelled"] == 3
    assert seen == [list("23456789")] * 3


def test_requests_that_cannot_be_judged_are_counted_and_cost_no_budget():
    aggregator = Aggregator(judge=by_text, judge_budget=1)
    aggregator.learn(lists(0))
    aggregator.learn({"A": ["a", "b"]}, query="q")
    assert ask(aggregator, [1]).items() >= {"no_query": 1, "no_texts": 1, "labelled": 1}.items()


def cancelled(query, texts):
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    "judge",
    [lambda *_: 1 / 0, lambda *_: None, lambda *_: [1], lambda _, x: ["nan"] * len(x), cancelled],
)
def test_a_failing_function_costs_only_its_labels(judge):
    aggregator = Aggregator(judge=judge)
    status = ask(aggregator, range(3))
    assert (status["failed"], status["labelled"], aggregator.counts()) == (3, 0, {"requests": 3})
    assert re.search("Error|expected 8 finite scores", status["last_error"])


def quoting(query, texts):
    raise RuntimeError(f"cannot score {query}: {texts}")


@pytest.mark.parametrize(
    ("judge", "cause"),
    [(quoting, "RuntimeError at test_judge.py:"), (lambda _, texts: texts, "a number for each")],
)
def test_a_failing_function_is_located_and_its_error_quotes_no_query_or_text(judge, cause, caplog):
    aggregator = Aggregator(judge=judge)
    hits = [{"id": item, "text": "private text"} for item in "ab"]
    aggregator.fuse({"bm25": hits}, query="private query", learn=True)
    status = settled(aggregator)
    assert cause in status["last_error"]
    assert cause in caplog.text
    assert "private" not in f"{status}{caplog.text}"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((503, ""), "status 503"),
        ((200, "<html>"), "not in the rerank API's form"),
        ((200, '{"results": [{"index": 99, "relevance_score": 1}]}'), "each of the 8 texts"),
    ],
)
def test_a_failing_service_is_named_but_not_its_secrets(service, answer, cause, caplog):
    service.answer = answer
    status = ask(Aggregator(judge=service.url.replace("//", "//me:secret@") + "?secret"), [0])
    assert cause in status["last_error"]
    assert "secret" not in f"{status}{caplog.text}"


@pytest.mark.parametrize("judge", ["localhost:80", "file:///rerank", 7])
def test_a_judge_is_a_function_or_a_web_address(judge):
    with pytest.raises(UlaraError, match="judge: expected"):
        Aggregator(judge=judge)


def test_serve_asks_a_service_and_shows_it_in_the_metrics(service, serve):  # noqa: F811
    client = serve(
        Aggregator(judge=service.url, judge_model="small", judge_token="key", judge_budget=120)
    )
    for number in range(20):
        client.post("/v1/fuse", json=message(number)).raise_for_status()
    line = 'ulara_judge_requests_total{outcome="labelled"} 20.0'
    eventually(lambda: line in client.get("/metrics").text)
    assert client.aggregator.weights()["good"] > 0.65
    token, body = service.calls[0]
    assert (token, body["model"], body["query"]) == ("Bearer key", "small", "q0")


@pytest.fixture
def ulara(tmp_path, command_line):
    (tmp_path / "log.jsonl").write_text("\n".join(json.dumps(message(n)) for n in range(30)))
    (tmp_path / "qrels").write_text("".join(f"{n} 0 {n}-1 1\n" for n in range(30)))

    def run(command):
        status, out, err = command_line(command)
        assert not status
        return out, err

    return run


def test_replay_learns_from_the_judge_and_gives_up_on_a_dead_one(service, ulara, tmp_path):
    ulara(f"replay log.jsonl --judge {service.url} --judge-budget 20 --weights w.json")
    assert json.loads((tmp_path / "w.json").read_text())["default"]["weights"]["good"] > 0.65
    assert len(service.calls) == 20
    service.answer = 500, ""
    out, err = ulara(f"replay log.jsonl --judge {service.url}")
    assert (len(out.splitlines()), len(service.calls)) == (30, 25)
    assert "status 500" in err


def test_compare_gains_from_the_judge(service, ulara):
    def ndcg(options):
        command = f"compare log.jsonl --qrels qrels -m ulara-robust --json {options}"
        methods = json.loads(ulara(command)[0])["streams"]["default"]["methods"]
        return methods["ulara-robust"]["quality"]["means"]["map"]

    assert ndcg(f"--judge {service.url}") > ndcg("")


def test_the_worker_judges_whole_and_split_requests_once(services, prefix, service):
    with Deployment(*services, prefix, 2) as deployment:
        with Producer(services.kafka, prefix=prefix, max_block=None) as producer:
            for number in range(19):
                producer.publish(number, lists(number), query=f"q{number}")
            for name, items in lists(19).items():
                producer.publish(19, {name: items}, query="q19", expected=["good", "poor"])
        status, _, errors = deployment.command("judge", "--judge", service.url, "--until-end")
        assert status == 0, errors
        assert len(service.calls) == 20
        deployment.learn()
        assert deployment.weights(None)["default"]["weights"]["good"] > 0.65
        assert deployment.queries() == 20


def test_a_servers_client_judges_by_itself_and_sends_the_scores(serve):  # noqa: F811
    client = serve(token=None)
    with Aggregator(server=client.url, judge=by_text) as aggregator:
        assert ask(aggregator, range(20))["labelled"] == 20
        eventually(lambda: aggregator.weights()["good"] > 0.65)
