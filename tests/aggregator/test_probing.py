import asyncio
import multiprocessing
import threading
import time

import pytest

from tests.web.conftest import serve
from tests.worker.deployment import eventually, request
from ulara import Aggregator, UlaraError
from ulara.aggregator.embedded import Embedded
from ulara.schemas.decoder import Decoder
from ulara.schemas.messages import Message, Ranking

__all__ = ["serve"]

QUERIES = [f"query {number}" for number in range(6)]


def hits(query):
    return [{"id": f"{query}-{n}", "text": query} for n in range(5)]


RANKERS = {"bm25": hits, "dense": lambda query: hits(query)[::-1]}


@pytest.fixture
def handed(monkeypatch):
    """The messages that embedded aggregators are given to learn from."""
    messages, learn = [], Embedded.learn
    monkeypatch.setattr(Embedded, "learn", lambda self, m: messages.append(m) or learn(self, m))
    return messages


def test_a_probe_carries_its_arguments_under_an_id_that_only_its_query_and_context_decide(handed):
    aggregator, own = Aggregator(), {"shop": lambda query: [{"sku": query}]}
    options = {"stream": "s", "versions": {"shop": "v2"}, "fields": {"id": "sku"}}
    for locale in ("de", "de", "fr"):
        aggregator.probe(own, iter(["tea", "tea"]), context={"locale": locale}, **options)
    first, again, other = handed
    assert first.request_id == again.request_id != other.request_id
    assert (first.probe, first.stream, first.query) == (True, "s", "tea")
    [ranking] = first.rankings
    assert (first.context, ranking.version, ranking.items) == ({"locale": "de"}, "v2", ["tea"])
    assert aggregator.counts() == {"probes": 3}


def test_a_probe_is_not_judged_and_takes_no_label(handed):
    judged = []
    with Aggregator(judge=lambda query, texts: judged.append(query)) as aggregator:
        aggregator.probe(RANKERS, QUERIES)
        result = aggregator.feedback(handed[0].request_id, judgments={"query 0-1": 1})
        probe = b'{"request_id": "p", "query": "q", "probe": true, "rankings": [{"ranker": "a", '
        probe += b'"items": [{"id": 1, "text": "x"}, {"id": 2, "text": "y"}]}]}'
        aggregator.process(Decoder(aggregator.settings).decode(probe, json=True), learn=True)
    assert (result.outcome, judged, aggregator.counts()) == ("no_request", [], {"probes": 7})


def test_rankers_that_raise_hang_or_return_nonsense_only_fail(handed):
    async def coroutine(query):
        return hits(query)

    ended = threading.Event()
    broken = {"raises": int, "hangs": lambda _: ended.wait(), "nonsense": str}
    Aggregator().probe({"coroutine": coroutine} | broken, ["tea"], deadline=0.5)
    ended.set()
    assert [each.ranker for each in handed[0].rankings if each.failed] == list(broken)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"queries": "tea"}, "queries"),
        ({"queries": []}, "queries"),
        ({"queries": [""]}, "queries"),
        ({"rankers": {}}, "rankers"),
        ({"rankers": {"bm25": ["a"]}}, "rankers"),
        ({"every": 0}, "every"),
        ({"deadline": -1}, "deadline"),
        ({"stream": ""}, "stream"),
        ({"context": "de"}, "context"),
        ({"versions": {"dnese": "v2"}}, "dnese"),
    ],
)
def test_a_watch_names_a_mistake_at_once(arguments, cause):
    with pytest.raises(UlaraError, match=cause):
        Aggregator().watch(**{"rankers": RANKERS, "queries": QUERIES} | arguments)


@pytest.mark.parametrize("ending", ["stop", "close"])
def test_a_watch_repeats_until_it_is_ended(ending, tmp_path, caplog):
    aggregator, others = Aggregator(state=tmp_path / "state"), set(threading.enumerate())
    watch = aggregator.watch(RANKERS, QUERIES, every=0.01)
    [thread] = [t for t in set(threading.enumerate()) - others if t.name == "ulara-watch"]
    eventually(lambda: watch.rounds >= 2)
    watch.stop() if ending == "stop" else aggregator.close()
    thread.join(30)
    assert (thread.is_alive(), watch.is_running, caplog.text) == (False, False, "")
    aggregator.close()
    with pytest.raises(UlaraError, match="closed"):
        aggregator.watch(RANKERS, QUERIES)


def test_a_watch_outlives_a_failed_round(caplog):
    versions = {"dense": "v1"}
    with Aggregator().watch(RANKERS, QUERIES, every=0.01, versions=versions) as watch:
        versions["unknown"] = "v1"
        eventually(lambda: "a round of probes failed" in caplog.text)
        del versions["unknown"]
        before = watch.rounds
        eventually(lambda: watch.rounds > before)


def test_a_watch_runs_coroutines_on_the_callers_loop():
    async def service():
        loops = asyncio.Queue()

        async def ranker(_):
            loops.put_nowait(asyncio.get_running_loop())

        with Aggregator().watch({"ranker": ranker}, ["tea"]):
            return await loops.get() is asyncio.get_running_loop()

    assert asyncio.run(service())


def test_a_forked_child_takes_up_a_watch_only_once_it_serves_searches():
    def child():
        before = watch.rounds
        time.sleep(0.2)
        assert watch.rounds == before
        aggregator.learn({"bm25": ["a"]})
        eventually(lambda: watch.rounds > before)

    with Aggregator() as aggregator:
        watch = aggregator.watch(RANKERS, QUERIES, every=0.01)
        (process := multiprocessing.get_context("fork").Process(target=child)).start()
        process.join(60)
    assert process.exitcode == 0


def test_a_clients_probes_reach_its_server(serve):
    server = serve(token=None)
    with Aggregator(server=server.url) as client:
        for _ in range(2):
            client.probe(RANKERS, QUERIES)
    eventually(lambda: server.aggregator.counts() == {"probes": 12})


def test_on_kafka_a_query_keeps_to_one_partition_and_gets_no_answer(deploy):
    deployment = deploy(partitions=4)
    with Aggregator.from_config(deployment.config) as service:
        for _ in range(2):
            service.probe(RANKERS, QUERIES)
    places = {(each.key(), each.partition()) for each in deployment.records("requests")}
    assert len(places) == len(QUERIES)
    deployment.publish([request(0)])
    learner = deployment.learner()
    deployment.fuse()
    eventually(lambda: (learner.count("probes"), learner.count("requests")) == (12, 1))
    assert [each.request_id for each in deployment.read("fused")] == ["r0"]


def test_a_read_only_aggregator_refuses_to_watch(services, prefix):
    reader = Aggregator(redis=services.redis, prefix=prefix)
    with reader, pytest.raises(UlaraError, match="give `kafka`"):
        reader.watch(RANKERS, QUERIES)


def test_a_split_probe_is_refused_since_its_next_round_would_be_dropped():
    part = Message("p", [Ranking("a", ["x"])], query="tea", expected=["a", "b"], probe=True)
    with pytest.raises(UlaraError, match="one message"):
        Aggregator().submit(part)
