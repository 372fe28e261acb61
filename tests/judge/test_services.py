"""The judge keeps to each service's form, limits and pace, and says why one refused."""

import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretStr

from tests.judge.conftest import cohere, scored
from tests.judge.test_judge import ask, by_text, lists, settled
from ulara import Aggregator, UlaraError
from ulara.judge.judge import Judge
from ulara.judge.refusals import without_quotations
from ulara.judge.rerank import RerankService
from ulara.schemas.judge import JudgeSettings
from ulara.schemas.lists import as_rankings
from ulara.schemas.messages import Message

TEXTS = [f"{number} {'long ' * 400}"[:2000] for number in range(50)]


def is_long(body, characters=1000):
    return len(body["query"]) + max(map(len, body["documents"])) > characters


def voyage(body):
    if unknown := body.keys() - {"query", "documents", "model", "top_k", "truncation"}:
        return 400, {"detail": f"Argument {unknown.pop()!r} is not supported"}
    return 200, {"object": "list", "data": scored(body["documents"], "relevance_score")}


def tei(body):
    if "texts" not in body:
        return 422, "Failed to deserialize the JSON body: missing field `texts` at line 1"
    if (count := len(body["texts"])) > 32:
        return 413, {"error": f"batch size {count} > maximum allowed batch size 32"}
    if not body.get("truncate"):
        return 413, {"error": "`inputs` must have less than 512 tokens"}
    return 200, scored(body["texts"], "score")


def vllm(body):
    error = {"message": "This model's maximum context length is 512 tokens.", "code": 400}
    return (400, {"error": error}) if is_long(body) else cohere(body)


def llama_cpp(body):
    error = {"message": "input is too large to process. increase the physical batch size"}
    return (500, {"error": error}) if is_long(body) else cohere(body)


def proxy(body):
    return (413, "<html>…</html>") if len(json.dumps(body)) > 30_000 else cohere(body)


@pytest.mark.parametrize("query", ["tea", "a long question " * 500], ids=["short", "long"])
@pytest.mark.parametrize("form", [cohere, voyage, tei, vllm, llama_cpp, proxy])
def test_fifty_long_texts_are_scored_and_the_limits_are_remembered(service, form, query):
    service.form, judge = form, RerankService(SecretStr(service.url), "model", None)
    assert judge(query, TEXTS) == list(range(50))
    service.calls.clear()
    assert judge(query, TEXTS) == list(range(50))
    assert {form(body)[0] for _, body in service.calls} == {200}
    assert len(service.calls) == {tei: 2, proxy: 4}.get(form, 1)


def test_one_dense_text_does_not_shorten_the_others_for_good(service):
    service.form = lambda body: vllm(body) if body["query"] == "dense" else cohere(body)
    judge = RerankService(SecretStr(service.url), None, None)
    for query in ["dense", *["tea"] * 80]:
        judge(query, TEXTS[:2])
    assert service.calls[-1][1]["documents"] == TEXTS[:2]


def test_a_refusal_that_nothing_mends_ends_soon_and_changes_no_limit(service):
    service.answer, judge = (500, "out of tokens"), RerankService(SecretStr(service.url), "", None)
    with pytest.raises(UlaraError, match="status 500: out of tokens"):
        judge("tea", TEXTS)
    assert len(service.calls) < 12
    service.answer = None
    judge("tea", TEXTS)
    assert service.calls[-1][1]["documents"] == TEXTS


QUERY, TEXT = 'Señora Müller\'s "private" diagnosis', "7 the confidential minutes of the board"


@pytest.mark.parametrize(
    "answer",
    [
        {"message": "no such model"},
        {"detail": f"no such model for {QUERY!r}"},
        {"error": {"message": f"no such model for {QUERY[:15]}... and {TEXT}"}},
        {"error": f"no such model: {json.dumps({'query': QUERY, 'documents': [TEXT]})}"},
        {"detail": [{"loc": ["model"], "msg": "no such model", "input": {"query": QUERY}}]},
        f"no such model for the key sk-hunter22 and {QUERY.upper()}",
        json.dumps({"message": "no such model", "input": [QUERY, TEXT] * 99}),
    ],
)
def test_the_reason_for_a_refusal_is_shown_without_what_was_sent(service, answer, caplog):
    service.answer = 404, answer
    aggregator = Aggregator(judge=service.url, judge_token="sk-hunter22")
    aggregator.learn({"A": [{"id": item, "text": TEXT} for item in "ab"]}, query=QUERY)
    error = settled(aggregator)["last_error"]
    assert "no such model" in error
    assert error in caplog.text
    words = ("ora", "ller", "private", "diagnosis", "confidential", "board", "hunter")
    assert not [word for word in words if word in error.lower()]


@given(st.text("abcé茶 '", min_size=1, max_size=30).filter(str.strip))
def test_no_query_is_left_in_a_reason(query):
    reason = " ".join(f"zzz <{query}> zzz".split())
    assert set(without_quotations(reason, [query], [])) <= set("z <>…")


def test_a_service_gets_ten_minutes_of_the_budget_at_once(service):
    status = ask(Aggregator(judge=service.url), range(30))
    assert (status["labelled"], status["budget_spent"], len(service.calls)) == (10, True, 10)


def test_after_status_429_the_judge_waits_as_told_and_loses_no_label(service):
    times = []

    def limited(body):
        times.append(time.monotonic())
        return (429, {"message": "slow down"}, "0.2") if len(times) == 1 else cohere(body)

    service.form = limited
    status = ask(Aggregator(judge=service.url), [0])
    assert (status["labelled"], status["failed"], status["rate_limited"]) == (1, 0, 1)
    assert times[1] - times[0] >= 0.2


def test_a_long_pause_stops_the_sampling_and_spends_no_budget(service):
    service.answer = 429, {"message": "the month's quota is used up"}, "86400"
    aggregator = Aggregator(judge=service.url, judge_budget=6)
    ask(aggregator, [0])
    status = ask(aggregator, range(1, 20))
    assert (len(service.calls), status["failed"], status["budget_spent"]) == (1, 1, False)
    assert status["paused_seconds"] > 3500
    assert status["last_error"].endswith("status 429: the month's quota is used up")


def test_without_retry_after_the_pauses_double(service):
    service.answer, waits = (429, ""), []
    judge = Judge(JudgeSettings(judge=service.url))
    judge.label(
        judge.sample(Message("r", as_rankings(lists(0)), query="q"), 0), print, waits.append
    )
    assert waits == pytest.approx([10, 20, 40], abs=2)


def test_the_counts_are_kept_by_stream():
    aggregator = Aggregator(judge=by_text, judge_budget=2)
    aggregator.learn(lists(0), stream="shop")
    aggregator.learn(lists(0), query="q", stream="help")
    status = settled(aggregator)
    assert status["streams"] == {
        "shop": {"labelled": 0, "failed": 0, "no_query": 1, "no_texts": 0},
        "help": {"labelled": 1, "failed": 0, "no_query": 0, "no_texts": 0},
    }
    assert not status["budget_spent"]
